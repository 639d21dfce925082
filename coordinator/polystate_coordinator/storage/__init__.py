"""Where shared files and their history are kept, and Terraform's own lock on an adopted file.

This module holds the contracts: `Storage` for blobs, `NativeLock` for Terraform's lock, and `Backend`, which
opens both from a URL. `backends` has the table of backends. Only this package knows a cloud's API. It reads
the settings, and never touches the database or looks inside a state.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Protocol

from polystate_coordinator.settings import Settings
from polystate_coordinator.storage.lock_info import LockInfo
from polystate_coordinator.storage.pieces import Content
from polystate_core.errors import Unavailable
from polystate_core.listings import NewState

# How an adopted file is locked and encrypted. Only its backend reads these; the state's record stores them.
BackendOptions = Mapping[str, Any]

USE_ANOTHER_SERVER = "Use S3, or a server that honours If-Match and If-None-Match."  # a remedy


class Missing(Unavailable):
    """There is no such blob."""


class Changed(Unavailable):
    """A conditional put found something other than what it expected."""


class Storage(Protocol):
    """Blobs by key. Every put is atomic and durable on return, and returns the blob's new tag.

    Any call raises `Unavailable` if the storage is missing, full, or silent for `storage_seconds`.
    """

    def get(self, key: str) -> tuple[bytes, str]:
        """The blob and its tag. Raises `Missing`."""

    def tag(self, key: str) -> str | None:
        """A text that changes whenever the content does, or None if there is no such blob."""

    def put(self, key: str, data: Content) -> str: ...

    def put_if(self, key: str, data: Content, tag: str | None) -> str:
        """Put only if the blob still has `tag`, or with None, if there is none. Raises `Changed`."""

    def bare_put_if(self, key: str, data: Content, tag: str | None) -> str:
        """`put_if` without any look beforehand, so that the start check tries the server itself."""

    def delete(self, key: str) -> None: ...

    def list(self, prefix: str) -> Iterator[tuple[str, datetime]]:
        """The keys below `prefix`, which ends in a slash, each with when it was written."""


@dataclass(frozen=True)
class Blob:
    """One key of a storage."""

    storage: Storage
    key: str

    def get(self) -> tuple[bytes, str]:
        return self.storage.get(self.key)

    def tag(self) -> str | None:
        return self.storage.tag(self.key)

    def put_if(self, data: Content, tag: str | None) -> str:
        return self.storage.put_if(self.key, data, tag)


class NativeLock(Protocol):
    """Terraform's own lock on one file. Plain Terraform writes unconditionally, so only this keeps it out.

    A lock belongs to a named holder, not to a process, so any process can finish what a crashed one began.
    Acquiring and releasing can be repeated, and leave the file's tag as it was.
    """

    def acquire(self, now: datetime) -> None:
        """Raises `Locked`, without waiting, if another holder has it. Call `release` even then."""

    def release(self) -> None:
        """Does nothing to another holder's lock."""

    def put_if(self, data: Content, tag: str | None) -> str:
        """Put the locked file, as `Storage.put_if` does. Call it only while the lock is held.

        The put is here because a backend may need the lock sent with it, or the lock's records updated after.
        """

    def other_holder(self) -> LockInfo | None:
        """Who has the lock now, unless that is nobody or this holder."""

    def check(self, *, adopting: bool = False) -> None:
        """Try that the file may be written, that the lock may be read, taken and released, and that they agree.

        It changes neither the file nor a holder's lock, so it can run beside writers. What a writer may be in
        the middle of passes, unless `adopting`. Raises a `PolystateError` with a remedy.
        """


class Backend(Protocol):
    """Opens the URLs of one scheme. It imports its SDK on first use, so that other deployments need not."""

    url_kind: ClassVar[str]  # completes "... is not {url_kind}."
    url_example: ClassVar[str]

    def __init__(self, settings: Settings) -> None: ...

    def storage(self, url: str) -> Storage:
        """The blobs below the prefix that `url` names."""

    def inspect(self, url: str, asked: NewState) -> tuple[int, BackendOptions]:
        """The size and options of a file to adopt. Raises `Invalid` for no file, or flags it cannot honour."""

    def file(self, url: str, options: BackendOptions) -> Blob: ...

    def native_lock(self, url: str, options: BackendOptions, holder: str) -> NativeLock: ...
