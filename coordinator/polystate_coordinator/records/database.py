"""Transactions, and mutexes that hold across processes, on SQLite and PostgreSQL."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, exc, func, make_url, select
from sqlalchemy.orm import Session

from polystate_coordinator import waits
from polystate_coordinator.records import sqlite
from polystate_coordinator.settings import Settings
from polystate_core.errors import Invalid

_EXPRESS = 4  # connections


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.url = _url(settings.database_url, settings.folder)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        seconds, size = settings.database_seconds, settings.database_connections
        # Longer than anybody waits, so that a holder which is only slow is not cut off.
        self._idle_seconds = seconds * 1.5
        self.engine = self._engine(size, seconds, self._idle_seconds)
        self._writer = self.engine.execution_options(writes=True)
        # A mutex is held across transactions and storage calls. Its own pool keeps it from using up theirs.
        self._mutexes = self._engine(size, seconds, seconds + settings.storage_seconds)
        brief = min(seconds, max(1, settings.lease_seconds / 4))
        self._express = self._engine(_EXPRESS, brief, self._idle_seconds, isolation_level="AUTOCOMMIT")
        self._express_turns = waits.Turns("the database", brief, _EXPRESS)  # a pool lets newcomers go first
        self._local: dict[str, waits.Turns] = {}

    def _engine(self, size: int, seconds: float, idle_seconds: float, **on_postgres: Any) -> Engine:
        kept = max(size // 2, min(size, _EXPRESS))
        pool = {"pool_size": kept, "max_overflow": size - kept, "pool_timeout": seconds}
        if self.is_sqlite:
            return sqlite.engine(self.url, seconds, hide_parameters=True, **pool)
        try:
            from polystate_coordinator.records import postgres
        except ImportError:
            raise Invalid(
                "PostgreSQL's driver is not installed.", "Install polystate with its `postgres` extra."
            ) from None
        return postgres.engine(self.url, seconds, idle_seconds, hide_parameters=True, **pool, **on_postgres)

    @contextmanager
    def read(self, *, express: bool = False) -> Iterator[Session]:
        """`express` is for heartbeats and pulses, whose connections nothing else can use up."""
        engine = self._express if express else self.engine
        with self._bounded(express), Session(engine, expire_on_commit=False, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self, *, express: bool = False) -> Iterator[Session]:
        """One transaction, committed unless the block raises.

        With `express`, PostgreSQL commits each statement by itself, so a process that stops holds no row.
        """
        # SQLite's writers poll for their turn, and an unlucky one starves. Threads queue here instead.
        turn: AbstractContextManager[object] = self.local_lock("SQLite") if self.is_sqlite else nullcontext()
        engine = self._express.execution_options(writes=True) if express else self._writer
        with (
            turn,
            self._bounded(express),
            Session(engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    def local_lock(self, name: str) -> waits.Turns:
        """Lets this process's threads wait for their turn without holding a connection."""
        return self._local.setdefault(name, waits.Turns(name, self.settings.database_seconds))

    @contextmanager
    def mutex(self, name: str) -> Iterator[None]:
        """Excludes every other process. It ends with its holder, and on PostgreSQL when that has hung."""
        with self.local_lock(name):
            if self.is_sqlite:
                with sqlite.locked(self.url, name, self.settings.database_seconds):
                    yield
                return
            number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
            with self._bounded(False), self._mutexes.connect() as connection:
                connection.execute(select(func.pg_advisory_xact_lock(number)))
                try:
                    yield
                finally:
                    # The work is done even if the mutex was lost on the way: its puts are conditional.
                    with suppress(exc.DBAPIError):
                        connection.rollback()

    @contextmanager
    def _bounded(self, express: bool) -> Iterator[None]:
        try:
            with self._express_turns if express else nullcontext():
                yield
        except exc.TimeoutError:
            raise waits.slow_database() from None
        except exc.DBAPIError as problem:
            if self.is_sqlite:
                if sqlite.is_timeout(problem.orig):
                    raise waits.slow_database() from None
                raise
            from polystate_coordinator.records import postgres

            if not postgres.is_timeout(problem.orig):
                raise
            if not express and getattr(problem.orig, "sqlstate", None):
                with suppress(exc.SQLAlchemyError, waits.TimedOut), self.write(express=True) as db:
                    db.execute(postgres.END_STUCK, {"seconds": self._idle_seconds})
            raise waits.slow_database() from None

    def close(self) -> None:
        for engine in (self.engine, self._mutexes, self._express):
            engine.dispose()


def _url(text: str, folder: Path) -> URL:
    if not text:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / "records.sqlite"
        if not path.exists():
            path.touch(mode=0o600)
        return URL.create("sqlite", database=str(path))
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise Invalid(
        "POLYSTATE_DATABASE_URL is not the URL of a PostgreSQL database or a SQLite file.",
        "It looks like postgresql://USER:PASSWORD@HOST/NAME.",
    )
