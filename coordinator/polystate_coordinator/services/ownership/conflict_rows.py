"""Listing conflicts."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from sqlalchemy import Select, select

from polystate_coordinator.records import Conflict
from polystate_coordinator.records.base import names_any
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership.conflict_facts import Today
from polystate_core.listings import ConflictFilter, ConflictRow

_MOST_AT_ONCE = 200


def listing(txn: Txn, asked: ConflictFilter, projects: Collection[str] | None) -> list[ConflictRow]:
    """With `projects`, those that have one of them on a side."""
    query = select(Conflict).filter_by(state_id=txn.state.id).order_by(Conflict.id.desc())
    if asked.status != "all":
        query = query.filter_by(status=asked.status)
    if asked.kind:
        query = query.filter_by(kind=asked.kind)
    if projects is not None:
        query = query.where((Conflict.status == "open") | names_any(Conflict.sides, projects))
    size = min(asked.limit, _MOST_AT_ONCE) if projects is None else _MOST_AT_ONCE
    rows = (row for batch in _batches(txn, query, asked.before, size) for row in describe(txn, batch))
    return list(
        islice(
            (row for row in rows if projects is None or any(name in projects for name in row.projects)),
            asked.limit,
        )
    )


def _batches(
    txn: Txn, query: Select[Conflict], before: int | None, size: int
) -> Iterator[Sequence[Conflict]]:
    while batch := txn.db.scalars((query.where(Conflict.id < before) if before else query).limit(size)).all():
        yield batch
        before = batch[-1].id


def describe(txn: Txn, found: Sequence[Conflict]) -> list[ConflictRow]:
    return list(map(Today(txn, found).row, found))
