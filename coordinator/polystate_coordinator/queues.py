"""The seam between the coordinator and the workers: the names that they share, and the queue between them.

The workers import the coordinator, so the coordinator can only name their code, and does so only here.
A job is a row in the database. The queue says that one is waiting, so a lost message only delays it.
"""

import logging
import pkgutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Literal

from polystate_core.errors import Invalid, Unavailable

log = logging.getLogger(__name__)

# What the workers can be asked to do. These are stored in the jobs table.
JobName = Literal["sweep", "leases", "retention", "tidy", "webhook"]

# With Redis: the queue, and the function that RQ calls with a job's id. Queued jobs hold both across an upgrade.
QUEUE = "polystate"
PERFORM_JOB = "polystate_workers.jobs.perform_queued"

# Without Redis: the function that each coordinator process calls, with its stack, to run the jobs itself.
START_JOB_THREAD = "polystate_workers.local.start"


def start_job_thread(stack: object) -> Callable[[], None]:
    """Returns the function that waits for the jobs that have begun, at a stop."""
    finish: Callable[[], None] = pkgutil.resolve_name(START_JOB_THREAD)(stack)
    return finish


class LocalQueue:
    """Without Redis, the coordinator's job thread takes the ids from here."""

    def __init__(self) -> None:
        self._ids = SimpleQueue[int]()

    def check(self) -> None:
        """It cannot be down."""

    def dispatch(self, job_id: int) -> None:
        self._ids.put(job_id)

    def take(self) -> list[int]:
        """Waits for one at least."""
        return [self._ids.get(), *(self._ids.get() for _ in range(self._ids.qsize()))]


class RedisQueue:
    def __init__(self, url: str, job_seconds: float) -> None:
        # Slow to import, and a coordinator without Redis does not need them.
        from redis import Redis
        from rq import Queue
        from rq.serializers import JSONSerializer

        try:
            self.redis = Redis.from_url(url, socket_connect_timeout=2, socket_timeout=5)
            self.redis.connection_pool.make_connection()  # which tries the URL's options, and opens nothing
        except (ValueError, TypeError):
            raise Invalid(
                "POLYSTATE_REDIS_URL is not a Redis URL, or has an option that does not fit it.",
                "It looks like redis://HOST:6379/0. Options that begin with ssl_ go with rediss://.",
            ) from None
        timeout = max(1, round(job_seconds))
        self._queue = Queue(QUEUE, self.redis, serializer=JSONSerializer, default_timeout=timeout)
        self._sender = ThreadPoolExecutor(1, "dispatch")
        self._backlog = threading.Semaphore(100)

    def check(self) -> None:
        from redis import ResponseError

        try:
            self.redis.set("polystate:probe", "", ex=10)  # a full or read-only Redis still answers a ping
        except ResponseError as problem:
            raise Unavailable(
                f"Redis takes no job: {problem}",
                "Give it more memory, or set POLYSTATE_REDIS_URL to a primary that this user may write.",
            ) from None
        except Exception as problem:
            remedy = "Check POLYSTATE_REDIS_URL."
            if "CERTIFICATE_VERIFY_FAILED" in str(problem):
                remedy += " For a private certificate, add ?ssl_ca_certs=FILE to it, naming its authority's."
            raise Unavailable(f"Redis cannot be reached: {' '.join(str(problem).split())}", remedy) from None

    def dispatch(self, job_id: int) -> None:
        # From another thread, so that a Redis that hangs slows no run.
        if self._backlog.acquire(blocking=False):
            self._sender.submit(self._send, job_id)

    def _send(self, job_id: int) -> None:
        try:
            self._queue.enqueue(PERFORM_JOB, job_id, result_ttl=0, failure_ttl=3600, ttl=3600)
        except Exception as problem:
            log.warning(
                "Redis did not take job %s (%s); the schedule will retry", job_id, type(problem).__name__
            )
        finally:
            self._backlog.release()
