"""A transaction on one state's records."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from polystate_coordinator.cache import Cached
from polystate_coordinator.records import Base, State, now
from polystate_coordinator.services.base import audit, ledger, webhooks
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address
from polystate_core.state.statefile import StateFile

SYSTEM = "polystate"

Row = TypeVar("Row", bound=Base)


@dataclass
class Txn:
    stack: Stack
    db: Session
    state: State
    actor: str
    now: datetime = field(default_factory=now)
    contents: Cached | None = None
    dry_run: bool = False
    after_commit: list[Callable[[], object]] = field(default_factory=list)

    @property
    def tfstate(self) -> StateFile:
        if self.contents is None:
            self.contents = ledger.current(self.stack, self.state.id, self.db)
        return self.contents.file

    def rows(self, table: type[Row], *conditions: ColumnElement[bool]) -> list[Row]:
        """This state's rows of a table, oldest first."""
        query = select(table).filter_by(state_id=self.state.id).where(*conditions)
        return list(self.db.scalars(query.order_by(*table.__table__.primary_key)))

    def audit(
        self,
        kind: str,
        detail: str = "",
        *,
        project: str | None = None,
        address: Address | str | None = None,
        run: str | None = None,
    ) -> None:
        event = audit.record(
            self.db,
            kind,
            self.actor,
            detail,
            state=self.state.name,
            project=project,
            address=address,
            run=run,
        )
        self.after_commit += [
            partial(self.stack.queue.dispatch, job) for job in webhooks.deliveries(self.db, event)
        ]


@contextmanager
def changing(stack: Stack, state_id: int, actor: str, *, dry_run: bool = False) -> Iterator[Txn]:
    """Holds the records' mutex: the state's row on PostgreSQL, the whole database on SQLite.

    A dry run does all the same work, and is rolled back.
    """
    with stack.database.local_lock(f"state {state_id}"), stack.database.write() as db:
        state = db.get_one(State, state_id, with_for_update={"key_share": True})
        txn = Txn(stack, db, state, actor, dry_run=dry_run)
        yield txn
        if dry_run:
            db.rollback()
            return
    if txn.contents:
        stack.cache.put(state_id, txn.contents)
    for action in txn.after_commit:
        action()


@contextmanager
def reading(stack: Stack, state_id: int, *, contents: bool = True) -> Iterator[Txn]:
    """Holds nothing, and saves nothing."""
    cached = ledger.current(stack, state_id) if contents else None
    with stack.database.read() as db:
        yield Txn(stack, db, db.get_one(State, state_id), SYSTEM, contents=cached)
