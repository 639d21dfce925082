"""One suite for both databases."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError

from polystate_coordinator.records import Base, Event, Schedule
from polystate_coordinator.records.database import Database
from polystate_coordinator.records.schema import migrate
from polystate_coordinator.settings import Settings
from polystate_core.errors import Invalid


@pytest.fixture(params=["sqlite", "postgresql"])
def connect(request, tmp_path):
    """Each call stands for another process."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    opened = []
    yield (
        lambda: (
            opened.append(Database(Settings(str(tmp_path), database_url=url)))
            or migrate(opened[-1])
            or opened[-1]
        )
    )
    for database in opened:
        database.close()


@pytest.mark.filterwarnings("ignore:.*expression-based index")  # only PostgreSQL can compare those
def test_migrations_build_exactly_the_schema_of_the_records_even_when_started_together(connect):
    with ThreadPoolExecutor(3) as pool:
        database, *_ = pool.map(lambda _: connect(), range(3))
    with database.read() as db:
        assert compare_metadata(MigrationContext.configure(db.connection()), Base.metadata) == []


def test_newer_schema_is_refused(connect):
    with connect().write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(Invalid, match="newer than this polystate"):
        connect()


def test_transaction_is_all_or_nothing_and_times_come_back_in_utc(connect):
    database, moment = connect(), datetime(2030, 1, 1, 12, 0, 0, 5, tzinfo=timezone(timedelta(hours=2)))
    with database.write() as db:
        db.add(Schedule(name="kept", last_at=moment))
    with pytest.raises(ZeroDivisionError), database.write() as db:
        db.add(Schedule(name="lost", last_at=moment))
        db.flush()
        raise ZeroDivisionError
    with connect().read() as db:
        [row] = db.scalars(select(Schedule))
    assert (row.name, row.last_at, row.last_at.tzinfo) == ("kept", moment, UTC)


def test_mutex_excludes_other_connections(connect):
    one, other, entered = connect(), connect(), threading.Event()

    def enter():
        with other.mutex("name"):
            entered.set()

    with one.mutex("name"), other.mutex("another name"):
        threading.Thread(target=enter).start()
        assert not entered.wait(0.3)
    assert entered.wait(60)


@pytest.mark.parametrize("statement", ["UPDATE events SET actor = 'x'", "DELETE FROM events"])
def test_audit_trail_is_append_only(connect, statement):
    database = connect()
    with database.write() as db:
        db.add(Event(kind="k", actor="a"))
    with pytest.raises(DBAPIError, match="append-only"), database.write() as db:
        db.execute(text(statement))
