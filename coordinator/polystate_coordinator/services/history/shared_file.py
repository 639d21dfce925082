"""Keeping the shared file in step with the records: noticing outside writes, and putting recorded versions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from polystate_coordinator.records import State
from polystate_coordinator.services.base import ledger, unput
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, changing
from polystate_coordinator.services.history import adoption, mismatch, outside
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Changed, Missing
from polystate_core.errors import (
    BrokenState,
    Invalid,
    Locked,
    PolystateError,
    TooLarge,
    Unavailable,
    WrongMoment,
)
from polystate_core.state import statefile
from polystate_core.state.loading import faults, files
from polystate_core.state.statefile import StateFile

log = logging.getLogger(__name__)


def sync(stack: Stack, state_id: int, *, whole: bool = False) -> None:
    """Before any use: the file is there, and outside writes are known. With `whole`, it also holds every version."""
    state = mismatch.look(stack, _row(stack, state_id))
    is_awaited = whole or state.waits_for_put
    if (is_awaited and state.flushed != state.version) or _is_changed(stack, state):
        # While plain Terraform has the native lock, the put waits and the run is served from the records.
        with suppress(Locked):
            (flush if is_awaited else _take_in)(stack, state_id)
    if not ((cached := stack.cache.get(state_id)) and cached.file.serial == state.version):
        ledger.current(stack, state_id)  # now, and not under the state's mutex


def _is_changed(stack: Stack, state: State) -> bool:
    return stack.shared_file(state).tag() != state.etag or _has_lost_writes(stack, state)


def _take_in(stack: Stack, state_id: int) -> None:
    """The change is most often a put of our own that is about to be recorded. Then no other is waited for."""

    def one_pass() -> None:
        if _is_changed(stack, _row(stack, state_id)):
            with _file_mutex(stack, state_id):
                if _is_changed(stack, _row(stack, state_id)):
                    _catch_up(stack, state_id)

    stack.shared_pass("change", state_id).run(one_pass)


def look(stack: Stack, state_id: int) -> None:
    """Before a listing that an outside write would change. It is still given if the file cannot be had."""
    with suppress(BrokenState, Unavailable):
        sync(stack, state_id)


def flush(stack: Stack, state_id: int) -> None:
    """Return once the file holds every version recorded before the call. Waiting callers share one put."""

    def one_pass() -> None:
        with _file_mutex(stack, state_id):
            _catch_up(stack, state_id)

    stack.shared_pass("file", state_id).run(one_pass)


def precede_write(stack: Stack, state_id: int) -> None:
    """A write must not take the version of one that only the storage remembers, as after a restore."""
    try:
        _take_in(stack, state_id)
    except (Locked, BrokenState, Unavailable):  # the write is safer recorded, unless there is such a one
        if _has_lost_writes(stack, _row(stack, state_id)):
            raise


def follow_write(stack: Stack, state: State) -> None:
    """The answer need not wait for the file once the storage lists the write as unput."""
    if not state.waits_for_put:
        with suppress(Unavailable):
            if state.flushed != state.version:
                stack.shared_pass("unput", state.id).run(partial(unput.write, stack, state.id))
                stack.puts.ask(state.id, partial(_flush_later, stack, state))
            return
    # The write is recorded, so it is safe even where the file has to wait.
    with suppress(Locked, BrokenState):
        flush(stack, state.id)


def _flush_later(stack: Stack, state: State) -> bool:
    try:
        flush(stack, state.id)
    except Exception as problem:  # the job that marks lapsed leases tries again
        is_known = isinstance(problem, PolystateError)
        reason = problem.message if isinstance(problem, PolystateError) else type(problem).__name__
        log.warning(
            "The shared file of state %s will be put later. %s", state.name, reason, exc_info=not is_known
        )
        return False
    return True


def _lists(stack: Stack, state: State) -> dict[int, str]:
    return {} if state.location else unput.lists(stack.storage, state.name, state.lineage)


def _has_lost_writes(stack: Stack, state: State) -> bool:
    lists = _lists(stack, state)
    return unput.is_beyond_records(lists, state) and unput.is_beyond_records(lists, _row(stack, state.id))


def _put_lost_writes(stack: Stack, state: State, lists: dict[int, str]) -> None:
    """Those that were answered after the database's backup, and that the file had not been given yet."""
    lacking = unput.newest(stack.storage, lists)
    found, etag = _read(stack, state)
    rolled, notes = unput.roll_forward(stack.storage, found, lacking)
    if rolled is not found:
        stack.shared_file(state).put_if(rolled.pieces(), etag)
    for note in notes:
        log.warning(note)
        with changing(stack, state.id, SYSTEM, contents=False) as txn:
            txn.audit("state.mismatched", note)


@contextmanager
def editing(stack: Stack, state_id: int, actor: str, *, dry_run: bool = False) -> Iterator[Txn]:
    """A transaction during which nobody else can write the file, and after which the file holds its changes."""
    if dry_run:
        sync(stack, state_id)
        with changing(stack, state_id, actor, dry_run=True) as txn:
            yield txn
        return
    mismatch.look(stack, _row(stack, state_id))
    with _file_mutex(stack, state_id):
        adoption.take_lock(stack, _row(stack, state_id))
        _catch_up(stack, state_id)
        with changing(stack, state_id, actor) as txn:
            yield txn
        _catch_up(stack, state_id)


def pull(stack: Stack, state_id: int, actor: str) -> bytes:
    sync(stack, state_id, whole=True)
    with changing(stack, state_id, actor, contents=False) as txn:
        txn.audit("state.pulled")
    return stack.shared_file(txn.state).get()[0]


def rebuild(stack: Stack, state_id: int, actor: str) -> list[str]:
    """Write a missing or damaged file again from the history."""
    with _file_mutex(stack, state_id):
        state = _row(stack, state_id)
        adoption.take_lock(stack, state)
        with suppress(BrokenState):
            _read(stack, state)
            raise WrongMoment(f"The shared file of {state.name} is in order, so there is nothing to rebuild.")
        notes, etag = [], None
        with suppress(Missing):
            damaged, etag = stack.shared_file(state).get()
            unquoted = etag.strip('"')
            aside = f"states/{state.name}/replaced/{state.version}-{len(damaged)}-{unquoted}.tfstate"
            stack.storage.put(aside, damaged)
            notes.append(f"The file that was there is kept in the coordinator's storage as {aside}.")
        trim(stack, _put(stack, state, etag))
        with changing(stack, state_id, actor) as txn:
            notes.append(f"The shared file was written again at version {txn.state.flushed}.")
            txn.audit("state.rebuilt", " ".join(notes))
        return notes


def trim(stack: Stack, state: State) -> bool:
    """Deletes the lists that the file has outgrown, and says whether the records know all the others."""
    lists = _lists(stack, state)
    unput.trim(stack.storage, lists, state)
    return not unput.is_beyond_records(lists, _row(stack, state.id))


def release_forgotten_lock(stack: Stack, state_id: int) -> None:
    """Restored records do not know that the native lock was taken after their backup."""
    if _row(stack, state_id).location:
        with _file_mutex(stack, state_id):
            state = _row(stack, state_id)
            if not state.lock_held and (lock := stack.native_lock(state)):
                lock.release()


@contextmanager
def at_rest(stack: Stack, state_id: int) -> Iterator[State]:
    """The state's row, while no writer can start and the native lock stays as it is."""
    with _file_mutex(stack, state_id):
        yield _row(stack, state_id)


@contextmanager
def _file_mutex(stack: Stack, state_id: int) -> Iterator[None]:
    """Keeps our other processes from the file. Plain Terraform is kept out by the native lock."""
    with stack.database.mutex(f"file-{state_id}"):
        try:
            yield
        finally:
            adoption.release_lock_if_idle(stack, _row(stack, state_id))


def _row(stack: Stack, state_id: int) -> State:
    with stack.database.read() as db:
        return db.get_one(State, state_id)


def _catch_up(stack: Stack, state_id: int) -> None:
    lists = _lists(stack, _row(stack, state_id))
    if lists and unput.is_beyond_records(lists, state := _row(stack, state_id)):
        _put_lost_writes(stack, state, lists)
    for retries_left in (2, 1, 0):
        state = _row(stack, state_id)
        if stack.shared_file(state).tag() != state.etag:
            state = _absorb(stack, state)
        if state.flushed == state.version:
            break
        adoption.take_lock(stack, state)
        try:
            state = _put(stack, state, state.etag)
            break
        except Changed:
            if not retries_left:
                raise
    with suppress(Unavailable):  # the file's serial tells that a list is spent, and the next pass deletes it
        unput.trim(stack.storage, lists, state)


def _absorb(stack: Stack, state: State) -> State:
    ledger.current(stack, state.id)
    found, etag = _read(stack, state)
    fetched = outside.fetch(stack, state, found)
    with changing(stack, state.id, outside.ACTOR) as txn:
        txn.fetched = fetched
        if txn.state.etag == state.etag and (absorbed := outside.absorb(txn, found, etag)):
            outside.report(txn, absorbed)
    return txn.state


def _read(stack: Stack, state: State) -> tuple[StateFile, str]:
    # A missing file is an error, not an empty state: Terraform would plan to create everything again.
    shared = stack.shared_file(state)
    try:
        data, etag = shared.get()
        found = statefile.parse(data)
        if found.lineage != state.lineage:
            problem = "has another lineage, so it is a different state"
        elif new := files.in_encoding(data) + files.added(ledger.current(stack, state.id).file, found):
            problem = f"would not load, because {faults.summary(new)}"
        else:
            return found, etag
    except Missing:
        problem = "is missing"
    except (Invalid, TooLarge) as unreadable:
        problem = f"cannot be read ({unreadable.message.rstrip('.')})"
    raise BrokenState(
        f"The shared file of state {state.name} {problem}.",
        "No run can start. An admin puts the right file back, or writes it again from the history with:\n"
        f"  polystate admin state rebuild {state.name}",
    )


def _put(stack: Stack, state: State, expected: str | None) -> State:
    file = ledger.current(stack, state.id).file
    serial = max(state.file_serial + 1, state.serial_at(file.serial))
    data = replace(file, serial=serial).pieces()
    # An adopted file is put through its native lock, which every caller has taken.
    etag = (stack.native_lock(state) or stack.shared_file(state)).put_if(data, expected)
    with changing(stack, state.id, SYSTEM, contents=False) as txn:
        # A dropped database connection frees the mutex, so another process may have recorded a newer put.
        if txn.state.etag == state.etag:
            txn.state.etag, txn.state.file_serial = etag, serial
            txn.state.flushed = max(txn.state.flushed, file.serial)
    return txn.state
