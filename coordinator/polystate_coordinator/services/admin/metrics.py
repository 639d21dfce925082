"""Prometheus metrics. They are counted in the database, so every process gives the same answer."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import ColumnElement, Select, case, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from polystate_coordinator import waits
from polystate_coordinator.records import Conflict, Event, Job, Run, Sighting, State, Tally, Version, now
from polystate_coordinator.services.base import pulse, tallies
from polystate_coordinator.services.base.transactions import SYSTEM, Txn
from polystate_coordinator.services.ownership import drift
from polystate_coordinator.stack import Stack
from polystate_core.rules import runs as run_rules

_Query = Select[*tuple[Any, ...]]


def render(stack: Stack) -> bytes:
    registry = CollectorRegistry()
    workers = sum(each.role == "worker" and not each.problem for each in pulse.live(stack))
    with stack.database.read() as db:
        registry.register(_Records(db, workers))
        registry.register(_Drift(stack, db))
        return generate_latest(registry)


def _tallies(name: str) -> _Query:
    return select(Tally.state, Tally.label, Tally.amount).filter_by(name=name)


def _per_state(table: Any, *columns: Any) -> _Query:
    query = select(State.name, *columns).join(State, State.id == table.state_id)
    return query.group_by(State.name)


def _counts(table: Any, column: InstrumentedAttribute[str], *conditions: ColumnElement[bool]) -> _Query:
    return _per_state(table, column, func.count()).where(*conditions).group_by(column)


class _Drift(Collector):
    def __init__(self, stack: Stack, db: Session) -> None:
        self._stack, self._db = stack, db

    def collect(self) -> Iterator[Metric]:
        labels = ["state", "project"]
        drifted = GaugeMetricFamily("polystate_drifted_objects", "Changed outside Terraform.", labels=labels)
        overdue = GaugeMetricFamily("polystate_drift_overdue", "1 if not checked lately.", labels=labels)
        for state in self._db.scalars(select(State)).all():
            for row in drift.rows(Txn(self._stack, self._db, state, SYSTEM)):
                drifted.add_metric([state.name, row.project], len(row.addresses))
                overdue.add_metric([state.name, row.project], row.overdue)
        yield from (drifted, overdue)


class _Records(Collector):
    def __init__(self, db: Session, workers: int) -> None:
        self._db, self._workers = db, workers

    def collect(self) -> Iterator[Metric]:
        yield self._family(
            CounterMetricFamily("polystate_runs", "Runs that have ended.", labels=["state", "status"]),
            _tallies("runs"),
        )
        yield self._family(
            GaugeMetricFamily(
                "polystate_active_runs", "Running and waiting runs.", labels=["state", "status"]
            ),
            _counts(Run, Run.status, Run.status.in_(run_rules.ACTIVE)),
        )
        yield self._family(
            GaugeMetricFamily("polystate_open_conflicts", "Open conflicts.", labels=["state", "kind"]),
            _counts(Conflict, Conflict.kind, Conflict.status == "open"),
        )
        yield self._family(
            GaugeMetricFamily(
                "polystate_leftovers", "Leftovers at the last sweep.", labels=["state", "kind"]
            ),
            _counts(Sighting, Sighting.kind),
        )
        yield self._family(
            GaugeMetricFamily(
                "polystate_unwritten_versions", "Versions not yet in the file.", labels=["state"]
            ),
            select(State.name, State.version - State.flushed),
        )
        yield self._put_lag()
        yield self._family(
            CounterMetricFamily("polystate_job_failures", "Failed attempts at jobs.", labels=[]),
            select(func.count()).where(Event.kind == "job.failed"),
        )
        yield self._family(
            GaugeMetricFamily("polystate_queued_jobs", "Jobs that wait for a worker.", labels=[]),
            select(func.count()).where(Job.status == "queued"),
        )
        yield self._family(
            GaugeMetricFamily("polystate_mismatched", "1 until the state is mended.", labels=["state"]),
            select(State.name, case((State.behind == "", 0), else_=1)),
        )
        timeouts = CounterMetricFamily(
            "polystate_timeouts", "Waits that reached their bound.", labels=["part"]
        )
        counted = {part: amount for _, part, amount in self._db.execute(_tallies("timeouts"))}
        for part in waits.PARTS:
            timeouts.add_metric([part], counted.get(part, 0))
        yield timeouts
        yield GaugeMetricFamily("polystate_workers", "Live workers that reach Redis.", self._workers)
        yield self._histogram("lock_wait", "How long writers waited.")
        yield self._histogram("commit", "From an upload to its commit.")

    def _family(self, family: CounterMetricFamily | GaugeMetricFamily, query: _Query) -> Metric:
        for *labels, value in self._db.execute(query):
            family.add_metric(labels, value)
        return family

    def _put_lag(self) -> Metric:
        family = GaugeMetricFamily(
            "polystate_put_lag_seconds", "The age of the oldest of those.", labels=["state"]
        )
        is_next = (Version.state_id == State.id) & (Version.number == State.flushed + 1)
        for state, at in self._db.execute(select(State.name, Version.at).outerjoin(Version, is_next)):
            family.add_metric([state], max(0, (now() - at).total_seconds()) if at else 0)
        return family

    def _histogram(self, name: str, text: str) -> Metric:
        family = HistogramMetricFamily(f"polystate_{name}_seconds", text, labels=["state"])
        by_state: dict[str, dict[str, float]] = {}
        for state, label, amount in self._db.execute(_tallies(name)):
            by_state.setdefault(state, {})[label] = amount
        labels = [*map(str, tallies.BOUNDS[name]), tallies.ABOVE]
        for state, amounts in by_state.items():
            counts = accumulate(amounts.get(label, 0) for label in labels)
            family.add_metric([state], list(zip(labels, counts, strict=True)), amounts[tallies.SUM])
        return family
