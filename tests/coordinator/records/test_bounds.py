"""No wait for the database lasts for ever, and no transaction waits for the storage."""

import sqlite3
from contextlib import closing, suppress

import psycopg
import pytest
from sqlalchemy import select, text

from polystate_coordinator import waits
from polystate_coordinator.records.database import Database
from polystate_coordinator.settings import Settings
from polystate_core.errors import WrongMoment

BRIEF = {"database_seconds": 0.3, "storage_seconds": 0.1, "database_connections": 2}


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def database(url):
    with closing(Database(Settings(database_url=url, **BRIEF))) as opened:
        with opened.write() as db:
            db.execute(text("CREATE TABLE t AS SELECT 1 AS n"))
        yield opened


def change(database):
    with suppress(waits.TimedOut), database.write() as db:
        return db.execute(text("UPDATE t SET n = 2")).rowcount


def test_client_that_stopped_in_the_middle_of_a_batch_loses_its_rows(url, database, eventually):
    with (
        closing(psycopg.connect(url, application_name="polystate")) as stopped,
        closing(psycopg.connect(url)) as other,
    ):
        stopped.pgconn.enter_pipeline_mode()
        stopped.pgconn.send_query_params(b"UPDATE t SET n = 3", None)
        stopped.pgconn.send_flush_request()
        stopped.pgconn.flush()
        eventually(
            lambda: not other.execute("SELECT 1 FROM pg_stat_clear_snapshot(), t WHERE t.xmax = 0").fetchone()
        )

        eventually(lambda: change(database))
        assert other.execute("SELECT n FROM t").fetchone() == (2,)


def test_heartbeats_have_connections_that_nothing_else_uses_up(database):
    with waits.uncounted(), database.read() as one, database.read() as two:
        one.execute(select(1))
        two.execute(select(1))
        with pytest.raises(waits.TimedOut), database.read() as db:
            db.execute(select(1))
        with database.read(express=True) as db:
            assert db.scalar(select(1)) == 1
        one.invalidate()  # the server may have ended these by now
        two.invalidate()
    with waits.uncounted() as counted:
        assert counted == {"database": 1}


def test_sqlite_writer_and_mutex_give_up(tmp_path):
    one, other = (Database(Settings(str(tmp_path), **BRIEF)) for _ in range(2))
    with one.mutex("name"), one.write() as db:
        db.execute(select(1))
        for database in (one, other):
            with pytest.raises(waits.TimedOut), database.mutex("name"):
                pass
            with pytest.raises(waits.TimedOut), database.write() as waiting:
                waiting.execute(select(1))


def test_storage_is_never_called_while_the_database_is_held(make_prod, monkeypatch):
    prod, held, calls = make_prod(POLYSTATE_GRACE_SECONDS=0), [], []

    def watched(call):
        def watching(key, *more):
            calls.append(key)
            with closing(sqlite3.connect(prod.stack.database.url.database, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    held.append(key)
            prod.stack.cache.drop(prod.id)
            return call(key, *more)

        return watching

    for name in ("get", "tag", "put", "put_if"):
        monkeypatch.setattr(prod.stack.storage, name, watched(getattr(prod.stack.storage, name)))
    a = prod.project("a")
    a.apply({"module.a": "1", "module.old": "1"})
    first, older_copy = prod.version(), prod.file.read_bytes()
    a.apply({"module.a": "2", "module.old": "1"})
    prod.file.write_bytes(older_copy)
    assert prod.conflicts() == [("outside-write", "module.a")]
    prod.post("restore", undo=prod.version())
    prod.post("restore", project="a", version=first)
    a.release("module.old", forget=True)
    prod.post("restore", undo=prod.sweep().version)
    lost = a.open(["module.a"])
    late = lost.next_state({"module.a": "1", "module.a.module.late": "1"})
    prod.lapse(lost)
    a.apply({"module.a": "3"})
    with suppress(WrongMoment):
        lost.upload(late)
    a.recover(lost.id)

    assert [row["kind"] for row in prod.get("history", limit=1)] == ["recover"]
    assert any("/patches/" in key for key in calls)
    assert held == []
