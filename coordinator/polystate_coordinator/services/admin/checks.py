"""Trying what the service depends on: at each start, and when an admin asks."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError

from polystate_coordinator.records import Schedule, State
from polystate_coordinator.services.access import revocations
from polystate_coordinator.services.base import mirror, pulse
from polystate_coordinator.services.history import mismatch, shared_file, states
from polystate_coordinator.services.ownership import gate
from polystate_coordinator.stack import Stack
from polystate_coordinator.storage.backends import check_conditional_puts
from polystate_core.errors import Invalid, PolystateError, Unavailable
from polystate_core.listings import CheckRow

log = logging.getLogger(__name__)

_MOST_SKEW_SECONDS = 30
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
    checks = {"storage": partial(_check_folder, stack), "redis": partial(_redis, stack)}
    checks |= {f"records of {state.name}": partial(_mirror, stack, state) for state in known}
    for row in _run(checks):
        if not row.ok:
            log.warning("%s %s", row.detail, row.remedy)


def run_all(stack: Stack) -> list[CheckRow]:
    [database] = _run({"database": partial(_database, stack)})
    checks = {"storage": partial(_storage, stack), "redis": partial(_redis, stack)}
    if database.ok:
        checks |= {"worker": partial(_worker, stack), "clocks": partial(_clocks, stack)}
        checks["processes"] = partial(_processes, stack)
        for state in _states(stack):
            checks[f"records of {state.name}"] = partial(_records, stack, state)
            if state.location:
                checks[f"lock of {state.name}"] = partial(_lock, stack, state)
    return [database, *_run(checks)]


def _run(checks: dict[str, partial[str]]) -> list[CheckRow]:
    def one(name: str, check: Callable[[], str]) -> CheckRow:
        try:
            return CheckRow(name, True, check())
        except PolystateError as problem:
            return CheckRow(name, False, problem.message, problem.remedy or "The coordinator's log has more.")
        except SQLAlchemyError:
            return CheckRow(name, False, "The database failed during this check.", "Check again.")

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(one, checks, checks.values()))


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
    _check_folder(stack)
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
            "Set both by NTP. Leases go by the database's, but S3 and certificates go by the machine's.",
        )
    return f"Each process's is within {abs(worst.skew) if worst else 0:.1f} s of the database's."


def _processes(stack: Stack) -> str:
    states.require_one_storage(stack)
    return f"{len(pulse.live(stack))} running, all on this storage."


def _mirror(stack: Stack, state: State) -> str:
    if problem := gate.mismatch(mismatch.look(stack, state)):
        raise problem
    return ""


def _records(stack: Stack, state: State) -> str:
    _mirror(stack, state)
    shared_file.sync(stack, state.id)
    return "They agree with the storage."


def _lock(stack: Stack, state: State) -> str:
    if lock := stack.native_lock(state):
        lock.check()
    return "It can be taken and released."
