"""Running jobs so that a slow one delays only the jobs of its own state or webhook."""

import logging
import threading

from polystate_coordinator.records import Job
from polystate_coordinator.stack import Stack
from polystate_workers import attempts

log = logging.getLogger(__name__)

_SLOW_SECONDS = 1.0
_MOST_SLOW_STATES = 8  # each may hold its state in memory


class Lanes:
    """Jobs on states run one at a time, until one is slow. That one goes on beside the next."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._waiting: dict[str, dict[int, None]] = {}  # by busy lane, in order
        self._changed = threading.Condition()
        self._is_finishing = False

    def run(self, job_id: int) -> None:
        with self._stack.database.read() as db:
            job = db.get(Job, job_id)
        if job is None or job.status != "queued":
            return
        is_webhook = job.name == "webhook"
        lane = f"webhook {job.subject.partition('/')[0]}" if is_webhook else f"state {job.subject}"
        with self._changed:
            if lane in self._waiting:
                self._waiting[lane][job_id] = None
                return
            # A job that finds no room stays queued, and the schedule sends it again.
            if not (is_webhook or self._changed.wait_for(self._has_room, _SLOW_SECONDS)):
                return
            self._waiting[lane] = {job_id: None}
            threading.Thread(target=self._work, args=[lane], name=lane, daemon=True).start()
            if not is_webhook:
                self._changed.wait_for(lambda: lane not in self._waiting, _SLOW_SECONDS)

    def _has_room(self) -> bool:
        return sum(lane.startswith("state") for lane in self._waiting) < _MOST_SLOW_STATES

    def _work(self, lane: str) -> None:
        while (job_id := self._next(lane)) is not None:
            try:
                attempts.perform(self._stack, job_id)
            except Exception:
                log.warning(
                    "Job %s could not be taken or closed; the schedule will retry", job_id, exc_info=True
                )

    def _next(self, lane: str) -> int | None:
        with self._changed:
            for job_id in () if self._is_finishing else self._waiting[lane]:
                del self._waiting[lane][job_id]
                return job_id
            del self._waiting[lane]
            self._changed.notify_all()
            return None

    def finish(self) -> None:
        """Waits for the jobs that have begun. The others stay queued in the database."""
        with self._changed:
            self._is_finishing = True
            self._changed.wait_for(lambda: not self._waiting, self._stack.settings.job_seconds)
