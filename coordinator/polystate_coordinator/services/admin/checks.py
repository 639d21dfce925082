"""Trying what the service depends on: at each start, and when an admin asks."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError

from polystate_coordinator.records import Schedule, State, now
from polystate_coordinator.services.access import revocations
from polystate_coordinator.services.admin import mending
from polystate_coordinator.services.base import mirror, pulse
from polystate_coordinator.services.base.transactions import reading
from polystate_coordinator.services.history import mismatch, shared_file, states
from polystate_coordinator.services.ownership import gate
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage import lock_info
from polystate_coordinator.storage.backends import check_conditional_puts
from polystate_core.errors import BrokenState, Invalid, Locked, PolystateError, Unavailable
from polystate_core.listings import CheckRow

log = logging.getLogger(__name__)

_MOST_SKEW_SECONDS = 30
_LONGEST_HOLD = timedelta(hours=1)
_AT_ONCE = 4


def before_start(stack: Stack) -> None:
    """Refuses what would send data to the wrong place, and warns of the rest."""
    known = _states(stack)
    if known and not any(mirror.has_history(stack, state) for state in known):
        raise Invalid(
            f"The storage holds none of the database's states, such as {known[0].name}. It is "
            f"{_place(stack)}.",
            "Set POLYSTATE_STORAGE_URL or POLYSTATE_DATA_DIR to where they are, or put its files back. "
            "To begin anew, use an empty database.",
        )
    check_conditional_puts(stack.storage)
    states.require_one_storage(stack)
    revocations.reconcile(stack)
    checks = {"folder": partial(_check_folder, stack), "redis": partial(_redis, stack)}
    checks |= {f"records of {state.name}": partial(_anew, stack, state) for state in known}
    checks["states"] = partial(_unknown_states, stack)
    for row in _run(stack, checks):
        if not row.ok:
            log.warning("%s %s", row.detail, row.remedy)


def run_all(stack: Stack) -> list[CheckRow]:
    """What needs a part that has failed is not tried: it would only wait for it again."""
    rows = _run(
        stack,
        {
            "database": partial(_database, stack),
            "storage": partial(_storage, stack),
            "redis": partial(_redis, stack),
        },
    )
    works, checks = {row.name: row.ok for row in rows}, {}
    if works["database"]:
        checks = {"worker": partial(_worker, stack), "clocks": partial(_clocks, stack)}
    if works["database"] and works["storage"]:
        checks |= {"processes": partial(_processes, stack), "folder": partial(_check_folder, stack)}
        checks["states"] = partial(_unknown_states, stack)
        for state in _states(stack):
            checks[f"records of {state.name}"] = partial(_records, stack, state)
            if state.location:
                checks[f"lock of {state.name}"] = partial(_lock, stack, state)
    return [row for row in (*rows, *_run(stack, checks)) if row.detail]


def _run(stack: Stack, checks: Mapping[str, Callable[[], str]]) -> list[CheckRow]:
    """Within a time that a client waits out twice over."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    rows = {name: pool.submit(_one, name, check) for name, check in checks.items()}
    done, _ = wait(rows.values(), 1.5 * max(stack.settings.database_seconds, stack.settings.storage_seconds))
    pool.shutdown(wait=False, cancel_futures=True)
    late = "This check did not end in time.", "Mend any other failure, and check again."
    return [row.result() if row in done else CheckRow(name, False, *late) for name, row in rows.items()]


def _one(name: str, check: Callable[[], str]) -> CheckRow:
    try:
        return CheckRow(name, True, check())
    except PolystateError as problem:
        return CheckRow(name, False, problem.message, problem.remedy or "The coordinator's log has more.")
    except SQLAlchemyError:
        return CheckRow(name, False, "The database failed during this check.", "Check again.")


def _states(stack: Stack) -> Sequence[State]:
    with stack.database.read() as db:
        return db.scalars(select(State).order_by(State.name)).all()


def _place(stack: Stack) -> str:
    return stack.settings.storage_url or f"the folder {stack.settings.folder}"


def _database(stack: Stack) -> str:
    stack.check_database()
    try:
        with stack.database.mutex("check"), stack.database.write() as db:
            db.execute(update(Schedule).filter_by(name="").values(name=""))
    except (SQLAlchemyError, Unavailable):
        raise Unavailable(
            "The database can be read, but not written.",
            "Check that it is no replica, that its disk has room, and that no stopped process holds it.",
        ) from None
    return f"{'SQLite' if stack.database.is_sqlite else 'PostgreSQL'} takes reads and writes."


def _check_folder(stack: Stack) -> str:
    if not (stack.database.is_sqlite or stack.settings.storage_url or os.environ.get("POLYSTATE_DATA_DIR")):
        raise Invalid(
            f"POLYSTATE_STORAGE_URL is not set, so the states are kept in {_place(stack)} of this one machine. "
            "Many hosts erase that at each restart, and the states are then lost.",
            "Set POLYSTATE_STORAGE_URL. If that folder lasts and all processes share it, set POLYSTATE_DATA_DIR.",
        )
    return ""


def _storage(stack: Stack) -> str:
    stack.check_storage(write=False)
    check_conditional_puts(stack.storage)
    return f"Writes to {_place(stack)} work, and so do their conditions."


def _redis(stack: Stack) -> str:
    try:
        stack.queue.check()
    except Unavailable as problem:
        raise Unavailable(
            problem.message, f"{problem.remedy} Runs go on without it, and jobs wait for it."
        ) from None
    return "It answers." if stack.settings.redis_url else "None is set, and none is needed."


def _worker(stack: Stack) -> str:
    if trouble := pulse.trouble_with_workers(stack):
        raise trouble
    workers = [each for each in pulse.live(stack) if each.role == "worker" and not each.problem]
    return f"{len(workers)} running." if stack.settings.redis_url else "The coordinator runs the jobs itself."


def _clocks(stack: Stack) -> str:
    worst = max(pulse.live(stack), key=lambda each: abs(each.skew), default=None)
    if worst and abs(worst.skew) > _MOST_SKEW_SECONDS:
        raise Invalid(
            f"The clock of {worst.label} is {abs(worst.skew):.0f} s "
            f"{'ahead of' if worst.skew > 0 else 'behind'} the database's.",
            "Set both by NTP. Leases go by the database's, but clouds and certificates go by the machine's.",
        )
    return f"Each process's is within {abs(worst.skew) if worst else 0:.1f} s of the database's."


def _processes(stack: Stack) -> str:
    states.require_one_storage(stack)
    processes = pulse.live(stack)
    for other in processes:
        for name, value in stack.settings.to_be_shared.items():
            if other.settings.get(name, value) != value:
                raise Invalid(
                    f"{name} is {value} here, and {other.settings[name]} for {other.label}.",
                    "Give every process the same settings, and restart those that had others.",
                )
    return f"{len(processes)} running, all on this storage and with the same periods."


def _mirror(stack: Stack, state: State) -> str:
    if problem := gate.mismatch(mismatch.look(stack, state)):
        raise problem
    shared_file.release_forgotten_lock(stack, state.id)
    return ""


def _anew(stack: Stack, state: State) -> str:
    mirror.revise_all(stack, state.id)  # a coordinator of an earlier release records no revision
    return _mirror(stack, state)


def _unknown_states(stack: Stack) -> str:
    if unknown := sorted(mirror.names(stack) - {state.name for state in _states(stack)}):
        raise BrokenState(
            f"The storage has states that the database lacks: {', '.join(unknown)}.",
            "Take each up with `polystate admin state create NAME`. "
            f"If one is no longer wanted, delete {mirror.HEADS}NAME.json there.",
        )
    return ""


def _records(stack: Stack, state: State) -> str:
    _mirror(stack, state)
    shared_file.sync(stack, state.id, whole=True)
    with reading(stack, state.id, contents=False) as txn:
        if mending.missed_writes(txn):
            raise BrokenState(
                f"The shared file of state {state.name} has writes that its records lack, as after a restore.",
                f"To accept them, run: polystate admin state mend {state.name}",
            )
    return "They agree with the storage."


def _lock(stack: Stack, state: State) -> str:
    if lock := stack.native_lock(state):
        lock.check()
        if (other := lock.other_holder()) is not None:
            held = f"{other.who[:100]} has held it since {other.created[:19]} UTC, as lock {other.id[:100]}."
            if other.is_older_than(now() - _LONGEST_HOLD):
                raise Locked(
                    f"{held} Applies wait for that plain Terraform.",
                    lock_info.how_to_free(other),
                )
            return held
    return "It can be taken and released."
