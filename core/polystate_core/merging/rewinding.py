"""Restoring: taking a project's part back to an earlier version, or undoing a sweep."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from polystate_core import jsontext
from polystate_core.addresses import Address, AddressSet
from polystate_core.errors import WrongMoment
from polystate_core.rules import moves
from polystate_core.rules.moves import Moves
from polystate_core.rules.ownership import Owner
from polystate_core.state import objects, patches
from polystate_core.state.patches import Patch
from polystate_core.state.slices import Private
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wording import NOTHING_CHANGED


class Later(NamedTuple):
    """A later version that concerns the project."""

    patch: Patch
    is_own: bool
    is_outside: bool


@dataclass(frozen=True)
class Since:
    """What has happened since that version."""

    earlier: Mapping[str, bytes | None]  # by key: the entries that changes to the project replaced
    written: Collection[str]  # those of the keys that it wrote itself
    bypassed: Collection[str]  # those that a writer which bypassed polystate wrote
    moves: Sequence[Moves]  # of every version, oldest first
    altered: AddressSet  # by any version
    private: Private | None  # what it then kept outside the shared file, if that has changed

    @classmethod
    def of(
        cls, project: str, newest_first: Iterable[Later], moves: Sequence[Moves], altered: AddressSet
    ) -> Self:
        earlier: dict[str, bytes | None] = {}
        written, bypassed, packed = set[str](), set[str](), None
        for patch, is_own, is_outside in newest_first:
            earlier |= {key: before for key, (before, _) in patch.entries.items()}
            written.update(patch.entries if is_own else ())
            bypassed.update(patch.entries if is_outside else ())
            packed = patch.private_before.get(project) or packed
        private = msgspec.msgpack.decode(packed, type=Private) if packed else None
        return cls(earlier, written, bypassed, moves, altered, private)


def rewind(
    project: str, now: StateFile, since: Since, mine: AddressSet, claimed: AddressSet, *, trust_ids: bool
) -> tuple[dict[str, patches.BeforeAfter], list[str]]:
    """The changes, and notes on what stays as it is."""
    present = now.within(map(patches.address_of, since.earlier))
    differing = {
        key: Entry.parse(raw) if raw else None
        for key, raw in since.earlier.items()
        if not jsontext.same(raw, present[key].raw if key in present else None)
    }
    whereabouts = _whereabouts([entry for entry in differing.values() if entry], now, since, trust_ids)

    def is_ours(key: str) -> bool:
        address = patches.address_of(key)
        # A claim lapses when its objects are destroyed, so an empty place may be taken again.
        vacant = key in since.written and key not in present and not claimed.covers(address)
        return mine.covers(address) or vacant

    ours = set(filter(is_ours, differing))
    notes = [
        f"{patches.address_of(key)} is no longer {project}'s, and stays as it is."
        for key in differing
        if key in since.written and key not in ours
    ]
    # An object that cannot go back to its old address keeps its new one.
    ours -= {str(to.claimable) for at, to in whereabouts.items() if str(at.claimable) not in ours}
    taken_back: set[Address] = set()

    def returning(address: Address) -> Address | None:
        to = whereabouts.get(address)
        if to is None or str(to.claimable) in ours:
            return address
        if str(to.claimable) in since.bypassed and not claimed.covers(to):
            taken_back.add(to)
            return address
        notes.append(f"{address} does not come back: its object is now at {to}.")
        return None

    restored = objects.relocated({k: e for k, e in differing.items() if e and k in ours}, returning)
    strayed = now.within(address.claimable for address in taken_back)
    return patches.entry_changes(
        {**strayed, **{key: entry for key, entry in present.items() if key in ours}},
        {**objects.relocated(strayed, lambda at: None if at in taken_back else at), **restored},
    ), list(dict.fromkeys(notes))


def _whereabouts(
    earlier: list[Entry], now: StateFile, since: Since, trust_ids: bool
) -> dict[Address, Address]:
    """The instances whose objects are now elsewhere. Identity finds what was forgotten and imported again."""
    newer = objects.held_in(now.within(since.altered).values())
    filled, staying = {each.address for each in newer}, set(newer)
    was = objects.held_in(earlier)
    arrived = staying - set(was)
    by_identity = {each.identity: each.address for each in newer if trust_ids and each in arrived}
    found = {}
    for each in was:
        followed = moves.follow(since.moves, each.address)
        to = followed if followed != each.address and followed in filled else by_identity.get(each.identity)
        if to and each not in staying:
            found[each.address] = to
    return found


def remains(now: StateFile, oldest_first: Iterable[Patch], place: Address) -> tuple[set[str], set[str]]:
    """The keys there of the live objects that those patches changed, and those that are not as they were before."""
    earlier: dict[str, bytes | None] = {}
    for patch in oldest_first:
        inside = {key: pair for key, pair in patch.entries.items() if place.contains(patches.address_of(key))}
        altered = set(patches.summarise(inside).altered)
        earlier = {
            key: pair[0] for key, pair in inside.items() if patches.address_of(key) in altered
        } | earlier
    present = {key: entry.raw for key, entry in now.within([place]).items()}
    return {*earlier}, {key for key, raw in earlier.items() if not jsontext.same(raw, present.get(key))}


def unprune(now: StateFile, pruned: Patch, owners: Mapping[Address, Owner]) -> Patch:
    """What brings back all that a sweep pruned. It goes into no claim, and replaces nothing."""
    patch, claimed = Patch(), AddressSet(owners)
    for key, (before, _) in pruned.entries.items():
        address = patches.address_of(key)
        if present := now.groups.get(address.root, {}).get(key):
            if not jsontext.same(present.raw, before):
                raise WrongMoment(
                    f"{address} has been written since that sweep, and undoing it would replace that.",
                    NOTHING_CHANGED,
                )
        elif (claim := claimed.covering(address)) and before and not Entry.parse(before).is_husk:
            raise WrongMoment(
                f"Since that sweep {owners[claim]} has claimed {claim}, and it would get what comes back.",
                f"{NOTHING_CHANGED}\nHave it release the address. Then undo the sweep, and assign what is there.",
            )
        else:
            patch.entries[key] = None, before
    return patch
