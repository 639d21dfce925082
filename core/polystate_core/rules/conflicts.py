"""The kinds of conflict: what each blocks, what closes it, and how it is shown.

An admin can resolve any of them. docs/auditing.md has the same table for users.
"""

from enum import Enum, auto
from typing import NamedTuple

from polystate_core.listings import ConflictKind


class Cause(Enum):
    """What closes a conflict by itself."""

    CLAIMED_BY_ASKER = auto()
    CLAIMED_BY_ANYONE = auto()
    REQUEST_PASSED = auto()  # the branch that asked has opened a run or registered, and was not refused
    PLAN_PASSED = auto()  # that branch has made a whole plan that the guard let through
    NOTHING_UNOWNED = auto()  # the objects there were forgotten, or have gone
    ONE_WRITER_LEFT = auto()
    WRITE_ENDED = auto()  # recovered or discarded
    RESTORED = auto()
    PROJECT_RETIRED = auto()


class Rule(NamedTuple):
    closed_by: set[Cause]
    blocks_applies: bool = False  # of its project. Otherwise it blocks at most the request that opened it
    asker_did: str = ""  # where a project asked for an address: its sides are then the asker and the owner
    needs_note: bool = False  # resolving it gives up data, so an admin must say why
    resolve_label: str = "Resolve"
    has_address: bool = True  # of a module or a resource


_ASKED = {Cause.CLAIMED_BY_ASKER, Cause.PROJECT_RETIRED}

KINDS: dict[ConflictKind, Rule] = {
    "overlap": Rule({*_ASKED, Cause.REQUEST_PASSED}, asker_did="asked for"),
    "trespass": Rule({*_ASKED, Cause.PLAN_PASSED}, asker_did="tried to change"),
    "unowned": Rule(
        {*_ASKED, Cause.REQUEST_PASSED, Cause.CLAIMED_BY_ANYONE, Cause.NOTHING_UNOWNED}, asker_did="asked for"
    ),
    "output-clash": Rule({Cause.ONE_WRITER_LEFT}, has_address=False),
    "kept-write": Rule(
        {Cause.WRITE_ENDED}, blocks_applies=True, needs_note=True, resolve_label="Resolve without recovering"
    ),
    "outside-write": Rule(
        {Cause.RESTORED, Cause.PROJECT_RETIRED}, blocks_applies=True, resolve_label="Accept the change"
    ),
}

BLOCKING = tuple(kind for kind, rule in KINDS.items() if rule.blocks_applies)


def closed_by(cause: Cause) -> list[ConflictKind]:
    return [kind for kind, rule in KINDS.items() if cause in rule.closed_by]
