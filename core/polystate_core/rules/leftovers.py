"""Finding what no checkout declares any more, and deciding whether it may be pruned."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from polystate_core.addresses import Address, AddressSet
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wording import shell_word


class Kind(StrEnum):
    HUSK = "husk"
    ORPHAN_DATA = "orphan-data"
    UNDECLARED = "undeclared"
    UNOWNED = "unowned"
    FORGOTTEN = "forgotten"
    DEPOSED = "deposed"


class Verdict(StrEnum):
    PRUNE = "prune"
    PRESERVE = "preserve"


@dataclass(frozen=True)
class Leftover:
    kind: Kind
    address: Address
    owner: str | None
    keys: tuple[str, ...]  # the entries that pruning it would drop
    objects: int


def find(
    state: StateFile,
    owners: Mapping[Address, str],
    declared: Mapping[str, AddressSet],
    forgotten: Mapping[Address, str | None],
) -> list[Leftover]:
    """`declared` holds each project's last applied or registered scope, if it has had one."""
    claims, given_up = AddressSet(owners), AddressSet(forgotten)
    spoken_for = claims | given_up
    found: dict[tuple[Kind, Address, str | None], dict[str, Entry]] = {}
    deposed = []
    for root, group in state.groups.items():
        if _is_in_order(root, group, owners, claims, declared):
            continue
        inhabited = AddressSet(entry.address for entry in group.values() if entry.is_live)
        with_deposed = AddressSet(entry.address for entry in group.values() if entry.deposed)
        for key, entry in group.items():
            claim = claims.covering(entry.address)
            owner = owners[claim] if claim else None
            deposed += [(entry.address.with_key(instance), owner) for instance in entry.deposed]
            if entry.is_husk:
                place = Kind.HUSK, entry.address
            elif claim and owner:
                if not entry.is_live or owner not in declared or declared[owner].covers(entry.address):
                    continue
                place = Kind.UNDECLARED, _narrower(claim, declared[owner].widest_apart(entry.address))
            elif released := given_up.covering(entry.address):
                if not is_forgotten(entry, given_up):
                    continue
                part = entry.address if entry.deposed else with_deposed.widest_apart(entry.address)
                place, owner = (Kind.FORGOTTEN, _narrower(released, part)), forgotten[released]
            elif entry.is_live:
                place = Kind.UNOWNED, spoken_for.widest_apart(entry.address)
            else:
                barren = _narrower(*(taken.widest_apart(entry.address) for taken in (spoken_for, inhabited)))
                if barren.kind != "module" and len(barren.steps) > 1:
                    continue  # it feeds the live objects beside it
                place = Kind.ORPHAN_DATA, barren
            found.setdefault((*place, owner), {})[key] = entry
    leftovers = [
        Leftover(kind, address, owner, tuple(entries), sum(entry.size for entry in entries.values()))
        for (kind, address, owner), entries in found.items()
    ]
    leftovers += [Leftover(Kind.DEPOSED, address, owner, (), 1) for address, owner in dict.fromkeys(deposed)]
    return sorted(leftovers, key=lambda each: (each.address, each.kind))


def is_forgotten(entry: Entry, forgotten: AddressSet) -> bool:
    """Forgetting a module is no consent to drop a deposed object in it, which `state list` never showed."""
    return entry.address in forgotten if entry.deposed else forgotten.covers(entry.address)


def spared(state: StateFile, forgotten: AddressSet, state_name: str) -> list[str]:
    """Notes on what a sweep keeps of the forgotten, and how to end it."""
    return [
        f"{entry.address} is kept, because it has a deposed object that may still be running. To destroy that, "
        "take it back and apply. To drop it too, an admin runs: "
        f"polystate admin forget {shell_word(entry.address)} --state {state_name}"
        for entry in state.within(forgotten).values()
        if not is_forgotten(entry, forgotten)
    ]


def _is_in_order(
    root: str,
    group: Mapping[str, Entry],
    owners: Mapping[Address, str],
    claims: AddressSet,
    declared: Mapping[str, AddressSet],
) -> bool:
    """The common case, decided without looking at each entry's address."""
    whole = next(next(iter(group.values())).address.enclosing())
    if root not in claims.roots or whole not in owners:
        return False
    scope = declared.get(owners[whole])
    return (scope is None or scope.covers(whole)) and not any(e.deposed or not e.size for e in group.values())


def _narrower(one: Address, other: Address) -> Address:
    return other if one.contains(other) else one


def verdict(leftover: Leftover, *, adopting: bool) -> Verdict:
    match leftover.kind:
        case Kind.HUSK | Kind.ORPHAN_DATA if adopting and leftover.owner is None:
            return Verdict.PRESERVE
        case Kind.HUSK | Kind.ORPHAN_DATA | Kind.FORGOTTEN:
            return Verdict.PRUNE
        case _:
            return Verdict.PRESERVE


def due(leftover: Leftover, *, since: datetime, grace: timedelta, adopting: bool) -> datetime | None:
    """When a sweep may prune it; None for never."""
    if verdict(leftover, adopting=adopting) is Verdict.PRESERVE:
        return None
    return since if leftover.kind is Kind.HUSK else since + grace


def reason(leftover: Leftover, *, adopting: bool) -> str:
    if adopting and leftover.owner is None and leftover.kind not in (Kind.FORGOTTEN, Kind.DEPOSED):
        return "Nobody owns it yet, and the state is still being adopted."
    if leftover.kind is Kind.DEPOSED and leftover.owner is None:
        return "A deposed object may still be running, and nobody owns it: an admin can assign or forget its resource."
    return {
        Kind.HUSK: "An entry with no instances: it stands for nothing.",
        Kind.ORPHAN_DATA: "Only data sources, owned by nobody: any plan can read them again.",
        Kind.UNDECLARED: f"Live, but missing from the checkout that {leftover.owner} last applied.",
        Kind.UNOWNED: "Live, and owned by nobody: an admin can assign or forget it.",
        Kind.FORGOTTEN: "Given up on purpose. Pruning leaves the infrastructure running.",
        Kind.DEPOSED: "A deposed object may still be running: its owner's next apply destroys it.",
    }[leftover.kind]


def outside(scope: AddressSet, claims: Iterable[Address], state: StateFile) -> Iterator[Address]:
    """A project's live objects that a run with this scope leaves out."""
    for claim in claims:
        if not scope.covers(claim):
            missing = (entry.address for entry in state.live(claim) if not scope.covers(entry.address))
            yield from dict.fromkeys(_narrower(claim, scope.widest_apart(each)) for each in missing)
