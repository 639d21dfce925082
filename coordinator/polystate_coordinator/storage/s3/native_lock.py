"""The lock of Terraform's `s3` backend: a `.tflock` file beside the state, an item in DynamoDB, or both."""

import hashlib
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from polystate_coordinator.storage import Blob, Changed, Missing, lock_info
from polystate_coordinator.storage.lock_info import LockInfo
from polystate_coordinator.storage.pieces import Content, pieces_of
from polystate_coordinator.storage.s3.aws import explained

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient


@dataclass(frozen=True)
class LockTable:
    """The two items that Terraform keeps for a state in its `dynamodb_table`: the lock, and a digest."""

    client: "DynamoDBClient"
    name: str
    path: str  # BUCKET/KEY

    def acquire(self, holder: str, info: bytes) -> None:
        try:
            with self._explained():
                self.client.put_item(
                    TableName=self.name,
                    Item={"LockID": {"S": self.path}, "Info": {"S": info.decode()}},
                    ConditionExpression="attribute_not_exists(LockID)",
                )
        except Changed:
            lock_info.require_holder(lock_info.decode(self._info() or "{}"), holder)

    def release(self, holder: str) -> None:
        info = self._info()
        if info and lock_info.decode(info).id == holder:
            with suppress(Changed), self._explained():
                self.client.delete_item(
                    TableName=self.name,
                    Key={"LockID": {"S": self.path}},
                    ConditionExpression="Info = :mine",
                    ExpressionAttributeValues={":mine": {"S": info}},
                )

    def record_digest(self, data: Content) -> None:
        """Terraform refuses to read a state whose digest is out of date."""
        digest = hashlib.md5(usedforsecurity=False)
        for piece in pieces_of(data):
            digest.update(piece)
        with self._explained():
            self.client.put_item(
                TableName=self.name,
                Item={"LockID": {"S": f"{self.path}-md5"}, "Digest": {"S": digest.hexdigest()}},
            )

    def _info(self) -> str | None:
        with self._explained():
            reply = self.client.get_item(
                TableName=self.name, Key={"LockID": {"S": self.path}}, ConsistentRead=True
            )
        return reply.get("Item", {}).get("Info", {}).get("S")

    def _explained(self) -> AbstractContextManager[None]:
        return explained(f"DynamoDB table {self.name}")


@dataclass(frozen=True)
class S3Lock:
    file: Blob
    path: str  # BUCKET/KEY
    holder: str
    use_lockfile: bool
    table: LockTable | None

    def acquire(self, now: datetime) -> None:
        info = lock_info.encode(self.holder, self.path, now)
        # The lock file comes first, as in Terraform, so that two rivals cannot take one half each.
        if self.use_lockfile:
            try:
                self._lockfile.put_if(info, None)
            except Changed:
                lock_info.require_holder(self._lockfile_info(), self.holder)
        if self.table:
            self.table.acquire(self.holder, info)

    def release(self) -> None:
        if self.table:
            self.table.release(self.holder)
        if self.use_lockfile and self._lockfile_info().id == self.holder:
            self.file.storage.delete(self._lockfile.key)

    def put_if(self, data: Content, tag: str | None) -> str:
        new_tag = self.file.put_if(data, tag)
        if self.table:
            self.table.record_digest(data)
        return new_tag

    @property
    def _lockfile(self) -> Blob:
        return Blob(self.file.storage, f"{self.file.key}.tflock")

    def _lockfile_info(self) -> LockInfo:
        with suppress(Missing):
            return lock_info.decode(self._lockfile.get()[0])
        return LockInfo()
