"""Merging a kept write with all that has happened since its run was served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from polystate_core.addresses import Address, AddressSet
from polystate_core.errors import Refused, WrongMoment
from polystate_core.merging import three_way
from polystate_core.merging.three_way import Side
from polystate_core.rules import moves
from polystate_core.rules.moves import Moves
from polystate_core.rules.ownership import OwnershipView
from polystate_core.state import objects, patches, slices
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wording import NOTHING_CHANGED, shell_word


@dataclass(frozen=True)
class Sides:
    """The three sides of the merge, all at today's addresses."""

    base: Mapping[str, Entry]  # what the run was served
    kept: Mapping[str, Entry]  # what it wrote
    current: Mapping[str, Entry]
    scope: AddressSet  # the run's, and where parts of it have moved
    region: AddressSet  # that, and whatever the write holds outside it

    @classmethod
    def of(
        cls,
        served: Mapping[str, Entry],
        upload: StateFile,
        scope: AddressSet,
        now: StateFile,
        since: Sequence[Moves],
    ) -> Self:
        follow = partial(moves.follow, since)
        base, written = (objects.relocated(side, follow) for side in (served, slices.served(upload, scope)))
        strays = {key: e for key, e in upload.entries().items() if e.is_live and not scope.covers(e.address)}
        moved_scope = scope | [entry.address for entry in (*base.values(), *written.values())]
        region = moved_scope | [entry.address for entry in strays.values()]
        return cls(base, written | strays, slices.served(now, region), moved_scope, region)

    @property
    def destroyed(self) -> AddressSet:
        """The objects that are as the run was served them. If the merge removes one, the run destroyed it."""
        served = set(objects.held_in(self.base.values()))
        return AddressSet(each.address for each in objects.held_in(self.current.values()) if each in served)


@dataclass(frozen=True)
class Rights:
    """Whose changes the caller may make."""

    view: OwnershipView  # for the run's project
    caller: str  # the project in whose name it asks
    is_admin: bool
    altered: AddressSet | None  # since the run was served; None for a file that was handed in too late

    def objection(self, address: Address, *, in_scope: bool) -> str:
        """The run owned its scope when it wrote, so its changes stand unless a new owner has made others."""
        claim = self.view.claims.covering(address)
        owner = self.view.owners[claim] if claim else None
        untouched = self.altered is not None and not self.altered.covers(address)
        if in_scope and (self.is_admin or untouched or (owner and owner.project == self.caller)):
            return ""
        is_free = self.view.mine.covers(address) or not any(self.view.disputes(address))
        if is_free and self.caller == self.view.project:
            return ""
        return f"belongs to {owner}" if owner else "nobody owns"


def merge(run: str, sides: Sides, rights: Rights, choices: Mapping[Address, Side]) -> Patch:
    merged = three_way.merge(sides.base, _allowed(sides, rights, choices), sides.current, choices)
    if merged.undecided:
        raise WrongMoment(
            "\n  ".join([f"Run {run} and a later writer both changed:", *map(str, merged.undecided[:50])]),
            f"{NOTHING_CHANGED}\nChoose for each, or for a module around them, with --take-kept ADDRESS or "
            "--take-current ADDRESS.",
        )
    return Patch(patches.entry_changes(sides.current, merged.entries))


def _allowed(sides: Sides, rights: Rights, choices: Mapping[Address, Side]) -> dict[str, Entry]:
    """The kept entries, less the changes that the caller may not make and has chosen to do without."""
    given_up = AddressSet(address for address, side in choices.items() if side == "current")
    kept = dict(sides.kept)
    for key in patches.entry_changes(sides.base, sides.kept):
        address = patches.address_of(key)
        in_scope = sides.scope.covers(address)
        if not (whose := rights.objection(address, in_scope=in_scope)):
            continue
        if address.kind == "managed" and not given_up.covers(address):
            raise Refused(
                f"The write changes {address}, which {whose}.",
                f"{NOTHING_CHANGED}\nTo recover all the rest, add: --take-current {shell_word(address)}"
                + ("\nTo merge that too, use an admin's token." if in_scope else ""),
            )
        if key in sides.base:
            kept[key] = sides.base[key]
        else:
            del kept[key]
    return kept
