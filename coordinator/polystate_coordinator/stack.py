"""What one process works with: its settings, database, storage, queue and caches."""

import hashlib
import logging
import math
import secrets
import time
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from werkzeug.utils import cached_property

from polystate_coordinator.batching import Later, SharedPass
from polystate_coordinator.cache import StateCache
from polystate_coordinator.issuers import Issuers
from polystate_coordinator.queueing import Heard, Line, Pace
from polystate_coordinator.queues import LocalQueue, RedisQueue
from polystate_coordinator.records import State
from polystate_coordinator.records.database import Database
from polystate_coordinator.settings import Settings
from polystate_coordinator.storage import Blob, Changed, Missing, NativeLock
from polystate_coordinator.storage.backends import Backends
from polystate_core.errors import Invalid, Unavailable

log = logging.getLogger(__name__)

_MARKER = "storage-id"


def shared_key(state: str) -> str:
    """Of a shared file that was not adopted."""
    return f"states/{state}/terraform.tfstate"


class Stack:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        try:
            self.database = Database(settings)
        except OSError as problem:
            raise Invalid(
                f"The data folder {settings.folder} cannot be used: {problem.strerror}.",
                "Set POLYSTATE_DATA_DIR to a folder that you can write.",
            ) from None
        self.backends = Backends(settings)
        self.storage = self.backends.own_storage()
        self.queue = (
            RedisQueue(settings.redis_url, settings.job_seconds) if settings.redis_url else LocalQueue()
        )
        self.cache = StateCache(settings.cache_mb * 2**20)
        self.issuers = Issuers(settings.issuer_seconds)
        self._passes: dict[tuple[str, int], SharedPass] = {}
        self.puts = Later(settings.put_seconds)
        self.heard = Heard()
        self.is_recording = True  # whether the database took the last pulse
        self.lines: dict[int, Line] = {}
        self.pace = Pace(settings.database_seconds)
        self._written_at = -math.inf

    def shared_pass(self, work: str, state_id: int) -> SharedPass:
        return self._passes.setdefault((work, state_id), SharedPass())

    @cached_property
    def storage_id(self) -> str:
        """Equal in two processes only if they use the same storage, and not a copy of it."""
        if self.storage.tag(_MARKER) is None:
            with suppress(Changed):
                self.storage.put_if(_MARKER, secrets.token_hex(16).encode(), None)
        marker, tag = self.storage.get(_MARKER)
        # A copied file has another tag. A copied object may not, but it has another URL.
        place = self.settings.storage_url.rstrip("/") or tag
        return hashlib.sha256(marker + place.encode()).hexdigest()[:16]

    def shared_file(self, state: State) -> Blob:
        if state.location is None:
            return Blob(self.storage, shared_key(state.name))
        return self.backends.for_url(state.location).file(state.location, state.backend_options)

    def native_lock(self, state: State, instance: str = "") -> NativeLock | None:
        """Only an adopted file has one, since plain Terraform writes no other."""
        if state.location is None:
            return None
        backend = self.backends.for_url(state.location)
        return backend.native_lock(
            state.location, state.backend_options, f"polystate-{instance or state.instance}"
        )

    def check_database(self) -> None:
        try:
            with self.database.read() as db:
                db.execute(select(1))
        except DBAPIError as problem:
            reason = str(problem.orig).strip().splitlines()[0]
            raise Unavailable(
                f"The database cannot be used: {reason}", "Check POLYSTATE_DATABASE_URL."
            ) from None

    def check_ready(self) -> None:
        """Its error reaches callers without a token, so it does not say where anything is."""
        part = "database"
        try:
            self.check_database()
            if not self.is_recording:
                raise Unavailable("The database can be read, but not written.")
            part = "storage"
            # A bucket may keep every version of the probe, and does not fill up from one minute to the next.
            self.check_storage(
                write=not self.settings.storage_url or time.monotonic() - self._written_at > 60
            )
        except Unavailable as problem:
            log.warning("%s %s", problem.message, problem.remedy)
            raise Unavailable(f"The {part} is not answering.", "The coordinator's log says why.") from None

    def check_storage(self, *, write: bool = True) -> None:
        known = self.storage_id
        try:
            self.storage.get(_MARKER)
        except Missing:
            raise Unavailable(
                f"The storage has been emptied or replaced since this process began: it lacks {_MARKER}.",
                "Put its files back, or mount it again. Then restart the process.",
            ) from None
        if write:
            self._written_at = -math.inf
            self.storage.put("probes/ready", known.encode())
            self._written_at = time.monotonic()
