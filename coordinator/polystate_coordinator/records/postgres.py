"""Connections to PostgreSQL on which no wait lasts for ever. They keep no session state, for poolers."""

import time
from collections.abc import Generator
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event, text
from sqlalchemy.exc import DisconnectionError

from polystate_coordinator import waits
from polystate_coordinator.records import clock

_NAME = "polystate"

_BEGIN = """
SELECT extract(epoch FROM clock_timestamp())::float8,
  set_config('statement_timeout', %s, true), set_config('idle_in_transaction_session_timeout', %s, true)
"""

# PostgreSQL's own timeout misses a client that stopped in the middle of sending a batch.
END_STUCK = text(f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name = '{_NAME}'
  AND state = 'active' AND wait_event_type = 'Client' AND query_start < now() - :seconds * interval '1 second'
""")


class _Silent(psycopg.OperationalError):
    """The server, or something on the way, keeps the connection open and says nothing."""


class _Connection(psycopg.Connection[Any]):
    patience: float

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._bounded(gen), *args, **options)

    def _bounded(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes this at intervals, with whether the socket is ready."""
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    self.pgconn.finish()
                    raise _Silent("it does not answer")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


def engine(url: URL, seconds: float, idle_seconds: float, **options: Any) -> Engine:
    """`seconds` bounds a statement. A transaction whose process is silent for `idle_seconds` is ended."""
    made = create_engine(url, **options)
    bounds = [str(max(1, round(each * 1000))) for each in (seconds, idle_seconds)]

    @event.listens_for(made, "do_connect")
    def connect(_: object, __: object, args: Any, given: dict[str, Any]) -> _Connection:
        defaults: dict[str, Any] = {
            "connect_timeout": 5,
            "application_name": _NAME,
            "prepare_threshold": None,
        }
        connection = _Connection.connect(*args, **defaults | given)
        connection.patience = seconds + 1  # so that a server which is there reports its own timeout
        return connection

    @event.listens_for(made, "checkout")
    def begin(connection: Any, *_: object) -> None:
        """One round trip tests the connection, reads the clock, and bounds the transaction that follows."""
        asked_at = time.monotonic()
        try:
            clock.follow(connection.execute(_BEGIN, bounds).fetchone()[0], asked_at)
        except psycopg.Error as problem:
            if is_timeout(problem):
                raise waits.slow_database() from None
            raise DisconnectionError from None

    return made


def is_timeout(problem: BaseException | None) -> bool:
    errors = psycopg.errors
    return isinstance(
        problem,
        _Silent | errors.QueryCanceled | errors.IdleInTransactionSessionTimeout | errors.ConnectionTimeout,
    )
