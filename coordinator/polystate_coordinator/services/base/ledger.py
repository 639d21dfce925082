"""Reading a state's contents at its newest recorded version, which the shared file may not hold yet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import msgspec
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from polystate_coordinator.cache import Cached
from polystate_coordinator.records import State, UnstoredPatch, Version
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Missing
from polystate_core.errors import NotFound
from polystate_core.rules import moves
from polystate_core.rules.moves import Moves
from polystate_core.state import patches, statefile
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import StateFile

_MOST_AT_ONCE = 200


def current(stack: Stack, state_id: int, session: Session | None = None) -> Cached:
    """A process that is behind catches up by the patches that it lacks, not by reading the file again."""

    def looking() -> AbstractContextManager[Session]:
        """Briefly, so that a storage that hangs uses up no connections."""
        return nullcontext(session) if session else stack.database.read()

    def chain_from(start: int) -> list[tuple[int, str, bool]]:
        with looking() as db:
            return _chain(db, state_id, start)

    cached = stack.cache.get(state_id)
    if cached and [key for _, key, _ in chain_from(cached.file.serial)] == [cached.key]:
        return cached
    with stack.database.local_lock(f"the contents of state {state_id}"):
        cached = stack.cache.get(state_id)
        chain = chain_from(cached.file.serial) if cached else []
        if cached and chain and chain[0][1] == cached.key and not any(expired for *_, expired in chain[1:]):
            file = cached.file
        else:
            del cached  # free the old copy before loading the new one
            stack.cache.drop(state_id)
            with looking() as db:
                state = db.get_one(State, state_id)
            file = _load(stack, state)
            chain = chain_from(file.serial)
        for number, key, _ in chain[1:]:
            with looking() as db:
                data = _unstored(db, key)
            file = patches.apply(file, _decoded(data or _history(stack, key)), number)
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
    return replace(statefile.parse(_history(stack, state.snapshot_key)), serial=state.snapshot_version)


def _history(stack: Stack, key: str) -> bytes:
    try:
        return stack.storage.get(key)[0]
    except Missing as problem:
        raise Missing(
            f"{problem.message} The records name it, so the storage has lost it, or is older than they are.",
            "An admin puts it back, or restores the database from a dump that is no newer than the storage. With no "
            "such dump, start on an empty database, and run `polystate admin state create NAME` for each state.",
        ) from None


def _unstored(db: Session, key: str) -> bytes | None:
    """Asked before the storage, since a row goes only once the storage has its patch."""
    return db.scalar(select(UnstoredPatch.data).filter_by(key=key))


def _decoded(data: bytes) -> Patch:
    return msgspec.msgpack.decode(data, type=Patch)


def store(stack: Stack, found: Sequence[UnstoredPatch]) -> None:
    for patch in found:
        stack.storage.put(patch.key, patch.data)
    if found:
        with stack.database.write() as db:
            db.execute(delete(UnstoredPatch).where(UnstoredPatch.key.in_([each.key for each in found])))


def store_patches(stack: Stack, state_id: int) -> None:
    """Those that their own transactions could not."""
    with stack.database.read() as db:
        found = db.scalars(select(UnstoredPatch).filter_by(state_id=state_id).limit(_MOST_AT_ONCE)).all()
    store(stack, found)


def fetch(stack: Stack, versions: Iterable[Version]) -> dict[str, bytes]:
    """For `Txn.fetched`: those that a transaction will need, so that it need not wait for the storage."""
    fetched = {}
    for version in versions:
        if not version.expired and version.number > 1:
            with suppress(Missing):  # it is still in the database, or else the transaction will say so
                fetched[version.key] = stack.storage.get(version.key)[0]
    return fetched


def since(db: Session, state_id: int, number: int) -> list[Version]:
    query = select(Version).where(Version.state_id == state_id, Version.number > number)
    return list(db.scalars(query.order_by(Version.number)))


def moves_since(db: Session, state_id: int, number: int) -> list[Moves]:
    query = select(Version.moved).where(Version.state_id == state_id, Version.number > number)
    return [moves.read(moved) for moved in db.scalars(query.order_by(Version.number)) if moved]


def patches_of(
    stack: Stack, db: Session, versions: Iterable[Version], fetched: Mapping[str, bytes]
) -> Iterator[tuple[Version, Patch]]:
    for version in versions:
        if version.expired:
            raise NotFound(
                f"What version {version.number} replaced has expired, so the state cannot be taken back past it.",
                "POLYSTATE_RETENTION_SECONDS sets how long it is kept.",
            )
        key = version.key
        yield version, _decoded(fetched.get(key) or _unstored(db, key) or stack.storage.get(key)[0])
