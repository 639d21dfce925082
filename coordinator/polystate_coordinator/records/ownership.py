"""States, their projects, and what each project owns and shares."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ForeignKey, Index, UniqueConstraint, column
from sqlalchemy.orm import Mapped, mapped_column, relationship

from polystate_coordinator.records.base import Base, Created, Id, Long, ProjectId, StateId, start_of
from polystate_core.rules.ownership import Owner
from polystate_core.shares import Published
from polystate_core.state.slices import Private
from polystate_core.state.statefile import SERIAL_STEP


class State(Base):
    __tablename__ = "states"

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    lineage: Mapped[str]
    # Names this state's history in storage, and is its id as the native lock's holder.
    instance: Mapped[str]
    adopting: Mapped[bool]
    created_at: Mapped[Created]

    version: Mapped[int]  # the newest recorded
    flushed: Mapped[int]  # the newest that the shared file is known to hold
    etag: Mapped[str]  # the shared file's tag when it was last read or put
    file_serial: Mapped[int]
    puts_first: Mapped[bool] = mapped_column(default=False)  # as an admin has set it
    snapshot_version: Mapped[int]
    snapshot_key: Mapped[str]

    # How the records and the mirror differ, while they do: "records" or "storage" is the older.
    behind: Mapped[str] = mapped_column(default="")
    mended_at: Mapped[datetime | None]

    location: Mapped[str | None] = mapped_column(unique=True)  # the URL of a file adopted where it is

    # Use these three through `backend_options`.
    encryption: Mapped[dict[str, str]] = mapped_column(default=dict)
    lock_file: Mapped[bool] = mapped_column(default=False)
    lock_table: Mapped[str | None]

    # Taking turns on the native lock with plain Terraform.
    lock_held: Mapped[bool] = mapped_column(default=False)
    lock_busy_since: Mapped[datetime | None]
    lock_released_at: Mapped[datetime | None]

    @property
    def backend_options(self) -> Mapping[str, Any]:
        """What the backend of an adopted file asked to have stored. Nothing else reads it."""
        return {"encryption": self.encryption, "lock_file": self.lock_file, "lock_table": self.lock_table}

    @backend_options.setter
    def backend_options(self, options: Mapping[str, Any]) -> None:
        if unknown := options.keys() - self.backend_options.keys():
            raise KeyError(f"No column stores the backend options {sorted(unknown)}.")
        for name, value in options.items():
            setattr(self, name, value)

    @property
    def blobs(self) -> str:
        return f"states/{self.name}/history-{self.instance}/"

    @property
    def waits_for_put(self) -> bool:
        """Whether a write is answered only once the shared file holds it. Plain Terraform reads an adopted file."""
        return self.puts_first or self.location is not None

    def serial_at(self, version: int) -> int:
        """The shared file's, once it holds that version. After a crash, the serial thus tells the version."""
        return self.file_serial + SERIAL_STEP * (version - self.flushed)


class Project(Base):
    __tablename__ = "projects"
    __table_args__ = (UniqueConstraint("state_id", "name"),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    name: Mapped[str]
    repo: Mapped[str] = mapped_column(default="")
    lineage: Mapped[str]
    serial: Mapped[int] = mapped_column(default=1)
    changed_by: Mapped[str] = mapped_column(default="")
    packed_private: Mapped[bytes | None] = mapped_column(deferred=True)
    # As of its last apply or registration.
    declared: Mapped[list[str] | None]
    uses: Mapped[list[str]] = mapped_column(default=list)
    reads: Mapped[dict[str, list[str]]] = mapped_column(default=dict)  # as in `wire.Reads`
    copies: Mapped[dict[str, list[str]]] = mapped_column(default=dict)
    shares_applied: Mapped[dict[str, str]] = mapped_column(default=dict)  # see `published.Outputs.digest`
    outputs_stale: Mapped[bool] = mapped_column(default=False)
    warning: Mapped[str] = mapped_column(default="")  # of a run that stopped unfinished, for the next ones
    retired: Mapped[bool] = mapped_column(default=False)
    ejection: Mapped[str] = mapped_column(default="")  # while it is ejected, the id that its folder has
    ejected_by: Mapped[str] = mapped_column(default="")
    # The sources of its `moved` and `removed` blocks that had nothing left to do when it last met them.
    spent: Mapped[list[str]] = mapped_column(default=list)
    # Of its shares that have ended, so that an old branch cannot bring back a grant that was revoked.
    former_grants: Mapped[dict[str, list[str]]] = mapped_column(default=dict)

    @property
    def private(self) -> Private:
        return msgspec.msgpack.decode(self.packed_private, type=Private) if self.packed_private else Private()

    @property
    def as_owner(self) -> Owner:
        return Owner(self.name, self.repo)

    def mark_changed(self, by: str, at_least: int = 0) -> None:
        self.serial = max(self.serial + SERIAL_STEP, at_least)
        self.changed_by = by


class Claim(Base):
    __tablename__ = "claims"
    __table_args__ = (
        Index("ix_claims_root", "state_id", start_of(column("root"))),
        Index(None, "project_id"),
    )

    id: Mapped[Id]
    state_id: Mapped[StateId]
    project_id: Mapped[ProjectId]
    project: Mapped[Project] = relationship()
    address: Mapped[str]
    root: Mapped[Long]
    since: Mapped[Created]
    # Registered or assigned ahead of its objects, so another branch's apply must not let it lapse.
    reserved: Mapped[bool] = mapped_column(default=False)


class Offer(Base):
    __tablename__ = "offers"

    id: Mapped[Id]
    state_id: Mapped[StateId] = mapped_column(index=True)
    project_id: Mapped[ProjectId]
    address: Mapped[str]
    recipient: Mapped[str]
    allow_dependents: Mapped[bool] = mapped_column(default=False)


class Tombstone(Base):
    __tablename__ = "tombstones"
    __table_args__ = (
        Index("ix_tombstones_root", "state_id", start_of(column("root"))),
        Index(None, "state_id", "project"),
    )

    id: Mapped[Id]
    state_id: Mapped[StateId]
    address: Mapped[str]
    root: Mapped[Long]  # empty if a coordinator of an earlier release placed it after the migration
    project: Mapped[str | None]  # whose objects were there
    version: Mapped[int | None]  # that took them away
    lifted_for: Mapped[list[str]] = mapped_column(default=list)


class Reliance(Base):
    """The shares that objects may be built on, kept for their next owner while they have none."""

    __tablename__ = "reliances"

    id: Mapped[Id]
    state_id: Mapped[StateId] = mapped_column(index=True)
    address: Mapped[str]
    # As its last owner had them.
    uses: Mapped[list[str]]
    reads: Mapped[dict[str, list[str]]] = mapped_column(default=dict)
    shares_applied: Mapped[dict[str, str]] = mapped_column(default=dict)


class Forgotten(Base):
    """An owner's or an admin's consent to drop the objects at an address."""

    __tablename__ = "forgotten"

    id: Mapped[Id]
    state_id: Mapped[StateId] = mapped_column(index=True)
    address: Mapped[str]
    project: Mapped[str | None]
    since: Mapped[Created]


class Sighting(Base):
    """When a sweep first saw a leftover."""

    __tablename__ = "sightings"

    id: Mapped[Id]
    state_id: Mapped[StateId] = mapped_column(index=True)
    kind: Mapped[str]
    address: Mapped[str]
    since: Mapped[Created]


class Share(Base):
    __tablename__ = "shares"
    __table_args__ = (Index("ix_shares_address", "state_id", start_of(column("address"))),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), index=True)
    project: Mapped[Project] = relationship()
    address: Mapped[Long]
    grants: Mapped[list[str]]
    published: Mapped[bytes | None] = mapped_column(deferred=True)
    feeds: Mapped[list[str]] = mapped_column(default=list)  # the root blocks that its arguments come from
    changed_by: Mapped[str] = mapped_column(default="")
    stale: Mapped[bool] = mapped_column(default=False)
    # While it is stale: who changed an object that the published values may come from.
    altered_by: Mapped[str] = mapped_column(default="")
    withdrawn: Mapped[bool] = mapped_column(default=False)

    @property
    def outputs(self) -> Published | None:
        return msgspec.json.decode(self.published, type=Published) if self.published else None


class Output(Base):
    """A project writes this root output. The earliest row for a name holds it in the shared file."""

    __tablename__ = "outputs"
    __table_args__ = (Index("ix_outputs_name", "state_id", start_of(column("name"))),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    project_id: Mapped[ProjectId]
    project: Mapped[Project] = relationship()
    name: Mapped[Long]
