"""A run's life: what each status allows, and which status comes next. docs/architecture.md draws it.

A run of any status can also be *superseded*: another writer has started in its scope, its addresses have
changed hands, or its token was revoked. It may then no longer read, commit or be revived.
"""

from typing import NamedTuple

from polystate_core.wire import RunStatus


class Allows(NamedTuple):
    queues: bool = False  # others wait for it, and it must send heartbeats
    reads: bool = False  # its slice, and it may report a plan
    commits: bool = False  # or else its uploads are kept aside
    finishes: bool = False  # its client can still say how it ended
    revives: bool = False  # a heartbeat makes it running again


STATUSES: dict[RunStatus, Allows] = {
    "waiting": Allows(queues=True, finishes=True),
    "running": Allows(queues=True, reads=True, commits=True, finishes=True),
    "abandoned": Allows(reads=True, commits=True, finishes=True, revives=True),
    "unlocked": Allows(commits=True),
    "done": Allows(),
    "failed": Allows(),
    "refused": Allows(),
    "cancelled": Allows(),
}

ACTIVE = tuple(status for status, allows in STATUSES.items() if allows.queues)
ENDED = tuple(status for status in STATUSES if status not in ACTIVE)
MAY_COMMIT = tuple(status for status, allows in STATUSES.items() if allows.commits)
LOST = tuple(status for status in MAY_COMMIT if status in ENDED)  # no locks, but its Terraform may still run


def may_read(status: RunStatus, *, superseded: bool) -> bool:
    return STATUSES[status].reads and not superseded


def may_revive(status: RunStatus, *, superseded: bool) -> bool:
    return STATUSES[status].revives and not superseded


def may_finish(status: RunStatus, outcome: RunStatus) -> bool:
    """A repeated request finds the status that it set, and changes nothing."""
    return STATUSES[status].finishes and status != outcome


def must_stop(status: RunStatus, *, superseded: bool) -> bool:
    """Whether its client is told to interrupt Terraform."""
    return superseded or status == "unlocked"


def why_not_commit(status: RunStatus, *, superseded: bool) -> str | None:
    if superseded:
        return "the run had been superseded by another writer or by an admin"
    return None if STATUSES[status].commits else "the run had already ended"


def when_cut_off(status: RunStatus, *, is_silent: bool) -> RunStatus:
    """For an active run whose lease has run out, or else whose token was revoked."""
    if status == "waiting":
        return "cancelled"
    return "abandoned" if is_silent else "unlocked"
