"""What one process works with: its settings, database, storage, queue and caches."""

import secrets
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from polystate_coordinator.batching import SharedPass
from polystate_coordinator.cache import StateCache
from polystate_coordinator.issuers import Issuers
from polystate_coordinator.queues import LocalQueue, RedisQueue
from polystate_coordinator.records import State
from polystate_coordinator.records.database import Database
from polystate_coordinator.settings import Settings
from polystate_coordinator.storage import Changed, Storage
from polystate_coordinator.storage.folder import FolderStorage
from polystate_coordinator.storage.native_lock import NativeLock
from polystate_coordinator.storage.s3 import Aws, S3Storage, split_url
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
        self.aws = Aws()
        self.storage = self._storage()
        self.queue = (
            RedisQueue(settings.redis_url, settings.job_seconds) if settings.redis_url else LocalQueue()
        )
        self.cache = StateCache(settings.cache_mb * 2**20)
        self.issuers = Issuers()
        self.flushes: dict[int, SharedPass] = {}

    def _storage(self) -> Storage:
        if not self.settings.storage_url:
            return FolderStorage(self.settings.folder)
        return S3Storage(self.aws.client("s3"), *split_url(self.settings.storage_url), self.encryption)

    @property
    def encryption(self) -> dict[str, str]:
        if key := self.settings.s3_kms_key_id:
            return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key}
        return {"ServerSideEncryption": self.settings.s3_encryption} if self.settings.s3_encryption else {}

    def shelf(self, state: State) -> tuple[Storage, str]:
        """Where a state's shared file is."""
        if state.location is None:
            return self.storage, f"states/{state.name}/terraform.tfstate"
        return self.adopted_shelf(state.location, state.encryption)

    def adopted_shelf(self, location: str, encryption: dict[str, str]) -> tuple[S3Storage, str]:
        bucket, key = split_url(location)
        return S3Storage(self.aws.client("s3"), bucket, "", encryption), key

    def native_lock(self, state: State) -> NativeLock | None:
        if state.location is None:
            return None
        storage, key = self.adopted_shelf(state.location, state.encryption)
        dynamodb = self.aws.client("dynamodb") if state.lock_table else None
        return NativeLock(
            storage, key, f"polystate-{state.instance}", state.lock_file, state.lock_table, dynamodb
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
        """For anyone who asks, so it names no host or bucket."""
        part = "database"
        try:
            self.check_database()
            part = "storage"
            self.storage.tag("probes/ready")
        except Unavailable:
            raise Unavailable(f"The {part} is not answering.") from None

    def check_storage(self) -> None:
        key = f"probes/{secrets.token_hex(8)}"
        first = self.storage.put_if(key, b"first", None)
        try:
            self.storage.put_if(key, b"second", first)
            with suppress(Changed):
                self.storage.put_if(key, b"third", None)
                raise Invalid(
                    "The storage ignores conditional puts, so two writers could overwrite each other.",
                    "Use S3, or a server that honours If-Match and If-None-Match.",
                )
        finally:
            self.storage.delete(key)
