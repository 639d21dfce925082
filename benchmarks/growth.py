"""What a write costs once a state has gathered other projects' tombstones, or years of runs."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import pytest
import sqlalchemy as sql

from benchmarks.measuring import Cost, judge, median
from benchmarks.workload import Bench
from polystate_coordinator.records import Event, Run, State, Tombstone, Upload
from polystate_core.errors import Refused
from tests.support.coordinators import Served
from tests.support.signs import metric
from tests.support.waiting import eventually

TOMBSTONES, RUNS = 10_000, 100_000


def _add_tombstones(database: sql.Connection) -> None:
    state = database.scalar(sql.select(State.id))
    places = [name for name in ("address", "root") if name in Tombstone.__table__.c]
    rows = [
        {
            "state_id": state,
            "project": f"other{number % 100}",
            **dict.fromkeys(places, f"module.gone{number}"),
        }
        for number in range(TOMBSTONES)
    ]
    database.execute(sql.insert(Tombstone), rows)


def _add_runs(database: sql.Connection) -> None:
    """Copies of the writer's own first run, each with its upload and its events."""
    first = sql.select(sql.literal(1).label("n")).cte("copies", recursive=True)
    copies = first.union_all(sql.select(first.c.n + 1).where(first.c.n < RUNS))
    real, new_id = database.scalar(sql.select(Run.id)), sql.cast(copies.c.n + 10**9, sql.Text)
    for run_id in (Run.__table__.c.id, Upload.__table__.c.run_id, Event.__table__.c.run):
        columns = [each for each in run_id.table.c if not each.primary_key]
        values = sql.select(*(new_id if each is run_id else each for each in columns))
        values = values.select_from(run_id.table.join(copies, sql.true())).where(run_id == real)
        database.execute(sql.insert(run_id.table).from_select(columns, values))


def _fill(coordinator: Served, add: Callable[[sql.Connection], None]) -> None:
    url = coordinator.env.get("POLYSTATE_DATABASE_URL", f"sqlite:///{coordinator.folder}/data/records.sqlite")
    coordinator.stop()
    engine = sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)
    with engine.begin() as database:
        add(database)
        if engine.name == "postgresql":
            database.exec_driver_sql("ANALYZE")  # as autovacuum would have by then
    coordinator.start()


def _timed(action: Callable[..., object], *args: Any) -> Cost:
    began = time.perf_counter()
    action(*args)
    return Cost(time.perf_counter() - began, 0)


def _settle(coordinator: Served) -> None:
    """Its sweep must not slow the next coordinator's turn."""
    eventually(lambda: all(job.status not in ("queued", "running") for job in coordinator.api.jobs()), 120)


def grown_records(bench: Bench) -> None:
    for database in bench.databases:
        print(f"A whole write (open, read, upload, finish) as the records grow, on {database}", flush=True)
        _compare(bench, database)


def _compare(bench: Bench, database: str) -> None:
    plain, buried, old = "neither", f"{TOMBSTONES:,} tombstones of others", f"{RUNS:,} past runs"
    with ExitStack() as stack:
        # A database each, or a scan of a whole table would slow the baseline too.
        services = {name: stack.enter_context(bench.service(database)) for name in (plain, buried, old)}
        writers = {name: each.project(each.new_state("prod"), "a") for name, each in services.items()}
        for writer in writers.values():
            writer.apply({"module.a": "first"})
        _fill(services[buried], _add_tombstones)
        _fill(services[old], _add_runs)
        assert next(services[old].api.runs("prod")).number > RUNS
        with pytest.raises(Refused, match="moved away or forgotten"):
            services[buried].project("prod", "b").open(["module.gone7"], mode="plan")

        writes, scrapes = ({name: [] for name in services} for _ in range(2))
        for turn in range(bench.rounds):
            for name, coordinator in services.items():
                writes[name] += [_timed(writers[name].apply, {"module.a": f"{turn} {n}"}) for n in range(6)]
                _settle(coordinator)
                scrapes[name].append(_timed(metric, coordinator, "polystate_queued_jobs"))
    for name in services:
        print(
            f"  with {name}: {median(writes[name]) * 1000:.0f} ms; /metrics {median(scrapes[name]) * 1000:.0f} ms"
        )
    for name in (buried, old):
        judge(f"{name}, over none", median(writes[name]) / median(writes[plain]), at_most=1.5)
