"""Reading a state's contents at its newest recorded version, which the shared file may not hold yet."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from polystate_coordinator.cache import Cached
from polystate_coordinator.records import State, Version
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Missing
from polystate_core.errors import NotFound
from polystate_core.rules import moves
from polystate_core.rules.moves import Moves
from polystate_core.state import patches, statefile
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import StateFile


def current(stack: Stack, state_id: int, session: Session | None = None) -> Cached:
    """A process that is behind catches up by the patches that it lacks, not by reading the file again."""
    with (
        stack.database.local_lock(f"load {state_id}"),
        nullcontext(session) if session else stack.database.read() as db,
    ):
        cached = stack.cache.get(state_id)
        chain = _chain(db, state_id, cached.file.serial) if cached else []
        if cached and chain and chain[0][1] == cached.key and not any(expired for *_, expired in chain[1:]):
            file = cached.file
        else:
            del cached  # free the old copy before loading the new one
            stack.cache.drop(state_id)
            file = _load(stack, db.get_one(State, state_id))
            chain = _chain(db, state_id, file.serial)
        for number, key, _ in chain[1:]:
            file = patches.apply(file, read_patch(stack, key), number)
        newest = Cached(file, chain[-1][1])
        stack.cache.put(state_id, newest)
        return newest


def _chain(db: Session, state_id: int, start: int) -> list[tuple[int, str, bool]]:
    query = select(Version.number, Version.key, Version.expired).order_by(Version.number)
    rows = db.execute(query.where(Version.state_id == state_id, Version.number >= start))
    return [(number, key, expired) for number, key, expired in rows]


def _load(stack: Stack, state: State) -> StateFile:
    shared = stack.shared_file(state)
    with suppress(Missing):
        if shared.tag() == state.etag:
            data, etag = shared.get()
            if etag == state.etag:
                return replace(statefile.parse(data), serial=state.flushed)
    return replace(statefile.parse(stack.storage.get(state.snapshot_key)[0]), serial=state.snapshot_version)


def read_patch(stack: Stack, key: str) -> Patch:
    return msgspec.msgpack.decode(stack.storage.get(key)[0], type=Patch)


def since(db: Session, state_id: int, number: int) -> list[Version]:
    query = select(Version).where(Version.state_id == state_id, Version.number > number)
    return list(db.scalars(query.order_by(Version.number)))


def moves_since(db: Session, state_id: int, number: int) -> list[Moves]:
    query = select(Version.moved).where(Version.state_id == state_id, Version.number > number)
    return [moves.read(moved) for moved in db.scalars(query.order_by(Version.number)) if moved]


def patches_of(stack: Stack, versions: Iterable[Version]) -> Iterable[tuple[Version, Patch]]:
    for version in versions:
        if version.expired:
            raise NotFound(
                f"What version {version.number} replaced has expired, so the state cannot be taken back past it.",
                "POLYSTATE_RETENTION_SECONDS sets how long it is kept.",
            )
        yield version, read_patch(stack, version.key)
