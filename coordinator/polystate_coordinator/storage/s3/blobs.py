"""Blobs in an S3 bucket."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from polystate_coordinator.storage import Changed, Missing
from polystate_coordinator.storage.pieces import Content, Stream, pieces_of
from polystate_coordinator.storage.s3.aws import explained

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class S3Storage:
    def __init__(self, client: "S3Client", bucket: str, prefix: str, encryption: Mapping[str, str]) -> None:
        self._client = client
        self._bucket = bucket
        self._prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        self._encryption: Mapping[str, Any] = encryption

    def _at(self, key: str) -> Mapping[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _name(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"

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
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for item in page.get("Contents", []):
                    yield item["Key"].removeprefix(self._prefix), item["LastModified"]
