"""The `.tflock` file that Terraform keeps beside a state with `use_lockfile`."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from polystate_coordinator.storage import USE_ANOTHER_SERVER, Changed, Missing, lock_info
from polystate_coordinator.storage.s3.adopted import AdoptedBucket
from polystate_core.errors import Invalid, Unavailable


@dataclass(frozen=True)
class LockFile:
    bucket: AdoptedBucket
    key: str
    path: str  # BUCKET/KEY of the state

    def acquire(self, holder: str, info: bytes) -> None:
        if not self._create(info):
            lock_info.require_holder(lock_info.decode(self.read() or "{}"), holder)

    def release(self, holder: str) -> None:
        if lock_info.decode(self.read() or "{}").id == holder:
            self.bucket.delete(self.key)

    def read(self) -> bytes | None:
        with suppress(Missing):
            return self.bucket.get(self.key)[0]
        return None

    def check(self) -> None:
        """A free lock is taken for a moment: MinIO ignores a delete's condition, so there is no safe dry run."""
        if (held := self.read()) is not None:
            self.bucket.try_put(self.key, held, {})
            return
        holder = f"polystate-check-{secrets.token_hex(4)}"  # not the state's, or a run would share this lock
        info = lock_info.encode(holder, self.path, datetime.now(UTC))
        try:
            taken_twice = self._create(info) and self._create(info)
        except Unavailable:
            with suppress(Unavailable):  # the put may have gone through
                self.release(holder)
            raise
        try:
            self.release(holder)
        except Unavailable as problem:
            raise Unavailable(
                f"The lock was taken as a trial, and could not be released. {problem.message}",
                f"{problem.remedy}\nIf s3://{self.path}.tflock still holds lock {holder}, delete that object.",
            ) from None
        if taken_twice:
            raise Invalid(
                f"The server of s3://{self.path} ignores If-None-Match, so its lock file keeps nobody out.",
                USE_ANOTHER_SERVER,
            )

    def _create(self, info: bytes) -> bool:
        with suppress(Changed):
            self.bucket.put_if(self.key, info, None)
            return True
        return False
