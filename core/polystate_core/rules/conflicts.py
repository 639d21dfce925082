"""The kinds of conflict: what each blocks, what closes it, and how it is shown.

An admin can resolve any of them. docs/auditing.md has the same table for users.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from polystate_core.addresses import Address, AddressSet
from polystate_core.listings import ConflictKind, ConflictRow
from polystate_core.wording import shell_word

_MOST_NAMED = 10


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
    resolving: str = "Resolving changes nothing else, so it opens again if its cause comes back."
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
        {Cause.WRITE_ENDED},
        blocks_applies=True,
        needs_note=True,
        resolve_label="Resolve without recovering",
        resolving="Resolving lets applies go on without the kept write, which may be the only record of live objects.",
    ),
    "outside-write": Rule(
        {Cause.RESTORED, Cause.PROJECT_RETIRED},
        blocks_applies=True,
        resolve_label="Accept the change",
        resolving="Accepting keeps the state as it is now, and lets applies go on.",
    ),
}

BLOCKING = tuple(kind for kind, rule in KINDS.items() if rule.blocks_applies)


def closed_by(cause: Cause) -> list[ConflictKind]:
    return [kind for kind, rule in KINDS.items() if cause in rule.closed_by]


class Standing(NamedTuple):
    """How a conflict's address stands today, as its project sees it."""

    owners: Mapping[Address, str]  # the parts of it that other projects own
    offered: AddressSet  # to the project that asks
    unowned: Sequence[Address]  # the parts that hold live objects, and that nobody owns

    @property
    def is_settled(self) -> bool:
        """All that is there is the project's."""
        return not (self.owners or self.unowned)

    @property
    def is_offered(self) -> bool:
        return bool(self.owners) and all(map(self.offered.covers, self.owners))


def request_in_words(kind: ConflictKind, asker: str, address: Address, today: Standing) -> str:
    names = " and ".join(dict.fromkeys(today.owners.values()))
    if not names:
        whose = "nobody owns" if today.unowned else "no other project owns any more"
    else:
        whose = f"belongs {'' if address in today.owners else 'in parts '}to {names}"
    offer = f" It has been offered to {asker}." if today.is_offered else ""
    return f"{asker} {KINDS[kind].asker_did} {address}, which {whose}.{offer}"


def unowned_in_words(parts: Sequence[Address]) -> str:
    more = f" and {len(parts) - _MOST_NAMED} more" if len(parts) > _MOST_NAMED else ""
    named = ", ".join(map(str, parts[:_MOST_NAMED]))
    return f"{named}{more} {'holds' if len(parts) == 1 else 'hold'} live objects that nobody owns."


def clash_in_words(address: str, writers: Sequence[str]) -> str:
    names = f"{', '.join(writers[:-1])} and {writers[-1]} {'both' if len(writers) == 2 else 'all'}"
    return f"{names} write {address}. Each reads its own; the shared file holds {writers[0]}'s."


_PAST = {
    ", which belongs ": ", which then belonged ",
    " nobody owns": " nobody owned",
    " owns any more": " owned any more",
    " It has been offered ": " It had been offered ",
    " holds live objects": " held live objects",
    " hold live objects": " held live objects",
    " write output.": " wrote output.",
    " Each reads its own; the shared file holds ": " The shared file held ",
    " have left the file": " left the file",
}
_ADVICE = re.compile(
    r" (Resolving the conflict|Undoing that version|Mending the state|A restore also|Plan, and import) [\w ]+\."
)


def as_history(detail: str) -> str:
    """A conflict's words, once it is over."""
    for present, past in _PAST.items():
        detail = detail.replace(present, past)
    return _ADVICE.sub("", detail)


def _assign(state: str, addresses: Iterable[Address], project: str) -> str:
    return f"polystate admin assign {' '.join(map(shell_word, addresses))} {project} --state {state}"


def ways_to_own(state: str, parts: Sequence[Address]) -> list[str]:
    forget = f"polystate admin forget {' '.join(map(shell_word, parts))} --state {state}"
    return [_assign(state, parts, "PROJECT"), forget]


def way_to_end_clash(writers: Sequence[str]) -> str:
    repos = " and ".join(f"{name}'s" for name in writers[1:])
    return f"polystate apply  # in {repos} repo, after renaming the output"


def way_to_restore(state: str, project: str, version: int, owners: Mapping[Address, str | None]) -> str:
    """From an outside write, given who now owns what it changed. A restore takes back only what its project owns."""
    unowned = [at for at, owner in owners.items() if not owner]
    names = dict.fromkeys(owner or project for owner in owners.values()) or [project]
    restores = [
        f"polystate admin restore --project {name} --version {version - 1} --state {state}" for name in names
    ]
    return " && ".join([_assign(state, unowned, project)] * bool(unowned) + restores)


def ways_to_end(kind: ConflictKind, state: str, asker: str, address: Address, today: Standing) -> list[str]:
    assign = _assign(state, [address], asker)
    withheld = {at: owner for at, owner in today.owners.items() if not today.offered.covers(at)}
    if not (withheld or today.unowned):
        # A plan that trespassed does not declare the address, so registering would not take it.
        return [assign] if kind == "trespass" else [f"polystate register  # in {asker}'s repo", assign]
    if len({*withheld.values()}) != 1 or today.unowned:
        return [assign]  # no one project could give all that is lacking
    words, owner = " ".join(map(shell_word, withheld)), next(iter(withheld.values()))
    return [f"polystate release {words} --to {asker}  # in {owner}'s repo", assign]


def facts(row: ConflictRow) -> list[str]:
    """What an admin decides on. A repeat of a blocking one is another write; that of a request is no news."""
    repeats = [str(row.count)] if row.kind in BLOCKING else []
    return [row.status, row.detail, *repeats, *sorted(each.branch for each in row.branches)]
