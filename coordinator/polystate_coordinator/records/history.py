"""What happened: versions of a state, conflicts, and the audit trail."""

from datetime import datetime

from sqlalchemy import ColumnElement, ForeignKey, Index, UniqueConstraint, column
from sqlalchemy.orm import Mapped, mapped_column, relationship

from polystate_coordinator.records.base import Base, Created, Id, Long, StateId, names_any, start_of
from polystate_core.listings import ConflictKind


class Version(Base):
    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("state_id", "number"),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    number: Mapped[int]
    key: Mapped[str]  # of its patch in storage
    expired: Mapped[bool] = mapped_column(default=False)
    kind: Mapped[str]  # create, write, recover, sweep, restore, retire or outside
    actor: Mapped[str]
    project: Mapped[str | None]
    run_id: Mapped[str | None]
    repo: Mapped[str] = mapped_column(default="")
    commit: Mapped[str] = mapped_column(default="")
    at: Mapped[Created]
    projects: Mapped[list[str]] = mapped_column(default=list)  # whose parts it changed
    # By project, the claims that it changed. A project's own write needs none.
    claims: Mapped[dict[str, list[str]]] = mapped_column(default=dict, deferred=True)
    roots: Mapped[list[str]] = mapped_column(default=list)
    altered: Mapped[list[str]] = mapped_column(default=list, deferred=True)
    added: Mapped[list[str]] = mapped_column(default=list, deferred_group="addresses")
    changed: Mapped[list[str]] = mapped_column(default=list, deferred_group="addresses")
    removed: Mapped[list[str]] = mapped_column(default=list, deferred_group="addresses")
    # Instances, and the modules and resources that went whole.
    moved: Mapped[dict[str, str]] = mapped_column(default=dict, deferred_group="addresses")
    forgotten: Mapped[list[str]] = mapped_column(default=list, deferred_group="addresses")

    @classmethod
    def concerns(cls, *projects: str) -> ColumnElement[bool]:
        return names_any(cls.projects, projects)


class UnstoredPatch(Base):
    """A version's patch, from its commit until the storage has it. So no transaction waits for a put."""

    __tablename__ = "unstored_patches"

    key: Mapped[str] = mapped_column(primary_key=True)
    state_id: Mapped[StateId]
    data: Mapped[bytes]


class Revision(Base):
    """A change to what the mirror holds. The last one that it has taken stays, to recognise it by."""

    __tablename__ = "revisions"

    id: Mapped[Id]
    state_id: Mapped[StateId] = mapped_column(index=True)
    stamp: Mapped[str]  # random, since a restored database gives out its ids again
    parts: Mapped[list[str] | None]  # None for all
    number: Mapped[int | None]  # of the mirror that took it


class Conflict(Base):
    __tablename__ = "conflicts"
    __table_args__ = (Index(None, "state_id", "status", "kind"),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    kind: Mapped[ConflictKind]
    address: Mapped[str]
    project: Mapped[str | None]  # who asked, or whose applies it blocks
    subject: Mapped[str] = mapped_column(default="")  # what else makes a repeat the same conflict
    version: Mapped[int]  # the state's, when it was opened
    sides: Mapped[list[dict[str, str]]]
    # The other branches that still ask for the address, besides that of the first side.
    branches: Mapped[list[dict[str, str]]] = mapped_column(default=list)
    detail: Mapped[str]
    commands: Mapped[list[str]]
    status: Mapped[str] = mapped_column(default="open")
    count: Mapped[int] = mapped_column(default=1)
    first_seen: Mapped[Created]
    last_seen: Mapped[Created]
    resolved_at: Mapped[datetime | None]
    resolved_by: Mapped[str | None]
    note: Mapped[str | None]

    @property
    def run(self) -> str | None:
        return self.subject if self.kind == "kept-write" else None


class Event(Base):
    """The audit trail. Triggers refuse any change to a row."""

    __tablename__ = "events"
    __table_args__ = (
        *(Index(None, name, "id") for name in ("state", "project", "actor", "kind", "run")),
        Index("ix_events_root", start_of(column("root")), "id"),
        Index(None, "at"),
    )

    id: Mapped[Id]
    at: Mapped[Created]
    kind: Mapped[str]
    actor: Mapped[str]
    state: Mapped[str | None]
    project: Mapped[str | None]
    address: Mapped[str | None]
    root: Mapped[Long | None]
    run: Mapped[str | None]
    detail: Mapped[str] = mapped_column(default="")
    mentions: Mapped[list["Mention"]] = relationship(order_by="Mention.id")


class Mention(Base):
    """A project or an address that an event concerns, besides the one in its own row."""

    __tablename__ = "mentions"
    __table_args__ = (
        Index(None, "project", "event_id"),
        Index("ix_mentions_root", start_of(column("root")), "event_id"),
    )

    id: Mapped[Id]
    event_id: Mapped[int] = mapped_column(ForeignKey("events.id"), index=True)
    project: Mapped[str | None]
    address: Mapped[str | None]
    root: Mapped[Long | None]
