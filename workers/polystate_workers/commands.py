"""`polystate worker`."""

import logging
import time
from contextlib import suppress
from types import FrameType

import click
from redis import Redis, RedisError
from rq import SimpleWorker
from rq.exceptions import StopRequested
from rq.serializers import JSONSerializer
from sqlalchemy.exc import SQLAlchemyError

from polystate_coordinator.commands import checked_stack
from polystate_coordinator.queues import QUEUE
from polystate_coordinator.services.base.pulse import Pulse
from polystate_coordinator.settings import Settings
from polystate_core.errors import Invalid, PolystateError
from polystate_workers import jobs, local

log = logging.getLogger(__name__)


class _Worker(SimpleWorker):
    """Runs jobs in this process, without forking, so that parsed states stay cached between jobs."""

    asked_to_stop = False
    max_connection_wait_time = 5.0

    def subscribe(self) -> None:
        """Nothing sends it commands, and closing RQ's subscription can hold up a stop for a minute."""

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        _Worker.asked_to_stop = True
        super().request_stop(signum, frame)  # type: ignore[no-untyped-call]


@click.command()
def worker() -> None:
    """Run jobs from the Redis queue, and keep their schedule. Any number of workers may run."""
    url = Settings.from_env().redis_url
    if not url:
        raise Invalid(
            "POLYSTATE_REDIS_URL is not set.",
            "Set it. Without Redis, `polystate serve` runs the jobs itself.",
        )
    checked_stack().database.close()
    local.start_schedule(jobs.worker_stack())
    pulse = Pulse(jobs.worker_stack(), "worker").start()
    log.info("The worker has started")
    while not _Worker.asked_to_stop:
        with suppress(StopRequested):
            _work(url)
    jobs.worker_lanes().finish()
    with suppress(PolystateError, SQLAlchemyError):
        pulse.stop()


def _work(url: str) -> None:
    """RQ's loop can end when Redis goes away, so the caller starts it again."""
    try:
        # RQ waits this long, less 15 s, for a job, and gives up on a silent Redis 10 s later.
        redis = Redis.from_url(url, socket_connect_timeout=2)
        _Worker([QUEUE], connection=redis, serializer=JSONSerializer, worker_ttl=20).work(
            logging_level="WARNING"
        )
    except RedisError as problem:
        log.warning("Redis cannot be reached (%s). Trying again.", type(problem).__name__)
    time.sleep(0 if _Worker.asked_to_stop else 1)
