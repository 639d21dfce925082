"""What one process works with: its settings, database, storage, queue and caches."""

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from polystate_coordinator.batching import SharedPass
from polystate_coordinator.cache import StateCache
from polystate_coordinator.issuers import Issuers
from polystate_coordinator.queues import LocalQueue, RedisQueue
from polystate_coordinator.records import State
from polystate_coordinator.records.database import Database
from polystate_coordinator.settings import Settings
from polystate_coordinator.storage import Blob, NativeLock
from polystate_coordinator.storage.backends import Backends, check_conditional_puts
from polystate_core.errors import Invalid, Unavailable


class Stack:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        try:
            self.database = Database(settings.database_url, settings.folder)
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
        self.issuers = Issuers()
        self.flushes: dict[int, SharedPass] = {}

    def shared_file(self, state: State) -> Blob:
        if state.location is None:
            return Blob(self.storage, f"states/{state.name}/terraform.tfstate")
        return self.backends.for_url(state.location).file(state.location, state.backend_options)

    def native_lock(self, state: State) -> NativeLock | None:
        """Only an adopted file has one, since plain Terraform writes no other."""
        if state.location is None:
            return None
        backend = self.backends.for_url(state.location)
        return backend.native_lock(state.location, state.backend_options, f"polystate-{state.instance}")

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
            part = "storage"
            self.storage.tag("probes/ready")
        except Unavailable:
            raise Unavailable(f"The {part} is not answering.") from None

    def check_storage(self) -> None:
        check_conditional_puts(self.storage)
