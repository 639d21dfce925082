"""Connections to a SQLite file, and locks on files beside it."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event

from polystate_coordinator import waits


def engine(url: URL, seconds: float, **options: Any) -> Engine:
    made = create_engine(url, connect_args={"timeout": seconds, "isolation_level": None}, **options)

    @event.listens_for(made, "connect")
    def prepare(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "case_sensitive_like=ON"):
            connection.execute(f"PRAGMA {pragma}")
        connection.create_function("lower", 1, lambda text: text and text.lower())  # its own knows only ASCII

    @event.listens_for(made, "begin")
    def begin(connection: Connection) -> None:
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return made


def is_timeout(problem: BaseException | None) -> bool:
    return getattr(problem, "sqlite_errorname", "").startswith("SQLITE_BUSY")


@contextmanager
def locked(url: URL, name: str, seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    with Path(f"{url.database}.{name}.lock").open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise waits.busy(name) from None
                time.sleep(0.002)
        yield
