"""Blobs in the data folder. It has no URL, so no file in it is adopted and it needs no native lock."""

import errno
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from polystate_coordinator import waits
from polystate_coordinator.settings import Settings
from polystate_coordinator.storage import Changed, Missing
from polystate_coordinator.storage.pieces import Content, pieces_of
from polystate_core.errors import Unavailable

_DEFAULT_SECONDS = Settings().storage_seconds


class FolderStorage:
    def __init__(self, root: Path, seconds: float = _DEFAULT_SECONDS) -> None:
        self._root = root
        self._seconds = seconds

    def get(self, key: str) -> tuple[bytes, str]:
        with _explained(key), (self._root / key).open("rb") as file:
            return file.read(), _tag(os.fstat(file.fileno()))

    def tag(self, key: str) -> str | None:
        with suppress(Missing), _explained(key):
            return _tag((self._root / key).stat())
        return None

    def put(self, key: str, data: Content) -> str:
        with _explained(key):
            return self._replace(self._prepared(key), data)

    def put_if(self, key: str, data: Content, tag: str | None) -> str:
        with _explained(key):
            path = self._prepared(key)
            with _opened(path.parent) as folder:
                self._lock(folder, key)
                if self.tag(key) != tag:
                    raise Changed(f"{key} was changed by another writer.")
                return self._replace(path, data)

    def bare_put_if(self, key: str, data: Content, tag: str | None) -> str:
        return self.put_if(key, data, tag)

    def delete(self, key: str) -> None:
        with _explained(key):
            (self._root / key).unlink(missing_ok=True)

    def list(self, prefix: str) -> Iterator[tuple[str, datetime]]:
        for path in sorted((self._root / prefix).rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file():
                    written = datetime.fromtimestamp(path.stat().st_mtime, UTC)
                    yield path.relative_to(self._root).as_posix(), written

    def _lock(self, folder: int, key: str) -> None:
        """By polling, since flock has no timeout, and a stopped process keeps its lock."""
        deadline, pause = time.monotonic() + self._seconds, 0.001
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(pause)
            pause = min(2 * pause, 0.05)
        raise waits.ran_out(
            "storage",
            f"Another process has kept the folder of {key} locked for {self._seconds:g} s.",
            "Resume or end the coordinator or worker that is stopped, and try again.",
        )

    def _prepared(self, key: str) -> Path:
        path = self._root / key
        for folder in reversed([parent for parent in path.parents if not parent.exists()]):
            folder.mkdir(mode=0o700, exist_ok=True)
            _sync(folder.parent)
        return path

    def _replace(self, path: Path, data: Content) -> str:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(pieces_of(data))
                file.flush()
                os.fsync(descriptor)
                tag = _tag(os.fstat(descriptor))
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
        _sync(path.parent)
        return tag


def _tag(stat: os.stat_result) -> str:
    return f"{stat.st_ino}-{stat.st_mtime_ns}-{stat.st_size}"


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(folder: Path) -> None:
    with _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _explained(key: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Missing(f"{key} is missing from the data folder.") from None
    except OSError as problem:
        if problem.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Unavailable(
                f"The storage is full: there is no room for {key} in the data folder ({problem.strerror}).",
                "Free space on the disk of POLYSTATE_DATA_DIR, or raise its quota.",
            ) from None
        raise Unavailable(
            f"The data folder failed on {key}: {problem.strerror}.",
            "Check that POLYSTATE_DATA_DIR is mounted, and that the coordinator's user can read and write it.",
        ) from None
