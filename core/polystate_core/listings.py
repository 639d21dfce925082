"""The coordinator's listings, and the requests of admins. None holds a state's values."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from polystate_core.protocol import Since, one_of
from polystate_core.shares import may_use
from polystate_core.wire import (
    AddressText,
    Dependents,
    DryRun,
    Duplicates,
    Line,
    More,
    Name,
    NameOrPattern,
    Request,
    RunId,
    RunStatus,
)

Role = Literal["admin", "auditor", "apply", "plan"]
LockMode = Literal["tflock", "dynamodb", "both"]
ConflictKind = Literal["overlap", "trespass", "unowned", "output-clash", "kept-write", "outside-write"]
Freshness = Literal["current", "stale", "unpublished"]
Serial = Annotated[int, Meta(ge=1, le=2**53)]
Covered = Annotated[
    list[NameOrPattern], Meta(max_length=200), Since(2, "A token for several projects or states")
]


class StateRow(Struct):
    name: str
    version: int
    lineage: str
    location: str | None
    adopting: bool
    created_at: datetime
    behind: str = (
        ""  # "records" or "storage", while that is the older of the two and the state awaits mending
    )
    # How a file that was adopted on S3 is locked.
    lock_file: bool = False
    lock_table: str | None = None
    waits_for_put: bool = True  # a write is answered only once the shared file holds it


class StateChange(Request, frozen=True):
    waits_for_put: bool


class Mending(Request, frozen=True):
    keep_records: bool = False  # even if the storage's mirror is the newer
    dry_run: bool = False


class CheckRow(Struct):
    name: str
    ok: bool
    detail: str
    remedy: str = ""


class ProjectRow(Struct):
    name: str
    repo: str
    claims: list[str]
    uses: list[str]
    needs_plan: bool  # an output that it reads has changed since its last apply or clean plan
    outputs_stale: bool
    retired: bool
    reads: dict[str, list[str]] = {}  # by share. "*" is every output
    cycle: list[str] = []  # among the pending: the projects that it builds on, and that build on it
    ejected_by: str = ""  # while it is ejected
    lost_shares: list[str] = []  # those of `uses` that are no longer shared with it


class DriftRow(Struct):
    project: str
    checked_at: datetime | None  # when a plan last refreshed all that it declares
    addresses: list[str]
    overdue: bool  # it has not been checked lately


class OwnerRow(Struct):
    address: str
    project: str
    repo: str
    since: datetime
    objects: int
    shared_with: list[str]
    share: Annotated[str, one_of(Freshness)] | None
    used_by: list[str]
    needs_plan: list[str]
    offered_to: list[str]
    reads: dict[str, list[str]] = {}  # by project. "*" is every output

    @property
    def cut_off(self) -> list[str]:
        """The users that it is no longer shared with."""
        return [name for name in self.used_by if not may_use(name, self.shared_with)]


class Party(Struct):
    """One side of a conflict."""

    project: str
    repo: str = ""
    branch: str = ""
    commit: str = ""
    ci_url: str = ""


class ConflictRow(Struct):
    id: int
    kind: Annotated[str, one_of(ConflictKind)]
    address: str
    projects: list[str]
    status: Annotated[str, one_of(Literal["open", "resolved"])]
    count: int
    first_seen: datetime
    last_seen: datetime
    detail: str
    sides: list[Party]
    commands: list[str]
    resolved_by: str | None
    note: str | None
    branches: list[Party] = []  # of the project that asks for the address: each that still does
    offered: bool = False  # the owner has offered the address to that project
    run: str | None = None  # whose write was kept aside


class LeftoverRow(Struct):
    address: str
    kind: str
    owner: str | None
    verdict: Annotated[str, one_of(Literal["prune", "preserve"])]
    reason: str
    objects: int
    since: datetime
    due: datetime | None


class PreviewRow(Struct):
    """What an owner's plan means for one project that uses its shares."""

    project: str
    status: Annotated[str, one_of(Literal["not previewed", "unaffected", "changing", "failed"])]
    counts: dict[str, int]  # by action
    run: str | None  # its latest preview

    @property
    def is_project(self) -> bool:
        """Unowned objects can be built on a share too, and are named in words."""
        return " " not in self.project

    @property
    def words(self) -> str:
        counts = (
            f"{number} {'output' + 's' * (number > 1) if action == 'output' else f'to {action}'}"
            for action, number in self.counts.items()
        )
        return ", ".join(counts) or {"failed": "preview failed"}.get(self.status, self.status)


class Blocker(Struct):
    """A run that another waits for."""

    project: str
    run: str
    actor: str
    status: str


class RunRow(Struct):
    number: int
    id: str
    project: str
    status: Annotated[str, one_of(RunStatus)]
    command: str
    actor: str
    repo: str
    branch: str
    commit: str
    ci_url: str
    scope: list[str]
    waiting_for: list[str]
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    with_plan: str | None = None  # the run whose plan this one previews
    consumers: list[PreviewRow] = []  # of a plan that changes a share's outputs
    blockers: list[Blocker] = []  # the first hundred
    blocker_count: int = 0
    # While it is running or waiting: its last heartbeat, and when its lease runs out if no other comes.
    heard_at: datetime | None = None
    lapses_at: datetime | None = None


class EventRow(Struct):
    id: int
    at: datetime
    kind: str
    actor: str
    state: str | None
    project: str | None
    address: str | None
    run: str | None
    detail: str
    projects: list[str] = []  # all that it concerns, `project` first
    moved_to: str | None = None


class VersionRow(Struct):
    version: int
    at: datetime
    kind: str
    actor: str
    project: str | None
    run: str | None
    repo: str
    commit: str
    added: list[str]
    changed: list[str]
    removed: list[str]
    expired: bool
    moved: dict[str, str] = {}
    forgotten: list[str] = []


class TokenRow(Struct):
    id: str
    name: str
    role: Annotated[str, one_of(Role)]
    state: str | None
    project: str | None
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    # Names or patterns. `state` and `project` are set only where it is for one project.
    states: list[str] = []
    projects: list[str] = []


class IssuedToken(Struct):
    id: str
    token: str
    notes: list[str] = []


class Identity(Struct):
    actor: str
    role: Annotated[str, one_of(Role)]
    state: str | None  # where it covers just one
    project: str | None
    states: list[str] = []  # names or patterns
    projects: list[str] = []
    expires_at: datetime | None = None


class Sweep(Struct):
    leftovers: list[LeftoverRow]
    pruned: list[str]  # with a dry run: what would be pruned
    held: list[str]  # due, but a running writer holds it
    version: int | None = None
    notes: list[str] = []


class JobRow(Struct):
    id: int
    name: str
    subject: str
    status: Annotated[str, one_of(Literal["queued", "running", "done", "failed"])]
    attempts: int
    created_at: datetime
    error: str | None
    result: Sweep | None
    cancelled: bool = False  # it is not needed any more. /v1 then gives its status as "failed"
    description: str = ""
    state: str | None = None
    retry_at: datetime | None = None  # its next attempt, after one that failed

    @property
    def is_failing(self) -> bool:
        return bool(self.error) and not self.cancelled

    @property
    def outcome(self) -> str:
        return "cancelled" if self.cancelled else self.status


class Page(Request, frozen=True):
    """Listings are newest first. For the next page, pass the last row's number as `before`."""

    limit: Annotated[int, Meta(ge=1, le=10000)] = 100
    before: Serial | None = None


class ConflictFilter(Page, frozen=True):
    status: Literal["open", "resolved", "all"] = "open"
    project: Name | None = None  # on any side
    kind: ConflictKind | None = None


class HistoryFilter(Page, frozen=True):
    project: Name | None = None


class RunFilter(HistoryFilter, frozen=True):
    active: bool = False
    id: RunId | None = None


class JobFilter(Page, frozen=True):
    failing: bool = False


class OwnerFilter(Request, frozen=True):
    address: AddressText | None = None


class NewState(Request, frozen=True):
    name: Name
    at: Line | None = None  # the s3://, az:// or gs:// URL of a state to adopt where it is
    lock: LockMode = "tflock"
    dynamodb_table: Line | None = None


class NewToken(Request, frozen=True):
    role: Role
    state: Name | None = None
    project: Name | None = None
    name: Line = ""
    expires_in: Annotated[int, Meta(ge=1, le=10**9)] | None = None  # seconds
    # Besides `state` and `project`: it covers each of the projects in each of the states.
    states: Covered = []
    projects: Covered = []


class Revocation(Request, frozen=True):
    name: Line


class Assignment(Request, frozen=True):
    address: AddressText
    project: Name
    allow_dependents: Dependents = False
    allow_duplicates: Duplicates = False
    dry_run: DryRun = False
    more: More = []
    note: Annotated[Line, Since(2, "--note on this command")] = ""  # for the audit trail


class Forgetting(Request, frozen=True):
    address: AddressText
    allow_dependents: bool = False
    dry_run: DryRun = False
    more: More = []


class Retirement(Request, frozen=True):
    to: Name | None = None
    forget: bool = False
    allow_dependents: bool = False
    dry_run: DryRun = False


class Resolution(Request, frozen=True):
    note: Line = ""


class Restore(Request, frozen=True):
    """One project's part as it was at `version`, or `undo` of the version that a sweep wrote."""

    project: Name | None = None
    version: Serial | None = None
    undo: Serial | None = None
    dry_run: bool = False
    previewed_at: Serial | None = None  # refuse if the part has changed since this version
    allow_dependents: Dependents = False
    allow_duplicates: Duplicates = False
