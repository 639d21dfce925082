"""Blobs in the data folder. It has no URL, so no file in it is adopted and it needs no native lock."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from polystate_coordinator.storage import Changed, Missing
from polystate_coordinator.storage.pieces import Content, pieces_of
from polystate_core.errors import Unavailable


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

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
                fcntl.flock(folder, fcntl.LOCK_EX)
                if self.tag(key) != tag:
                    raise Changed(f"{key} was changed by another writer.")
                return self._replace(path, data)

    def delete(self, key: str) -> None:
        with _explained(key):
            (self._root / key).unlink(missing_ok=True)

    def list(self, prefix: str) -> Iterator[tuple[str, datetime]]:
        for path in sorted((self._root / prefix).rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file():
                    written = datetime.fromtimestamp(path.stat().st_mtime, UTC)
                    yield path.relative_to(self._root).as_posix(), written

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
        raise Unavailable(f"The data folder failed on {key}: {problem.strerror}.") from None
