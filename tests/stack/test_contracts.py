"""One suite for both storages, and one for both databases."""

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
from polystate_coordinator.storage import Changed, Missing
from polystate_coordinator.storage.folder import FolderStorage
from polystate_coordinator.storage.s3 import S3Storage
from polystate_core.errors import Invalid


@pytest.fixture(params=["folder", "s3"])
def storage(request, tmp_path):
    if request.param == "folder":
        return FolderStorage(tmp_path)
    minio = request.getfixturevalue("minio")
    return S3Storage(minio.client(), minio.new_bucket(), "some/prefix", {})


@pytest.fixture(params=["sqlite", "postgresql"])
def connect(request, tmp_path):
    """Each call stands for another process."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    opened = []
    yield lambda: opened.append(Database(url, tmp_path)) or migrate(opened[-1]) or opened[-1]
    for database in opened:
        database.close()


def test_object_reads_back_with_its_tag_until_it_is_deleted(storage):
    assert storage.tag("a/b") is None
    tag = storage.put("a/b", b"one")
    assert (storage.get("a/b"), storage.tag("a/b")) == ((b"one", tag), tag)
    storage.delete("a/b")
    storage.delete("a/b")
    with pytest.raises(Missing):
        storage.get("a/b")


def test_conditional_put_needs_the_tag_that_is_there(storage):
    first = storage.put_if("key", b"one", None)
    second = storage.put_if("key", b"two", first)
    for stale in (None, first):
        with pytest.raises(Changed):
            storage.put_if("key", b"three", stale)
    assert storage.get("key")[0] == b"two"
    storage.delete("key")
    with pytest.raises(Changed):
        storage.put_if("key", b"back from the dead", second)


def test_racing_conditional_puts_have_one_winner(storage):
    tag = storage.put("key", b"start")

    def race(number):
        try:
            return storage.put_if("key", b"%d" % number * 1000, tag)
        except Changed:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert [won for won in pool.map(race, range(8)) if won] == [storage.tag("key")]


def test_listing_goes_past_one_page_and_stays_under_its_prefix(storage):
    keys = [f"many/{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: storage.put(key, b""), [*keys, "many-more/x"]))
    assert [key for key, _ in storage.list("many/")] == keys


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


def test_pieces_are_stored_as_one_object(storage):
    pieces = [b"", b"a" * 3_000_000, b"", b",", b"b" * 70_000]
    storage.put_if("key", pieces, None)
    assert storage.get("key")[0] == b"".join(pieces)
