"""Running the schedule, and without Redis the jobs too, on a thread of this process."""

import logging
import threading
import time

from polystate_coordinator.queues import LocalQueue
from polystate_coordinator.stack import Stack
from polystate_workers import jobs, schedule

log = logging.getLogger(__name__)


def start(stack: Stack) -> None:
    """The coordinator calls this by the name in `queues.START_JOB_THREAD`."""
    threading.Thread(target=_keep_going, args=[stack], name="jobs", daemon=True).start()


def run_due(stack: Stack) -> None:
    for job_id in schedule.due_jobs(stack):
        jobs.perform(stack, job_id)


def _keep_going(stack: Stack) -> None:
    queue = stack.queue
    while True:
        try:
            schedule.tick(stack)
            if isinstance(queue, LocalQueue):
                queue.wake.clear()
                run_due(stack)
                # Pause even if woken at once, so that a burst of runs shares one sweep.
                time.sleep(0.1)
                queue.wake.wait(schedule.TICK_SECONDS)
                continue
        except Exception:
            log.warning("The schedule failed, and goes on", exc_info=True)
        time.sleep(schedule.TICK_SECONDS)
