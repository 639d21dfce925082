"""Telling what an outside writer changed from what the shared file has merely not been given yet."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from polystate_core import jsontext
from polystate_core.addresses import Address, AddressSet
from polystate_core.merging import three_way
from polystate_core.state import patches
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import SERIAL_STEP, Entry, StateFile


class Unwritten(NamedTuple):
    """A recorded version that the file has not been given."""

    patch: Patch
    is_outside: bool  # it came from the file, so the file has it all the same


def versions_reached(found_serial: int, known_serial: int, pending: int) -> int:
    """How many of the `pending` versions a put that was never recorded brought into the file."""
    return min(max(0, (found_serial - known_serial) // SERIAL_STEP), pending)


def is_beyond_records(found: int, recorded: int, unwritten: int) -> bool:
    """Whole steps are polystate's, and plain Terraform adds a few to them. Any other jump was made by hand."""
    steps, rest = divmod(found - recorded, SERIAL_STEP)
    return steps > unwritten and rest < SERIAL_STEP // 10


def steps_behind(found_serial: int, known_serial: int) -> int:
    """More than none if the file is an older copy, or was made from one."""
    return max(0, -((found_serial - known_serial) // SERIAL_STEP))


def changes(recorded: StateFile, found: StateFile, unwritten: Iterable[Unwritten]) -> Patch:
    """From the newest recorded version to the file, less the places where the file only lags."""
    patch = patches.between(recorded, found)
    expected: list[dict[str, bytes | None]] = [{} for _ in patch.parts]
    for version in unwritten:
        for known, part in zip(expected, version.patch.parts, strict=True):
            for key, (before, after) in part.items():
                known[key] = after if version.is_outside else known.get(key, before)
    for theirs, known in zip(patch.parts, expected, strict=True):
        for key in known.keys() & theirs.keys():
            if jsontext.same(theirs[key][1], known[key]):
                del theirs[key]
    return patch


def lacking(found: Mapping[str, bytes | None], newest_first: Iterable[Patch]) -> tuple[int, bool]:
    """How many of those versions the `found` entries are from before, and whether any is from before none."""
    unexplained, count = dict(found), 0
    for number, patch in enumerate(newest_first, 1):
        for key in unexplained.keys() & patch.entries.keys():
            if jsontext.same(patch.entries[key][0], unexplained[key]):
                del unexplained[key]
                count = number
        if not unexplained:
            break
    return count, bool(unexplained)


def reverted(
    written: Patch, now: StateFile, places: AddressSet, outputs: Collection[str]
) -> tuple[Patch, list[Address]]:
    """What takes a write back at these places and outputs, and the instances that keep a later value."""
    pairs = {key: pair for key, pair in written.entries.items() if places.covers(patches.address_of(key))}
    before, after = (
        {key: Entry.parse(raw) for key, pair in pairs.items() if (raw := pair[side])} for side in (0, 1)
    )
    present = {key: entry for key, entry in now.within(places).items() if key in pairs}
    merged = three_way.merge(after, before, present, {})
    patch = Patch(patches.entry_changes(present, merged.entries))
    for name, (was, became) in written.outputs.items():
        if name in outputs and jsontext.same(now.outputs.get(name), became):
            patch.outputs[name] = became, was
    return patch, merged.undecided
