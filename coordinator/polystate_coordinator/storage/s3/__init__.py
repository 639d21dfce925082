"""The backend for `s3://` URLs: S3, or a server that speaks its protocol. Only this package calls AWS."""

import re
from contextlib import suppress
from typing import ClassVar

from polystate_coordinator.settings import Settings
from polystate_coordinator.storage import BackendOptions, Blob, Missing, NativeLock
from polystate_coordinator.storage.s3.aws import Aws
from polystate_coordinator.storage.s3.blobs import S3Storage
from polystate_coordinator.storage.s3.native_lock import LockTable, S3Lock
from polystate_core.errors import Invalid
from polystate_core.listings import NewState


class S3Backend:
    url_kind: ClassVar[str] = "an S3 URL"
    url_example: ClassVar[str] = "s3://BUCKET/PATH"

    def __init__(self, settings: Settings) -> None:
        self.aws = Aws()
        self._encryption = _encryption(settings)

    def storage(self, url: str) -> S3Storage:
        bucket, prefix = self._split(url)
        return S3Storage(self.aws.client("s3"), bucket, prefix, self._encryption)

    def inspect(self, url: str, asked: NewState) -> tuple[int, BackendOptions]:
        bucket, key = self._split(url)
        with suppress(Missing):
            size, encryption = (
                S3Storage(self.aws.client("s3"), bucket, "", {}).describe(key) if key else (0, {})
            )
            if size:
                return size, {
                    "encryption": encryption or dict(self._encryption),
                    "lock_file": asked.lock != "dynamodb",
                    "lock_table": asked.dynamodb_table,
                }
        raise Invalid(f"There is no state at {url}.", "Give the bucket and key of your `s3` backend block.")

    def file(self, url: str, options: BackendOptions) -> Blob:
        bucket, key = self._split(url)
        return Blob(S3Storage(self.aws.client("s3"), bucket, "", options["encryption"]), key)

    def native_lock(self, url: str, options: BackendOptions, holder: str) -> NativeLock:
        file, path, table_name = self.file(url, options), url.removeprefix("s3://"), options["lock_table"]
        table = LockTable(self.aws.client("dynamodb"), table_name, path) if table_name else None
        return S3Lock(file, path, holder, options["lock_file"], table)

    def _split(self, url: str) -> tuple[str, str]:
        match = re.fullmatch(r"s3://([a-z0-9][a-z0-9._-]{1,62})(?:/(.*))?", url)
        if not match:
            raise Invalid(f"{url!r} is not {self.url_kind}.", f"It looks like {self.url_example}.")
        return match[1], match[2] or ""


def _encryption(settings: Settings) -> dict[str, str]:
    """The arguments of a put that the settings ask for."""
    if settings.s3_kms_key_id:
        return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": settings.s3_kms_key_id}
    return {"ServerSideEncryption": settings.s3_encryption} if settings.s3_encryption else {}
