"""The mirror: each state's ownership and published shares, kept in its storage as well as in the records.

A transaction that changes them records a revision, and the mirror takes it afterwards. Its head names one blob
for each part, and bears the stamp of the last revision. A stamp that the records do not know means that one
of the two has been taken back in time. The head is put conditionally, so no lock is needed.
"""

import hashlib
import secrets
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from polystate_coordinator.records import Project, Revision, State
from polystate_coordinator.services.base import parts
from polystate_coordinator.services.base.parts import Part
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Changed, Missing
from polystate_core.errors import BrokenState, Unavailable

HEADS = "mirrors/"

_ATTEMPTS = 8


class Stored(Struct):
    key: str
    digest: str


class Head(Struct):
    """A stored format: add fields with defaults, and change none."""

    stamp: str
    number: int  # rises with each put
    lineage: str
    location: str | None
    adopting: bool
    parts: dict[str, Stored]


class Found(NamedTuple):
    head: Head | None  # None if there is none, or it is damaged
    tag: str | None


def shelf(name: str) -> str:
    """Beside the history and not in it, since a state that is taken up again begins a new one."""
    return f"states/{name}/mirror/"


def find(stack: Stack, name: str) -> Found:
    try:
        data, tag = stack.storage.get(f"{HEADS}{name}.json")
    except Missing:
        return Found(None, None)
    try:
        return Found(msgspec.json.decode(data, type=Head), tag)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Found(None, tag)


def load(stack: Stack, head: Head) -> dict[str, Part]:
    found = {}
    for name, stored in head.parts.items():
        data = b""
        with suppress(Missing):
            data = stack.storage.get(stored.key)[0]
        if _digest(data) != stored.digest:
            raise BrokenState(
                f"The mirror is not whole: {stored.key} is missing from the storage, or damaged.",
                "Nothing was changed.\nPut it back from a backup. Or run this again with --keep-records.",
            )
        found[name] = msgspec.json.decode(data, type=Part)
    return found


def revise(db: Session, state_id: int, touched: Collection[str | int] | None) -> None:
    """With None, every part is compared again."""
    names = None
    if touched is not None:
        ids = [each for each in touched if isinstance(each, int)]
        named = db.scalars(select(Project.name).where(Project.id.in_(ids))) if ids else ()
        names = sorted({*named, *(each for each in touched if isinstance(each, str))})
    db.add(Revision(state_id=state_id, stamp=secrets.token_hex(12), parts=names))


def accept(db: Session, state_id: int, head: Head) -> None:
    """From now on the records know this head, and the next update writes over all that differs."""
    db.execute(delete(Revision).filter_by(state_id=state_id))
    db.add(Revision(state_id=state_id, stamp=head.stamp, number=head.number))
    db.flush()
    revise(db, state_id, None)


def catch_up(stack: Stack, state_id: int, name: str) -> str:
    """Put what the mirror lacks. Returns "", or else which is the older: "records" or "storage"."""
    found = find(stack, name)
    for _ in range(_ATTEMPTS):
        with suppress(Changed):
            behind = _try(stack, state_id, found)
            if not behind:
                return ""
            # Another process may have moved both on while we looked at each in turn.
            if find(stack, name).tag == found.tag:
                return behind
        found = find(stack, name)
    raise Unavailable(f"The mirror of state {name} keeps changing.", "Try again.")


def _try(stack: Stack, state_id: int, found: Found) -> str:
    head, revisions = found.head, select(Revision).filter_by(state_id=state_id).order_by(Revision.id)
    with stack.database.read() as db:
        known = db.scalars(revisions).all()
        if head and known and known[-1].stamp == head.stamp and known[-1].number:
            return ""
        # Shared, so that no handover falls between the reading of two parts.
        state = db.get_one(State, state_id, with_for_update={"read": True})
        known = db.scalars(revisions).all()
        stamps = [each.stamp for each in known]
        is_known = head is not None and head.stamp in stamps
        pending = known[stamps.index(head.stamp) + 1 :] if head and is_known else known
        if is_known and all(each.parts is not None for each in pending):
            wanted, stored = (
                {name for each in pending for name in each.parts or ()},
                head.parts if head else {},
            )
        else:
            wanted, stored = parts.names(db, state_id), {}
        encoded = {name: msgspec.json.encode(parts.read(db, state_id, name)) for name in wanted}
    number = max([0, *(each.number or 0 for each in known)])
    if head and not is_known and (head.lineage != state.lineage or _differs(head, encoded)):
        return "storage" if head.number < number else "records"
    if head is None and not has_history(stack, state):
        raise BrokenState(
            f"The storage holds nothing of state {state.name}, so it is not the one that these records belong to.",
            "Nothing was changed.\nAn admin checks POLYSTATE_STORAGE_URL, or puts the storage's files back.",
        )
    if not known:
        with stack.database.write() as db:
            db.get_one(State, state_id, with_for_update={"key_share": True})
            revise(db, state_id, None)
        return _try(stack, state_id, found)
    last, number = known[-1], max(number, head.number if head else 0)
    if not head or head.stamp != last.stamp:
        number += 1
        stored = stored | dict(_put_parts(stack, state, encoded, head.parts if head else {}))
        new = Head(last.stamp, number, state.lineage, state.location, state.adopting, stored)
        stack.storage.put_if(f"{HEADS}{state.name}.json", msgspec.json.encode(new), found.tag)
    with stack.database.write() as db:
        db.execute(delete(Revision).filter_by(state_id=state_id).where(Revision.id < last.id))
        db.execute(update(Revision).filter_by(id=last.id, stamp=last.stamp).values(number=number))
    return ""


def _differs(head: Head, encoded: dict[str, bytes]) -> bool:
    empty = _digest(b"{}")
    theirs = {name: stored.digest for name, stored in head.parts.items()}
    ours = {name: _digest(data) for name, data in encoded.items()}
    return any(ours.get(name, empty) != theirs.get(name, empty) for name in {*ours, *theirs})


def _put_parts(
    stack: Stack, state: State, encoded: dict[str, bytes], before: dict[str, Stored]
) -> Iterable[tuple[str, Stored]]:
    for name, data in encoded.items():
        stored = before.get(name)
        if not stored or stored.digest != _digest(data):
            stored = Stored(f"{shelf(state.name)}{uuid.uuid4().hex}.json", _digest(data))
            stack.storage.put(stored.key, data)
        yield name, stored


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def has_history(stack: Stack, state: State) -> bool:
    return stack.storage.tag(state.snapshot_key) is not None or any(stack.storage.list(state.blobs))
