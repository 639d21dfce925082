"""Telling a worker that a recorded job is waiting. A lost call only delays the job."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from polystate_core.errors import Invalid, Unavailable

log = logging.getLogger(__name__)

QUEUE = "polystate"
_PERFORM = "polystate_workers.jobs.perform_queued"


class LocalQueue:
    """Without Redis, a thread of the coordinator waits on this."""

    def __init__(self) -> None:
        self.wake = threading.Event()

    def check(self) -> None:
        """It cannot be down."""

    def dispatch(self, job_id: int) -> None:
        self.wake.set()


class RedisQueue:
    def __init__(self, url: str, job_seconds: float) -> None:
        # Imported here: a coordinator without Redis never pays for them.
        from redis import Redis
        from rq import Queue
        from rq.serializers import JSONSerializer

        try:
            self.redis = Redis.from_url(url, socket_connect_timeout=2, socket_timeout=5)
        except ValueError:
            raise Invalid(
                "POLYSTATE_REDIS_URL is not a Redis URL.", "It looks like redis://HOST:6379/0."
            ) from None
        timeout = max(1, round(job_seconds))
        self._queue = Queue(QUEUE, self.redis, serializer=JSONSerializer, default_timeout=timeout)
        self._sender = ThreadPoolExecutor(1, "dispatch")
        self._backlog = threading.Semaphore(100)

    def check(self) -> None:
        try:
            self.redis.ping()
        except Exception as problem:
            raise Unavailable(f"Redis cannot be reached: {problem}", "Check POLYSTATE_REDIS_URL.") from None

    def dispatch(self, job_id: int) -> None:
        # From another thread, so that a Redis that hangs slows no run.
        if self._backlog.acquire(blocking=False):
            self._sender.submit(self._send, job_id)

    def _send(self, job_id: int) -> None:
        try:
            self._queue.enqueue(_PERFORM, job_id, result_ttl=0, failure_ttl=3600, ttl=3600)
        except Exception as problem:
            log.warning(
                "Redis did not take job %s (%s); the schedule will retry", job_id, type(problem).__name__
            )
        finally:
            self._backlog.release()
