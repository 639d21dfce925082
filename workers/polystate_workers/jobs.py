"""Where RQ hands a job to this process."""

from functools import cache

from polystate_coordinator.settings import Settings
from polystate_coordinator.stack import Stack
from polystate_workers.lanes import Lanes


@cache
def worker_stack() -> Stack:
    return Stack(Settings.from_env())


@cache
def worker_lanes() -> Lanes:
    return Lanes(worker_stack())


def perform_queued(job_id: int) -> None:
    """RQ calls this by the name in `queues.PERFORM_JOB`, so it must not move."""
    worker_lanes().run(job_id)
