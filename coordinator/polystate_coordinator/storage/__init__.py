"""Where shared files and their history are kept: a folder, or S3. One contract suite tests both."""

from collections.abc import Iterator
from datetime import datetime
from typing import Protocol

from polystate_coordinator.storage.pieces import Content
from polystate_core.errors import Unavailable


class Missing(Unavailable):
    """There is no such object."""


class Changed(Unavailable):
    """A conditional put found something other than what it expected."""


class Storage(Protocol):
    """Every put is atomic and durable on return, and returns the object's new tag."""

    def get(self, key: str) -> tuple[bytes, str]:
        """The object and its tag."""

    def tag(self, key: str) -> str | None: ...

    def put(self, key: str, data: Content) -> str: ...

    def put_if(self, key: str, data: Content, tag: str | None) -> str:
        """Put only if the object still has `tag`, or with None, if there is none."""

    def delete(self, key: str) -> None: ...

    def list(self, prefix: str) -> Iterator[tuple[str, datetime]]:
        """The keys below `prefix`, which ends in a slash, each with when it was written."""
