"""Terraform's own lock on an S3 state. Plain Terraform writes unconditionally, so only this excludes it."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from polystate_coordinator.storage import Changed, Missing
from polystate_coordinator.storage.s3 import S3Storage, explained
from polystate_core.errors import Locked

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient


class _Info(msgspec.Struct, rename="pascal"):
    """In Terraform's order, and written compactly: OpenTofu's force-unlock compares the text."""

    id: str = msgspec.field(name="ID", default="")
    operation: str = ""
    info: str = ""
    who: str = "unknown"
    version: str = ""
    created: str = ""
    path: str = ""


def _read(raw: bytes | str) -> _Info:
    try:
        return msgspec.json.decode(raw, type=_Info)
    except msgspec.DecodeError:
        return _Info()


@dataclass(frozen=True)
class NativeLock:
    """Taking and releasing can be repeated, so any process can finish what a crashed one began."""

    storage: S3Storage
    key: str
    holder: str
    use_file: bool
    table: str | None
    dynamodb: "DynamoDBClient | None"

    @property
    def _path(self) -> str:
        return f"{self.storage.bucket}/{self.key}"

    def acquire(self, now: datetime) -> None:
        created = now.strftime("%Y-%m-%dT%H:%M:%SZ")
        mine = _Info(
            self.holder,
            "OperationTypeApply",
            "held for polystate's runs",
            "polystate",
            "",
            created,
            self._path,
        )
        body = msgspec.json.encode(mine)
        # The file first, as Terraform does, so that two holders of one half each cannot both win.
        if self.use_file:
            try:
                self.storage.put_if(f"{self.key}.tflock", body, None)
            except Changed:
                self._require_mine(self._file_holder())
        if self.dynamodb and self.table:
            try:
                with explained(f"DynamoDB table {self.table}"):
                    self.dynamodb.put_item(
                        TableName=self.table,
                        Item={"LockID": {"S": self._path}, "Info": {"S": body.decode()}},
                        ConditionExpression="attribute_not_exists(LockID)",
                    )
            except Changed:
                self._require_mine(_read(self._item() or "{}"))

    def release(self) -> None:
        item = self._item()
        if self.dynamodb and self.table and item and _read(item).id == self.holder:
            with suppress(Changed), explained(f"DynamoDB table {self.table}"):
                self.dynamodb.delete_item(
                    TableName=self.table,
                    Key={"LockID": {"S": self._path}},
                    ConditionExpression="Info = :mine",
                    ExpressionAttributeValues={":mine": {"S": item}},
                )
        if self.use_file and self._file_holder().id == self.holder:
            self.storage.delete(f"{self.key}.tflock")

    def record_digest(self, pieces: Iterable[bytes]) -> None:
        """Terraform refuses to read a state whose digest item is out of date."""
        if self.dynamodb and self.table:
            digest = hashlib.md5(usedforsecurity=False)
            for piece in pieces:
                digest.update(piece)
            with explained(f"DynamoDB table {self.table}"):
                self.dynamodb.put_item(
                    TableName=self.table,
                    Item={"LockID": {"S": f"{self._path}-md5"}, "Digest": {"S": digest.hexdigest()}},
                )

    def _file_holder(self) -> _Info:
        with suppress(Missing):
            return _read(self.storage.get(f"{self.key}.tflock")[0])
        return _Info()

    def _item(self) -> str | None:
        if not (self.dynamodb and self.table):
            return None
        with explained(f"DynamoDB table {self.table}"):
            reply = self.dynamodb.get_item(
                TableName=self.table, Key={"LockID": {"S": self._path}}, ConsistentRead=True
            )
        return reply.get("Item", {}).get("Info", {}).get("S")

    def _require_mine(self, found: _Info) -> None:
        if found.id != self.holder:
            raise Locked(
                f"plain Terraform holds the lock ({found.who[:100]}, lock {found.id[:100]})",
                "Try again when it has finished. If it was killed, run `terraform force-unlock` in its repo.",
            )
