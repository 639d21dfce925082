"""Telling what an outside writer changed from what the shared file has merely not been given yet."""

from collections.abc import Iterable
from typing import NamedTuple

from polystate_core import jsontext
from polystate_core.state import patches
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import SERIAL_STEP, StateFile


class Unwritten(NamedTuple):
    """A recorded version that the file has not been given."""

    patch: Patch
    is_outside: bool  # it came from the file, so the file has it all the same


def versions_reached(found_serial: int, known_serial: int, pending: int) -> int:
    """How many of the `pending` versions a put that was never recorded brought into the file."""
    return min(max(0, (found_serial - known_serial) // SERIAL_STEP), pending)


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
