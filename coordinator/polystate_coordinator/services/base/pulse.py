"""Each process's regular sign of life. A coordinator's also records the heartbeats that it has heard.

So a heartbeat waits for no lock, and a fresh pulse proves that none is left unrecorded. Where a pulse is
missing, a run's silence may be our own: `leases` then lets none lapse.
"""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import count

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from polystate_coordinator import waits
from polystate_coordinator.records import Process, Run, clock, now
from polystate_coordinator.services.base import jobs, tallies
from polystate_coordinator.stack import Stack
from polystate_core.errors import PolystateError, Unavailable
from polystate_core.rules import pulses
from polystate_core.rules.runs import ACTIVE

log = logging.getLogger(__name__)

NO_WORKER = "No worker is running, so no job is done: no sweep, no webhook, and no lapsed lease is marked."
START_A_WORKER = "Run `polystate worker`, with the same settings as the coordinator."

_LIVE = timedelta(seconds=10)
_PULSES_PER_WARNING = 300
_MOST_PER_STATEMENT = 5000


class Pulse:
    def __init__(self, stack: Stack, role: str) -> None:
        self._stack = stack
        self._process = Process(
            id=secrets.token_hex(8), role=role, host=socket.gethostname(), storage=stack.storage_id
        )
        # A coordinator that is stopping or full hears no new heartbeat, so it must not vouch for them.
        self.is_listening: Callable[[], bool] = lambda: True
        self._last: datetime | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_going, name="pulse", daemon=True)

    def start(self) -> "Pulse":
        self._try()
        self._thread.start()
        return self

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        with self._stack.database.write(express=True) as db:
            db.execute(delete(Process).filter_by(id=self._process.id))

    def _keep_going(self) -> None:
        for number in count(1):
            if self._stopped.wait(pulses.period(self._stack.settings.lease_seconds)):
                return
            self._try(warn=number % _PULSES_PER_WARNING == 20)

    def _try(self, *, warn: bool = False) -> None:
        try:
            self.beat()
            self._stack.is_recording = True
            if warn and (trouble := trouble_with_workers(self._stack)):
                log.warning("%s %s", trouble.message, trouble.remedy)
        except Exception as problem:
            self._stack.is_recording = False
            log.warning("The pulse was not recorded", exc_info=not isinstance(problem, PolystateError))

    def beat(self) -> None:
        stack, process, began = self._stack, self._process, now()
        is_whole = process.role == "worker" or self._renew_leases()
        process.settings = stack.settings.to_be_shared
        process.problem = _queue_problem(stack) if process.role == "worker" else ""
        process.seen_at, process.skew = began, clock.skew()
        with waits.uncounted() as timeouts, stack.database.write(express=True) as db:
            tallies.add(db, "timeouts", "", timeouts)
            if is_whole:
                db.merge(process)
        if is_whole:
            self._last = began

    def _renew_leases(self) -> bool:
        """Whether every heartbeat that was sent here is now on record."""
        stack = self._stack
        with stack.database.read(express=True) as db:
            mine = db.scalar(select(Process.seen_at).filter_by(id=self._process.id))
            is_fresh = mine == self._last and pulses.is_fresh(mine, now(), stack.settings.lease_seconds)
            if stack.heard.missed_one or not is_fresh:
                stack.heard.add(db.scalars(select(Run.number).where(Run.status.in_(ACTIVE))).all())
                stack.heard.missed_one = False
        if self._last and not (mine and mine >= self._last):  # the database has been taken back in time
            with stack.database.write(express=True) as db:
                jobs.add(db, "tidy", "")  # which revokes again what was revoked since
        return record_heard(stack) and self.is_listening()


def _queue_problem(stack: Stack) -> str:
    try:
        stack.queue.check()
    except Unavailable as problem:
        return str(problem)
    return ""


def record_heard(stack: Stack) -> bool:
    """False if a transaction holds the row of one of those runs. That one is left for the next time."""
    # One at a time, or a pulse could vouch for what another thread has taken and not yet written.
    with stack.database.local_lock("heartbeats"):
        numbers = stack.heard.take()
        left = set(numbers)
        try:
            for start in range(0, len(numbers), _MOST_PER_STATEMENT):
                some = numbers[start : start + _MOST_PER_STATEMENT]
                with stack.database.write(express=True) as db:
                    held = _renew(db, some)
                left -= {*some} - held
        finally:
            stack.heard.add(left)
    return not left


def _renew(db: Session, numbers: list[int]) -> set[int]:
    alive = select(Run.number).where(Run.number.in_(numbers), Run.status.in_(ACTIVE) | Run.stopping)
    free = alive.with_for_update(skip_locked=True, key_share=True).correlate(None)
    renewal = update(Run).where(Run.number.in_(free)).values(heartbeat_at=now()).returning(Run.number)
    renewed = set(db.scalars(renewal, execution_options={"synchronize_session": False}))
    return set() if len(renewed) == len(numbers) else set(db.scalars(alive)) - renewed


def live(stack: Stack) -> Sequence[Process]:
    with stack.database.read(express=True) as db:
        return [each for each in db.scalars(select(Process)) if abs(now() - each.seen_at) < _LIVE]


def elsewhere(stack: Stack) -> Process | None:
    """A process that is running now on another storage. One that has just stopped is told by its stillness."""

    def others() -> list[Process]:
        return [each for each in live(stack) if each.storage != stack.storage_id]

    before = {(each.id, each.seen_at) for each in others()}
    for _ in range(10 if before else 0):
        time.sleep(0.25)
        if found := next((each for each in others() if (each.id, each.seen_at) not in before), None):
            return found
    return None


def trouble_with_workers(stack: Stack) -> Unavailable | None:
    if not stack.settings.redis_url:
        return None
    workers = [each for each in live(stack) if each.role == "worker"]
    if not workers:
        return Unavailable(NO_WORKER, START_A_WORKER)
    if all(each.problem for each in workers):
        message, _, remedy = workers[0].problem.partition("\n")
        return Unavailable(f"No job is done, since {workers[0].label} gets none. {message}", remedy)
    return None
