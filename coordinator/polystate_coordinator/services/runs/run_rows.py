"""Listing runs, with whom each waits for and what its previews found."""

from collections.abc import Collection
from datetime import timedelta

import msgspec
from sqlalchemy import select

from polystate_coordinator.records import Project, Run
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import leases
from polystate_coordinator.services.runs import previews
from polystate_core.listings import Blocker, RunFilter, RunRow
from polystate_core.rules.locks import Writer
from polystate_core.rules.runs import ACTIVE

_MOST_BLOCKERS = 100
_COLUMNS = [name for name in RunRow.__struct_fields__ if hasattr(Run, name)]


def listing(txn: Txn, asked: RunFilter, projects: Collection[str] | None) -> list[RunRow]:
    query = select(Run).filter_by(state_id=txn.state.id).order_by(Run.number.desc()).limit(asked.limit)
    if asked.active:
        query = query.where(Run.status.in_(ACTIVE))
    if asked.id:
        query = query.filter_by(id=asked.id)
    if projects is not None:
        query = query.where(Run.project.has(Project.name.in_(projects)))
    if asked.before:
        query = query.where(Run.number < asked.before)
    found = txn.db.scalars(query).all()
    consumers = previews.of_plans(
        txn, [run.id for run in found if (run.mode, run.status) == ("plan", "done")]
    )
    line = leases.line(txn) if any(run.status == "waiting" for run in found) else []
    lease, rows = timedelta(seconds=leases.seconds(txn)), list(map(plain, found))
    for run, row in zip(found, rows, strict=True):
        row.consumers = consumers.get(run.id, [])
        if run.status in ACTIVE:
            row.heard_at, row.lapses_at = run.heartbeat_at, run.heartbeat_at + lease
        if run.status == "waiting":
            _tell_blockers(row, [*leases.blockers(line, run)])
    return rows


def _tell_blockers(row: RunRow, writers: list[Writer]) -> None:
    """A poll records nothing, so of the recorded words only those on Terraform's own lock may still hold."""
    named, more = writers[:_MOST_BLOCKERS], len(writers) - _MOST_BLOCKERS
    row.blockers = [Blocker(each.locks.project, each.locks.run, each.actor, each.status) for each in named]
    row.blocker_count = len(writers)
    if writers:
        row.waiting_for = [each.words for each in named] + [f"{more} more"] * (more > 0)
    else:
        row.waiting_for = [
            words for words in row.waiting_for if " (run " not in words and words != leases.AND_MORE
        ]


def plain(run: Run) -> RunRow:
    return msgspec.convert(
        {name: getattr(run, name) for name in _COLUMNS} | {"project": run.project.name}, RunRow
    )
