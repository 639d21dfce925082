"""Transactions, and mutexes that hold across processes, on SQLite and PostgreSQL."""

import fcntl
import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from polystate_core.errors import Invalid


class Database:
    def __init__(self, url: str, folder: Path) -> None:
        self.url = _url(url, folder)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = self._engine()
        # A mutex is held across transactions. Its own pool keeps it from using up theirs.
        self._mutexes = self._engine()
        self._writer = self.engine.execution_options(writes=True)
        self._local: dict[str, threading.Lock] = {}

    def _engine(self) -> Engine:
        options: dict[str, Any] = {
            "hide_parameters": True,
            "pool_size": 8,
            "max_overflow": 8,
            "pool_timeout": 120,
        }
        if self.is_sqlite:
            engine = create_engine(self.url, connect_args={"timeout": 60, "isolation_level": None}, **options)
            event.listen(engine, "connect", _prepare_sqlite)
            event.listen(engine, "begin", _begin_sqlite)
            return engine
        try:
            return create_engine(self.url, pool_pre_ping=True, connect_args={"connect_timeout": 5}, **options)
        except ImportError:
            raise Invalid(
                "PostgreSQL's driver is not installed.", "Install polystate with its `postgres` extra."
            ) from None

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False, autoflush=False)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, committed unless the block raises."""
        # SQLite's writers poll for their turn, and an unlucky one starves. Threads queue here instead.
        turn: AbstractContextManager[object] = self.local_lock("sqlite") if self.is_sqlite else nullcontext()
        with turn, Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def local_lock(self, name: str) -> threading.Lock:
        """Lets this process's threads wait for their turn without holding a connection."""
        return self._local.setdefault(name, threading.Lock())

    @contextmanager
    def mutex(self, name: str) -> Iterator[None]:
        """Excludes every other process, and ends with its holder."""
        with self.local_lock(f"mutex {name}"):
            if self.is_sqlite:
                with Path(f"{self.url.database}.{name}.lock").open("a") as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    yield
            else:
                number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
                with self._mutexes.begin() as connection:
                    connection.execute(select(func.pg_advisory_xact_lock(number)))
                    yield

    def close(self) -> None:
        self.engine.dispose()
        self._mutexes.dispose()


def _url(text: str, folder: Path) -> URL:
    if not text:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / "records.sqlite"
        if not path.exists():
            path.touch(mode=0o600)
        return URL.create("sqlite", database=str(path))
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise Invalid(
        "POLYSTATE_DATABASE_URL is not the URL of a PostgreSQL database or a SQLite file.",
        "It looks like postgresql://USER:PASSWORD@HOST/NAME.",
    )


def _prepare_sqlite(connection: Any, _: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "case_sensitive_like=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
