"""Creating and listing states."""

import secrets
import uuid
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import select

from polystate_coordinator.cache import Cached
from polystate_coordinator.records import Sighting, State, Version
from polystate_coordinator.services.base import audit, jobs, mirror, pulse
from polystate_coordinator.services.base.mirror import Head
from polystate_coordinator.services.base.transactions import changing
from polystate_coordinator.services.history import shared_file
from polystate_coordinator.services.ownership import gate
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import Missing, backends, failures, urls
from polystate_core import jsontext
from polystate_core.errors import Invalid, Locked, NotFound, TooLarge, WrongMoment
from polystate_core.listings import NewState, StateChange, StateRow
from polystate_core.state import statefile
from polystate_core.state.loading import faults, files
from polystate_core.state.statefile import StateFile


def find(stack: Stack, name: str) -> int:
    with stack.database.read() as db:
        state_id = db.scalar(select(State.id).where(State.name == name))
    if state_id is None:
        raise NotFound(
            f"There is no state named {name}.",
            f"Check the name, or have an admin run: polystate admin state create {name}",
        )
    return state_id


def listing(stack: Stack) -> list[StateRow]:
    with stack.database.read() as db:
        return [_row(state) for state in db.scalars(select(State).order_by(State.name))]


def _row(state: State) -> StateRow:
    return StateRow(
        state.name,
        state.version,
        state.lineage,
        state.location,
        state.adopting,
        state.created_at,
        state.behind,
        state.lock_file,
        state.lock_table,
        state.waits_for_put,
    )


def create(stack: Stack, actor: str, asked: NewState, source: bytes | None, head: Head | None) -> StateRow:
    """An empty state, a copy of `source`, or the file at `asked.at`. An existing file is never overwritten."""
    backends.check_flags(asked)
    if asked.at and not (head and head.location == asked.at):
        urls.refuse_query(asked.at)
    state = State(name=asked.name, instance=secrets.token_hex(8), location=asked.at, encryption={})
    with stack.database.mutex("new-state"):
        _require_new(stack, asked)
        require_one_storage(stack)
        if head and head.location and head.location != asked.at:
            raise WrongMoment(
                f"The storage remembers state {asked.name} as the file at {head.location}.",
                f"Nothing was changed.\nTo take it up again, give --at {head.location} and its lock flags. "
                f"For another state, choose another name, or delete {mirror.HEADS}{asked.name}.json there.",
            )
        if asked.at:
            _inspect_adopted(stack, state, asked.at, asked, head)
        data, state.etag, found = _find_or_put(stack, state, source)
        state.lineage, state.file_serial = found.lineage, found.serial
        state.adopting = bool(asked.at or found.groups or found.outputs)
        state.version = state.flushed = state.snapshot_version = 1
        state.snapshot_key = f"{state.blobs}snapshots/{uuid.uuid4().hex}.tfstate"
        stack.storage.put(state.snapshot_key, data)
        with stack.database.write() as db:
            db.add(state)
            db.flush()
            roots = sorted(found.groups)
            first = Version(state_id=state.id, number=1, key=state.snapshot_key, kind="create", actor=actor)
            first.roots = first.added = roots
            db.add(first)
            audit.record(db, "state.created", actor, asked.at or "", state=state.name)
    stack.cache.put(state.id, Cached(replace(found, serial=1), state.snapshot_key))
    return _row(state)


def add_lock(stack: Stack, actor: str, asked: NewState) -> StateRow | None:
    """None unless `asked` repeats an adopted state with one lock more. No lock is ever taken away."""
    with stack.database.read() as db:
        state = db.scalar(select(State).where(State.name == asked.name, State.location == asked.at))
    if not (state and asked.lock == "both" and asked.dynamodb_table and (asked.at or "").startswith("s3://")):
        return None
    with shared_file.at_rest(stack, state.id) as state:
        if state.lock_table and (state.lock_file or state.lock_table != asked.dynamodb_table):
            return None
        if state.lock_held:
            raise Locked(
                f"State {state.name} is being written.", "Nothing was changed. Try again when it is idle."
            )
        state.backend_options = both = {"lock_file": True, "lock_table": asked.dynamodb_table}
        if lock := stack.native_lock(state):
            lock.check(adopting=True)
        with changing(stack, state.id, actor, contents=False) as txn:
            txn.state.backend_options = both
            txn.audit("state.lock-added", f"a lock file and DynamoDB table {asked.dynamodb_table}")
            return _row(txn.state)


def require_one_storage(stack: Stack) -> None:
    if other := pulse.elsewhere(stack):
        raise Invalid(
            f"This process and {other.label} use the same database, but different storage.",
            "Give every process the same POLYSTATE_STORAGE_URL, or else the same folder. "
            "To move to another storage, stop them all first.",
        )


def _require_new(stack: Stack, asked: NewState) -> None:
    for other in listing(stack):
        if other.name.lower() == asked.name.lower():
            raise WrongMoment(f"State {other.name} exists already.", "Nothing was changed.")
        if asked.at and other.location == asked.at:
            raise WrongMoment(f"{asked.at} is state {other.name} already.", "Nothing was changed.")


def _inspect_adopted(stack: Stack, state: State, url: str, asked: NewState, head: Head | None) -> None:
    size, state.backend_options = stack.backends.for_url(url).inspect(url, asked)
    if size > stack.settings.max_upload_mb * 2**20:
        raise TooLarge(f"{url} is larger than POLYSTATE_MAX_UPLOAD_MB allows.")
    if head and head.location and (lost := stack.native_lock(state, head.instance)):
        lost.release()  # a run of the lost database may have held it
    if lock := stack.native_lock(state):
        lock.check(adopting=True)


def _find_or_put(stack: Stack, state: State, source: bytes | None) -> tuple[bytes, str, StateFile]:
    shared = stack.shared_file(state)
    depth = stack.settings.max_json_depth
    with suppress(Missing):
        data, etag = shared.get()
        found = statefile.parse(data, max_depth=depth)
        if source is not None and source != data:
            raise WrongMoment(
                f"The storage already holds a different file for state {state.name}.",
                f"Nothing was changed.\nTo use that file, run: polystate admin state create {state.name}",
            )
        faults.refuse(files.in_encoding(data) + files.in_state(found), "The file in the storage")
        return data, etag, found
    if state.location:
        raise failures.no_state(
            state.location, "It went while it was being adopted. Put it back, and try again."
        )
    found = StateFile("", 1) if source is None else statefile.parse(source, max_depth=depth)
    faults.refuse(files.in_state(found), "The file")
    # Terraform needs a lineage, and reads no byte order mark.
    if source is None or not found.lineage or jsontext.as_utf8(source) is not source:
        found = replace(found, lineage=found.lineage or str(uuid.uuid4()))
        source = found.render()
        found = statefile.parse(source)  # with the header that rendering gave it
    return source, shared.put_if(source, None), found


def change(stack: Stack, state_id: int, actor: str, asked: StateChange) -> StateRow:
    with changing(stack, state_id, actor, contents=False) as txn:
        if txn.state.location and not asked.waits_for_put:
            raise Invalid(
                f"Plain Terraform reads the file of state {txn.state.name}, so its writes always wait for the put.",
                "Nothing was changed.",
            )
        if txn.state.waits_for_put != asked.waits_for_put:
            txn.state.puts_first = asked.waits_for_put
            txn.audit(
                "state.set", f"A write {'waits' if asked.waits_for_put else 'does not wait'} for the put."
            )
    shared_file.sync(stack, state_id)
    return _row(txn.state)


def finish_adoption(stack: Stack, state_id: int, actor: str) -> StateRow:
    with changing(stack, state_id, actor, contents=False) as txn:
        if txn.state.adopting:
            gate.require_open(txn)
            txn.state.adopting = False
            # Grace periods start now, and what is still unowned becomes a conflict.
            for sighting in txn.rows(Sighting):
                txn.db.delete(sighting)
            txn.audit("state.adopted")
            jobs.enqueue(txn, "sweep")
        return _row(txn.state)
