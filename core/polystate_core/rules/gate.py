"""The one gate for every change of a state or its ownership.

A command proposes its result. `consequences` names what that would cost, and `require` refuses whatever the
caller has not consented to. The words are the same on the command line, in the API and in the console.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from polystate_core.addresses import Address, AddressSet
from polystate_core.errors import Refused, WrongMoment
from polystate_core.rules import leftovers
from polystate_core.rules.outputs import Loss
from polystate_core.shares import may_use
from polystate_core.state import objects
from polystate_core.state.objects import Object
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wording import NOTHING_CHANGED

_MOST_NAMED = 10


class Kind(Enum):
    DROP = auto()  # a live object leaves the state
    DUPLICATE = auto()  # an object is held twice
    DEPENDENTS = auto()  # a used share, or an output that is read, is taken away
    STALE = auto()  # an apply builds on outputs that are known to be out of date
    EJECTED = auto()  # objects change hands, or are dropped, while an ejected state holds them
    ORPHAN = auto()  # a kept write can no longer be recovered


@dataclass(frozen=True)
class Consequence:
    kind: Kind
    verb: str
    rest: str
    remedy: str


@dataclass(frozen=True)
class KeptWrite:
    run: str
    project: str
    resolve: str  # the command that gives it up
    is_retired: bool  # its project
    owners: Mapping[Address, str | None]  # who now owns each part of its run's scope


class StaleShare(NamedTuple):
    share: str
    owner: str
    altered_by: str


@dataclass(frozen=True)
class Situation:
    """All that the gate looks at, before a change or after it."""

    file: StateFile
    forgotten: AddressSet = field(default_factory=AddressSet)
    shares: Mapping[Address, Sequence[str]] = field(
        default_factory=dict
    )  # those not withdrawn, with their users
    grants: Mapping[Address, Collection[str]] = field(default_factory=dict)  # who may use each of those
    kept: Sequence[KeptWrite] = ()
    ejected: Mapping[Address, str] = field(default_factory=dict)  # the claims of ejected projects


@dataclass
class Facts:
    """What the command knows and the two situations do not show."""

    # Of a plan that is still to be applied.
    ended_shares: Collection[Address] = ()
    losses: Sequence[Loss] = ()
    stale: Sequence[StaleShare] = ()
    imports: Mapping[Address, str] = field(default_factory=dict)  # each with the digest of its id
    leaving: AddressSet = field(default_factory=AddressSet)  # what it forgets or destroys
    # Of a write that has been applied.
    destroyed: AddressSet = field(default_factory=AddressSet)
    recovered: str = ""  # the run whose kept write this merges
    may_move: bool = True  # or else the same id at another address is another object
    # Objects that once stood side by side are distinct, whatever their ids. If those that come back stood
    # beside all the rest, these are the entries that have changed since.
    newer: AddressSet | None = None


class NeedsConsent(Refused):
    def __init__(self, found: Sequence[Consequence]) -> None:
        self.kinds = {each.kind for each in found}
        remedies = dict.fromkeys(each.remedy for each in found)
        super().__init__(
            "\n".join(_sentences("This would {} {}.", found)), "\n".join([NOTHING_CHANGED, *remedies])
        )


class Outdated(WrongMoment):
    def __init__(self) -> None:
        super().__init__("Things have changed since this was shown.", f"{NOTHING_CHANGED}\nLook at it again.")


def fingerprint(facts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()


def require_as_shown(facts: Iterable[str], shown: str | None) -> None:
    """A form sends the fingerprint of what it showed. A command shows nothing beforehand, and sends None."""
    if shown not in (None, fingerprint(facts)):
        raise Outdated


def consent(
    *given: Kind, allow_dependents: bool = False, allow_duplicates: bool = False, allow_stale: bool = False
) -> set[Kind]:
    flags = {Kind.DEPENDENTS: allow_dependents, Kind.DUPLICATE: allow_duplicates, Kind.STALE: allow_stale}
    return {*given, *(kind for kind, is_set in flags.items() if is_set)}


def require(found: Sequence[Consequence], consented: Collection[Kind]) -> list[str]:
    """Refuses, or returns a note on each consequence."""
    if refused := [each for each in found if each.kind not in consented]:
        raise NeedsConsent(refused)
    return _sentences("This {}s {}.", found)


def _sentences(form: str, found: Sequence[Consequence]) -> list[str]:
    more = [f"There are {len(found) - _MOST_NAMED} more."] if len(found) > _MOST_NAMED else []
    return [*(form.format(each.verb, each.rest) for each in found[:_MOST_NAMED]), *more]


def consequences(before: Situation, after: Situation, facts: Facts) -> list[Consequence]:
    roots = {
        root
        for root in {*before.file.groups, *after.file.groups}
        if before.file.groups.get(root) is not after.file.groups.get(root)
    } | {address.root for address in {*before.forgotten} ^ {*after.forgotten}}
    left, arrived, _ = objects.compare(_managed(before, sorted(roots)), _managed(after, sorted(roots)))
    dropped, new = objects.unmatched(left, arrived) if facts.may_move else (left, arrived)
    ended = [at for at in before.shares if at not in after.shares or at in facts.ended_shares]
    return [
        *_drops([each.address for each in dropped if not facts.destroyed.covers(each.address)]),
        *_duplicates(after, new, facts),
        *taking_away({address: before.shares[address] for address in ended}),
        *_revocations(before, after, ended),
        *map(_loss, facts.losses),
        *map(_building_on, facts.stale),
        *_ejections(before, after, dropped),
        *_orphans(before, after, facts),
    ]


def _managed(situation: Situation, roots: Iterable[str]) -> list[Entry]:
    """What is forgotten has left already, though it waits in the file for a sweep."""
    entries = (entry for root in roots for entry in situation.file.groups.get(root, {}).values())
    return [entry for entry in entries if not leftovers.is_forgotten(entry, situation.forgotten)]


def _drops(dropped: list[Address]) -> Iterator[Consequence]:
    if addresses := list(map(str, dict.fromkeys(dropped))):
        more = f" and {len(addresses) - _MOST_NAMED} more" if len(addresses) > _MOST_NAMED else ""
        yield Consequence(
            Kind.DROP,
            "drop",
            f"from the state what may still be running: {', '.join(addresses[:_MOST_NAMED])}{more}",
            "To add a file's objects and keep the rest, push it with -merge in place of -force.\n"
            "To drop an object on purpose, use `polystate state rm` first.",
        )


def _duplicates(after: Situation, new: list[Object], facts: Facts) -> Iterator[Consequence]:
    types = {at.steps[-1].type for at in (*facts.imports, *(each.address for each in new))}
    entries = _managed(after, after.file.groups) if types else []
    rivals = (
        entry
        for entry in entries
        if entry.address.steps[-1].type in types
        and (facts.newer is None or facts.newer.covers(entry.address))
    )
    arriving = set(new)
    held = [e for e in objects.held_in(rivals) if e not in arriving and not facts.leaving.covers(e.address)]
    by_identity = {each.identity: each.address for each in held}
    by_id = {each.identity.id: each.address for each in held}
    pairs = [(each.address, by_identity.get(each.identity)) for each in new]
    pairs += [(at, by_id.setdefault(digest, at)) for at, digest in facts.imports.items()]
    for address, other in pairs:
        if other and other != address:
            yield Consequence(
                Kind.DUPLICATE,
                "hold",
                f"one object twice: at {address}, and at {other}",
                "Keep it at one address: a `moved` block renames it, and `polystate release` hands it over.\n"
                "If they are two objects with the same id, repeat with --allow-duplicates.",
            )


def taking_away(shares: Mapping[Address, Sequence[str]]) -> list[Consequence]:
    return [
        Consequence(
            Kind.DEPENDENTS,
            "take",
            f"away {address}, which is used by {', '.join(users)}",
            "Have them stop using it first, or repeat with --allow-dependents.",
        )
        for address, users in shares.items()
        if users
    ]


def _loss(loss: Loss) -> Consequence:
    return Consequence(
        Kind.DEPENDENTS,
        "take",
        f"away {loss.what}, which is read by {', '.join(loss.readers)}",
        "Have them apply without it first, with no preserved leftover, or repeat with --allow-dependents.",
    )


def _building_on(stale: StaleShare) -> Consequence:
    return Consequence(
        Kind.STALE,
        "build",
        f"on stale outputs of {stale.share}: its objects were changed by {stale.altered_by} after those "
        "were published",
        f"To publish them again, {stale.owner} runs: polystate apply\n"
        "To go ahead on the old values, repeat with --allow-stale.",
    )


def _revocations(before: Situation, after: Situation, ended: Collection[Address]) -> Iterator[Consequence]:
    for address, grants in after.grants.items():
        had = before.grants.get(address, ())
        cut_off = [
            user for user in after.shares.get(address, ()) if may_use(user, had) and not may_use(user, grants)
        ]
        if address not in ended:
            yield from taking_away({address: cut_off})


def _ejections(before: Situation, after: Situation, dropped: list[Object]) -> Iterator[Consequence]:
    for address, users in after.shares.items():
        if users and address in after.ejected and address not in before.ejected:
            yield Consequence(
                Kind.DEPENDENTS,
                "freeze",
                f"the outputs of {address}, which is used by {', '.join(users)}: "
                "an ejected project publishes no change",
                "Have them stop using it first, or repeat with --allow-dependents.",
            )
    remaining = AddressSet(after.ejected)
    gone = AddressSet(each.address for each in dropped if remaining.covers(each.address))
    for claim, project in before.ejected.items():
        entries = [] if after.ejected.get(claim) == project else after.file.live(claim)
        held = (each.address for each in entries if not after.forgotten.covers(each.address))
        is_handed_over = any(after.ejected.get(remaining.covering(at) or claim) != project for at in held)
        if is_handed_over or gone.overlapping(claim):
            yield Consequence(
                Kind.EJECTED,
                "let",
                f"go of objects in {claim} that the ejected state of {project} also holds",
                f"First run, in {project}'s ejected folder: polystate merge-back\n"
                "To leave them to that state for good, forget them.",
            )


def _orphans(before: Situation, after: Situation, facts: Facts) -> Iterator[Consequence]:
    remaining = {each.run: each for each in after.kept}
    for was in before.kept:
        now = remaining.get(was.run)
        if was.run != facts.recovered and (now is None or _is_orphaned(was, now)):
            yield Consequence(
                Kind.ORPHAN,
                "give",
                f"up the kept write of run {was.run}, which may be the only record of live objects",
                f"First run, in {was.project}'s repo: polystate recover {was.run}\n"
                f"If it is not needed, an admin runs: {was.resolve}",
            )


def _is_orphaned(was: KeptWrite, now: KeptWrite) -> bool:
    """Its objects would have no owner to go to, or nobody would be left who may recover it."""
    abandoned = any(owner and not now.owners.get(part) for part, owner in was.owners.items())
    return abandoned or (now.is_retired and not was.is_retired and not any(now.owners.values()))
