"""Storage in an S3 bucket, or on a server that speaks S3's protocol."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError

from polystate_coordinator.storage import Changed, Missing
from polystate_coordinator.storage.pieces import Content, Stream, pieces_of
from polystate_core.errors import Invalid, Unavailable

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CHANGED = ("PreconditionFailed", "ConditionalRequestConflict", "ConditionalCheckFailedException")


class Aws:
    """AWS clients, made on first use from the standard AWS_* settings."""

    def __init__(self) -> None:
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def client(self, service: str) -> Any:
        with self._lock, explained(service):
            if service not in self._clients:
                import boto3  # a coordinator on a folder never pays for it
                from botocore.config import Config

                config = Config(
                    connect_timeout=5,
                    read_timeout=60,
                    retries={"mode": "standard", "total_max_attempts": 3},
                    max_pool_connections=64,
                    # A checksum already covers the body. Hashing it again would slow every put.
                    s3={"payload_signing_enabled": False},
                )
                self._clients[service] = boto3.Session().client(service, config=config)  # type: ignore[call-overload]
            return self._clients[service]


def split_url(url: str) -> tuple[str, str]:
    match = re.fullmatch(r"s3://([a-z0-9][a-z0-9._-]{1,62})(?:/(.*))?", url)
    if not match:
        raise Invalid(f"{url!r} is not an S3 URL.", "It looks like s3://BUCKET/PATH.")
    return match[1], match[2] or ""


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except ClientError as problem:
        code = problem.response.get("Error", {}).get("Code", "")
        if code in ("NoSuchKey", "404"):
            raise Missing(f"{what} does not exist.") from None
        if code in _CHANGED:
            raise Changed(f"{what} was changed by another writer.") from None
        raise Unavailable(
            f"AWS refused {problem.operation_name} on {what}: {code}.",
            "Check that it exists, and the coordinator's AWS_* settings and IAM policy.",
        ) from None
    except BotoCoreError as problem:
        raise Unavailable(
            f"{what} cannot be reached: {problem}", "Check the coordinator's AWS_* settings."
        ) from None


class S3Storage:
    def __init__(self, client: "S3Client", bucket: str, prefix: str, encryption: Mapping[str, str]) -> None:
        self._client = client
        self.bucket = bucket
        self._prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        self._encryption: Mapping[str, Any] = encryption

    def _at(self, key: str) -> Mapping[str, Any]:
        return {"Bucket": self.bucket, "Key": self._prefix + key}

    def _name(self, key: str) -> str:
        return f"s3://{self.bucket}/{self._prefix}{key}"

    def get(self, key: str) -> tuple[bytes, str]:
        with explained(self._name(key)):
            reply = self._client.get_object(**self._at(key))
            return reply["Body"].read(), reply["ETag"]

    def tag(self, key: str) -> str | None:
        with suppress(Missing), explained(self._name(key)):
            return self._client.head_object(**self._at(key))["ETag"]
        return None

    def describe(self, key: str) -> tuple[int, dict[str, str]]:
        """An object's size, and the arguments that encrypt its next version in the same way."""
        with explained(self._name(key)):
            head: Mapping[str, Any] = self._client.head_object(**self._at(key))
        names = ("ServerSideEncryption", "SSEKMSKeyId")
        return head["ContentLength"], {name: head[name] for name in names if name in head}

    def put(self, key: str, data: Content) -> str:
        return self._put(key, data, {})

    def put_if(self, key: str, data: Content, tag: str | None) -> str:
        # MinIO honours If-Match only while the object exists, and would bring a deleted one back.
        if tag is not None and self.tag(key) != tag:
            raise Changed(f"{self._name(key)} was changed by another writer.")
        try:
            return self._put(key, data, {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag})
        except Missing:
            raise Changed(f"{self._name(key)} was deleted by another writer.") from None

    def _put(self, key: str, data: Content, condition: Mapping[str, Any]) -> str:
        body: Any = Stream(pieces_of(data))
        with explained(self._name(key)):
            reply = self._client.put_object(Body=body, **self._at(key), **self._encryption, **condition)
        return reply["ETag"]

    def delete(self, key: str) -> None:
        with explained(self._name(key)):
            self._client.delete_object(**self._at(key))

    def list(self, prefix: str) -> Iterator[tuple[str, datetime]]:
        with explained(self._name(prefix)):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self._prefix + prefix):
                for item in page.get("Contents", []):
                    yield item["Key"].removeprefix(self._prefix), item["LastModified"]
