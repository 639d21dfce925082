"""The mirror: each state's ownership and published shares, kept in its storage as well as in the records.

A transaction that changes them records a revision, and the mirror takes it afterwards. Its head names one blob
for each part, and bears the stamp of the last revision. A stamp that the records do not know means that one
of the two has been taken back in time. The head is put conditionally, so no lock is needed.
"""

import hashlib
import logging
import secrets
import uuid
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from polystate_coordinator.records import Event, Project, Revision, State, now
from polystate_coordinator.services.base import parts
from polystate_coordinator.services.base.parts import Part
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Changed, Missing, Storage
from polystate_core.errors import BrokenState, Unavailable

log = logging.getLogger(__name__)

HEADS = "mirrors/"

_ATTEMPTS = 8
_MEND_WITHOUT = "Put it back from a backup. Or run this again with --keep-records."


class Stored(Struct):
    key: str
    digest: str


class Head(Struct):
    """A stored format: add fields with defaults, and change none."""

    stamp: str
    number: int  # rises with each put
    at: datetime
    instance: str
    lineage: str
    location: str | None
    adopting: bool
    parts: dict[str, Stored]
    # An adopted file can gain a lock, which records from before then would no longer take.
    lock_file: bool = False
    lock_table: str | None = None

    def has_more_locks(self, state: State) -> bool:
        gained = (self.lock_file and not state.lock_file) or bool(self.lock_table and not state.lock_table)
        return gained and self.location == state.location


class Found(NamedTuple):
    head: Head | None  # None if there is none, or it is damaged
    tag: str | None


def shelf(name: str) -> str:
    """Beside the history and not in it, since a state that is taken up again begins a new one."""
    return f"states/{name}/mirror/"


def find(storage: Storage, name: str) -> Found:
    try:
        data, tag = storage.get(f"{HEADS}{name}.json")
    except Missing:
        return Found(None, None)
    try:
        return Found(msgspec.json.decode(data, type=Head), tag)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Found(None, tag)


def names(stack: Stack) -> set[str]:
    """Of the states that have one."""
    keys = (key.removeprefix(HEADS) for key, _ in stack.storage.list(HEADS))
    return {key.removesuffix(".json") for key in keys if key.endswith(".json")}


def load(storage: Storage, head: Head, remedy: str = _MEND_WITHOUT) -> dict[str, Part]:
    found = {}
    for name, stored in head.parts.items():
        data = b""
        with suppress(Missing):
            data = storage.get(stored.key)[0]
        if _digest(data) != stored.digest:
            raise BrokenState(
                f"The mirror is not whole: {stored.key} is missing from the storage, or damaged.",
                f"Nothing was changed.\n{remedy}",
            )
        found[name] = msgspec.json.decode(data, type=Part)
    return found


def revise(db: Session, state_id: int, touched: Collection[str | int] | None) -> None:
    """With None, every part is compared again."""
    listed = None
    if touched is not None:
        ids = [each for each in touched if isinstance(each, int)]
        named = db.scalars(select(Project.name).where(Project.id.in_(ids))) if ids else ()
        listed = sorted({*named, *(each for each in touched if isinstance(each, str))})
    db.add(Revision(state_id=state_id, stamp=secrets.token_hex(12), parts=listed))


def revise_all(stack: Stack, state_id: int) -> None:
    with stack.database.write() as db:
        db.get_one(
            State, state_id, with_for_update={"key_share": True}
        )  # so that ids rise in the order of commits
        revise(db, state_id, None)


def accept(db: Session, state_id: int, head: Head) -> None:
    """From now on the records know this head, and the next update writes over all that differs."""
    db.execute(delete(Revision).filter_by(state_id=state_id))
    db.add(Revision(state_id=state_id, stamp=head.stamp, number=head.number))
    db.flush()
    revise(db, state_id, None)


def catch_up(stack: Stack, state_id: int, name: str) -> str:
    """Put what the mirror lacks. Returns "", or else which is the older: "records" or "storage"."""
    if _is_current(stack, state_id, find(stack.storage, name).head):
        return ""
    with stack.database.local_lock(f"the mirror of state {name}"):
        for _ in range(_ATTEMPTS):
            found = find(stack.storage, name)
            if _is_current(stack, state_id, found.head):
                return ""
            pending = _prepare(stack, state_id, found.head)
            if behind := _older(stack, pending, found.head):
                # Another process may have moved both on while we looked at each in turn.
                if find(stack.storage, name).tag == found.tag:
                    return behind
                continue
            try:
                _put(stack, pending, found)
            except Changed:
                continue
            except Unavailable as problem:
                # The records are not behind, so a storage that takes no write need not stop a plan.
                log.warning(
                    "The mirror of state %s will be brought up to date later. %s", name, problem.message
                )
            return ""
    raise Unavailable(f"The mirror of state {name} keeps changing.", "Try again.")


def _revisions(db: Session, state_id: int) -> Sequence[Revision]:
    return db.scalars(select(Revision).filter_by(state_id=state_id).order_by(Revision.id)).all()


def _is_current(stack: Stack, state_id: int, head: Head | None) -> bool:
    with stack.database.read() as db:
        known = _revisions(db, state_id)
    return bool(head and known and known[-1].stamp == head.stamp and known[-1].number)


class _Pending(NamedTuple):
    state: State
    last: Revision
    number: int  # of the newest mirror that the records know
    knows_head: bool
    encoded: dict[str, bytes]
    is_whole: bool  # `encoded` has every part


def _prepare(stack: Stack, state_id: int, head: Head | None) -> _Pending:
    with stack.database.read() as db:
        # Shared, so that no handover falls between the reading of two parts.
        state = db.get_one(State, state_id, with_for_update={"read": True})
        if known := _revisions(db, state_id):
            place = next((n for n, each in enumerate(known) if head and each.stamp == head.stamp), None)
            later = [] if place is None else [each.parts for each in known[place + 1 :]]
            is_whole = place is None or None in later
            wanted = (
                parts.names(db, state_id) if is_whole else {name for each in later for name in each or ()}
            )
            encoded = {
                name: msgspec.json.encode(part) for name, part in parts.read(db, state_id, wanted).items()
            }
            number = max(each.number or 0 for each in known)
            return _Pending(state, known[-1], number, place is not None, encoded, is_whole)
    revise_all(stack, state_id)
    return _prepare(stack, state_id, head)


def _older(stack: Stack, pending: _Pending, head: Head | None) -> str:
    state = pending.state
    if head is None and not has_history(stack, state):
        raise BrokenState(
            f"The storage holds nothing of state {state.name}, so it is not the one that these records belong to.",
            "Nothing was changed.\nAn admin checks POLYSTATE_STORAGE_URL, or puts the storage's files back.",
        )
    if head and head.has_more_locks(state):
        return "records"
    if head and not pending.knows_head and (head.lineage != state.lineage or _differs(head, pending.encoded)):
        is_older = head.number < pending.number if pending.number else _has_moved_on(stack, state, head)
        return "storage" if is_older else "records"
    return ""


def _has_moved_on(stack: Stack, state: State, head: Head) -> bool:
    """For records that never had a mirror, as after an upgrade was rolled back: whether they changed after it."""
    kinds = [f"claim.{each}" for each in ("taken", "transferred", "released", "forgotten")]
    later = select(Event.id).where(Event.state == state.name, Event.kind.in_(kinds), Event.at > head.at)
    with stack.database.read() as db:
        return db.scalar(later.limit(1)) is not None


def _put(stack: Stack, pending: _Pending, found: Found) -> None:
    state, last, head = pending.state, pending.last, found.head
    number, before = max(pending.number, head.number if head else 0), head.parts if head else {}
    if not head or head.stamp != last.stamp:
        number += 1
        if pending.is_whole and before:
            there = {key for key, _ in stack.storage.list(shelf(state.name))}
            before = {name: each for name, each in before.items() if each.key in there}
        stored = ({} if pending.is_whole else before) | dict(
            _put_parts(stack, state, pending.encoded, before)
        )
        new = Head(
            last.stamp, number, now(), state.instance, state.lineage, state.location, state.adopting, stored
        )
        new.lock_file, new.lock_table = state.lock_file, state.lock_table
        stack.storage.put_if(f"{HEADS}{state.name}.json", msgspec.json.encode(new), found.tag)
    with stack.database.write() as db:
        db.execute(delete(Revision).filter_by(state_id=state.id).where(Revision.id < last.id))
        db.execute(update(Revision).filter_by(id=last.id, stamp=last.stamp).values(number=number))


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
