"""Lists, in the storage, of the versions that the shared file has not been given yet.

One is put before a write is answered, and is deleted once the file holds all that it names. So the storage alone
has every answered write, and a file that lacks nothing has no list.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import select

from polystate_coordinator.records import State, UnstoredPatch, Version
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Missing, Storage
from polystate_core.errors import BrokenState
from polystate_core.state import patches
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import SERIAL_STEP, StateFile


class Unput(Struct):
    """A stored format: add fields with defaults, and change none."""

    serial: int  # the file's, once it holds this version
    key: str  # of the patch
    patch: bytes | None  # unless the storage has it at that key


class Lacking(NamedTuple):
    key: str  # of the list
    versions: list[Unput]


def write(stack: Stack, state_id: int) -> None:
    """It names all such versions, so a write never depends on the list of another."""
    with stack.database.read() as db:
        state = db.get_one(State, state_id)
        rows = db.execute(
            select(Version.number, Version.key, UnstoredPatch.data)
            .outerjoin(UnstoredPatch, UnstoredPatch.key == Version.key)
            .where(Version.state_id == state_id, Version.number.between(state.flushed + 1, state.version))
            .order_by(Version.number)
        )
        versions = [Unput(state.serial_at(number), key, data) for number, key, data in rows]
    if versions:
        key = f"{_folder(state.name, state.lineage)}{versions[-1].serial}"
        stack.storage.put(key, msgspec.msgpack.encode(versions))


def lists(storage: Storage, name: str, lineage: str) -> dict[int, str]:
    """Their keys, by the serial of the last version. Ask before reading the file or the records."""
    named = ((key.rpartition("/")[2], key) for key, _ in storage.list(_folder(name, lineage)))
    return {int(serial): key for serial, key in named if serial.isdecimal()}


def is_beyond_records(found: Mapping[int, str], state: State) -> bool:
    """As after the database was restored, or failed over to a copy that lagged."""
    return max(found, default=0) > state.serial_at(state.version)


def trim(storage: Storage, found: Mapping[int, str], state: State) -> None:
    for serial, key in found.items():
        if serial <= state.file_serial:
            storage.delete(key)


def newest(storage: Storage, found: Mapping[int, str]) -> Lacking:
    if found:
        key = found[max(found)]
        try:
            with suppress(Missing):  # the file has been put meanwhile
                return Lacking(key, msgspec.msgpack.decode(storage.get(key)[0], type=list[Unput]))
        except msgspec.DecodeError:
            raise _broken(key, key) from None
    return Lacking("", [])


def roll_forward(storage: Storage, file: StateFile, lacking: Lacking) -> tuple[StateFile, list[str]]:
    """An outside writer wins here too, except in an older copy. The notes name each entry that had two values."""
    notes, versions = [], [each for each in lacking.versions if each.serial > file.serial]
    # A file that also lacks earlier versions differs by its age, and not by an outside writer's doing.
    is_older = bool(versions) and versions[0].serial - file.serial > SERIAL_STEP
    for version in versions:
        try:
            patch = msgspec.msgpack.decode(version.patch or storage.get(version.key)[0], type=Patch)
        except (Missing, msgspec.DecodeError):
            raise _broken(lacking.key, version.key) from None
        fitting, misfits = patches.fitting(file, patch)
        file = patches.apply(file, patch if is_older else fitting, version.serial)
        if misfits and is_older:
            notes.append(
                f"The shared file was an older copy, and was given a later write to {', '.join(misfits)}. "
                "Plan, and import what is missing."
            )
        elif misfits:
            notes.append(
                f"An outside writer changed {', '.join(misfits)} before the file was given a write to the same. "
                f"The file's value stays. That write's is in the storage, in {version.key}."
            )
    return file, notes


def _folder(name: str, lineage: str) -> str:
    """Beside the history and not in it, since a state that is taken up again begins a new one."""
    return f"states/{name}/unput/{hashlib.sha256(lineage.encode()).hexdigest()[:16]}/"


def _broken(listed: str, key: str) -> BrokenState:
    return BrokenState(
        f"The shared file lacks answered writes, and {key} is missing from the storage, or damaged.",
        f"Nothing was changed.\nPut it back from a backup. Or, to go on without it, delete {listed} there.",
    )
