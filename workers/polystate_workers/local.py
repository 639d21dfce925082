"""Running the schedule, and without Redis the jobs too, on threads of this process."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from polystate_coordinator.queues import LocalQueue
from polystate_coordinator.stack import Stack
from polystate_workers import schedule
from polystate_workers.lanes import Lanes

log = logging.getLogger(__name__)


def start(stack: Stack) -> Callable[[], None]:
    """The coordinator calls this by the name in `queues.START_JOB_THREAD`."""
    queue, lanes = stack.queue, Lanes(stack)
    assert isinstance(queue, LocalQueue)

    def run_waiting() -> None:
        for job_id in queue.take():
            lanes.run(job_id)

    start_schedule(stack)
    _repeat("jobs", run_waiting, 0.1)  # the pause lets a burst of runs share one sweep
    return lanes.finish


def start_schedule(stack: Stack) -> None:
    # Apart, so that one that waits for a process that hangs does not hold up the others.
    for step in (schedule.add_periodic, schedule.retry_lost, schedule.dispatch):
        _repeat(step.__name__, partial(step, stack), schedule.TICK_SECONDS)


def _repeat(name: str, step: Callable[[], None], pause: float) -> None:
    def keep_going() -> None:
        while True:
            try:
                step()
            except Exception:
                log.warning("The thread for %s failed, and goes on", name, exc_info=True)
            time.sleep(pause)

    threading.Thread(target=keep_going, name=name, daemon=True).start()
