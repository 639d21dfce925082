"""Runs, with their saved plans and uploads."""

from datetime import datetime

import msgspec
from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship
from werkzeug.utils import cached_property

from polystate_coordinator.records.base import Base, Created, Id, ProjectId, StateId
from polystate_coordinator.records.ownership import Project
from polystate_core.listings import Party
from polystate_core.wire import Mode, RunRequest, RunStatus


class Run(Base):
    __tablename__ = "runs"
    __table_args__ = (
        Index(None, "state_id", "status"),
        Index(None, "state_id", "number"),
        Index(None, "status"),
        Index(None, "project_id", "number"),
    )

    number: Mapped[Id]  # its place in the queue
    id: Mapped[str] = mapped_column(unique=True)
    state_id: Mapped[StateId]
    project_id: Mapped[ProjectId]
    project: Mapped[Project] = relationship(lazy="joined", innerjoin=True)
    credential_hash: Mapped[str]
    actor: Mapped[str]
    token_id: Mapped[str | None] = mapped_column(index=True)
    may_adopt: Mapped[bool]

    mode: Mapped[Mode]
    writes: Mapped[bool]
    command: Mapped[str]
    repo: Mapped[str]
    branch: Mapped[str]
    commit: Mapped[str]
    ci_url: Mapped[str]
    request: Mapped[bytes] = mapped_column(deferred=True)
    permit: Mapped[bytes | None] = mapped_column(
        "grant", deferred=True
    )  # kept while it runs, for a repeated request

    status: Mapped[RunStatus]
    waiting_for: Mapped[list[str]] = mapped_column(default=list)
    superseded: Mapped[bool] = mapped_column(default=False)
    claimed: Mapped[bool] = mapped_column(default=False)  # it has taken the claims on its scope
    stopping: Mapped[bool] = mapped_column(
        default=False
    )  # unlocked, while its Terraform may still be at work
    scope: Mapped[list[str]] = mapped_column(default=list)
    uses: Mapped[list[str]] = mapped_column(default=list)
    exports: Mapped[list[str]] = mapped_column(default=list)
    # What its plan or its command says that it will do. Its writes show what it did.
    forgets: Mapped[list[str]] = mapped_column("vacates", default=list, deferred_group="intent")
    moves: Mapped[dict[str, str]] = mapped_column(default=dict, deferred_group="intent")
    drifted: Mapped[list[str]] = mapped_column(default=list, deferred_group="intent")
    untouched: Mapped[list[str]] = mapped_column(default=list)
    with_plan: Mapped[str | None] = mapped_column(index=True)  # the run whose plan it previews
    counts: Mapped[dict[str, int]] = mapped_column(default=dict)  # of a preview's changes
    shares_read: Mapped[dict[str, str]] = mapped_column(default=dict)
    serial: Mapped[int] = mapped_column(default=0)  # of the slice that it was served, or last uploaded
    base_version: Mapped[int] = mapped_column(default=0)  # the state's version that its slice was cut from

    created_at: Mapped[Created]
    heartbeat_at: Mapped[Created]
    lease_seconds: Mapped[float | None]  # as its client was told, which paces its heartbeats by that
    started_at: Mapped[datetime | None]
    waited: Mapped[float] = mapped_column(default=0.0)  # read only by release 1
    ended_at: Mapped[datetime | None]

    why_kept = ""  # no column: read along with it for a heartbeat, which then needs one query

    @cached_property
    def asked(self) -> RunRequest:
        return msgspec.json.decode(self.request, type=RunRequest)

    @property
    def party(self) -> Party:
        return Party(self.project.name, self.repo, self.branch, self.commit, self.ci_url)

    @property
    def label(self) -> str:
        return run_label(self.project.name, self.id, self.actor)


def run_label(project: str, run_id: str, actor: str) -> str:
    return f"{project} (run {run_id} by {actor})"


class Plan(Base):
    __tablename__ = "plans"
    __table_args__ = (Index(None, "project_id", "hash"),)

    id: Mapped[Id]
    project_id: Mapped[ProjectId]
    hash: Mapped[str]
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    run: Mapped[Run] = relationship()
    record: Mapped[bytes]
    created_at: Mapped[Created]


class Proposal(Base):
    """The outputs that a plan would publish for one share."""

    __tablename__ = "proposals"

    id: Mapped[Id]
    state_id: Mapped[StateId]
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    run: Mapped[Run] = relationship()
    address: Mapped[str]
    based_on: Mapped[str]  # the share's `changed_by` when the plan was made
    outputs: Mapped[bytes | None] = mapped_column(deferred=True)  # None if they are the published ones
    changed: Mapped[list[str]]
    sensitive: Mapped[list[str]]  # those of `changed` that a grant to "*" gives neither before nor after
    created_at: Mapped[Created]


class Upload(Base):
    __tablename__ = "uploads"
    __table_args__ = (Index(None, "state_id", "status"), Index(None, "state_id", "run_id"))

    id: Mapped[Id]
    state_id: Mapped[StateId]
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    run: Mapped[Run] = relationship()
    digest: Mapped[str]
    serial: Mapped[int]
    key: Mapped[str | None]  # None once it has expired
    status: Mapped[str]  # committed, outdated, kept, recovered, discarded or resolved
    reason: Mapped[str] = mapped_column(default="")
    seconds: Mapped[float] = mapped_column(default=0.0)  # read only by release 1
    created_at: Mapped[Created]
