"""A transaction on one state's records."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

from sqlalchemy import ColumnElement, Select, bindparam, event, inspect, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from polystate_coordinator.cache import Cached
from polystate_coordinator.records import Base, Claim, Drift, State, Tombstone, UnstoredPatch, Version, now
from polystate_coordinator.services.base import audit, ledger, mirror, parts, webhooks
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address
from polystate_core.errors import PolystateError
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import StateFile

log = logging.getLogger(__name__)

SYSTEM = "polystate"
MOST_LISTED = 500  # past this, reading all rows is cheaper than listing the wanted ones in a query

# The state, and the key of its newest version. Built once: every request asks.
_NEWEST = select(Version.key).where(Version.state_id == State.id, Version.number == State.version)
_STATE = select(State, _NEWEST.scalar_subquery()).where(State.id == bindparam("id"))
_LOCKED = _STATE.with_for_update(key_share=True, of=State)

Row = TypeVar("Row", bound=Base)
Rooted = TypeVar("Rooted", Claim, Drift, Tombstone)


@dataclass
class Txn:
    stack: Stack
    db: Session
    state: State
    actor: str
    now: datetime = field(default_factory=now)
    contents: Cached | None = None
    cutoff: datetime | None = None  # for leases, once `leases` has worked it out
    fetched: Mapping[str, bytes] = field(default_factory=dict)  # blobs that were read ahead, by key
    dry_run: bool = False
    unstored: list[UnstoredPatch] = field(default_factory=list)  # its own patches
    after_commit: list[Callable[[], object]] = field(default_factory=list)

    @property
    def tfstate(self) -> StateFile:
        if self.contents is None:
            self.contents = ledger.current(self.stack, self.state.id, self.db)
        return self.contents.file

    def blob(self, key: str) -> bytes:
        return self.fetched.get(key) or self.stack.storage.get(key)[0]

    def patches_of(self, versions: Iterable[Version]) -> Iterator[tuple[Version, Patch]]:
        return ledger.patches_of(self.stack, self.db, versions, self.fetched)

    def rows(self, table: type[Row], *conditions: ColumnElement[bool]) -> list[Row]:
        """This state's rows of a table, oldest first."""
        query = select(table).filter_by(state_id=self.state.id).where(*conditions)
        # Asked to sort, a database may walk the whole table in that order.
        return sorted(self.db.scalars(query), key=lambda row: inspect(row).identity or ())

    def rows_under(self, table: type[Rooted], roots: Collection[str]) -> list[Rooted]:
        listed = [table.root.in_(roots)] if len(roots) < MOST_LISTED else []
        return [row for row in self.rows(table, *listed) if row.root in roots]

    @contextmanager
    def acting_as(self, actor: str) -> Iterator[None]:
        """For what this request only happens to notice."""
        caller, self.actor = self.actor, actor
        try:
            yield
        finally:
            self.actor = caller

    def audit(
        self,
        kind: str,
        detail: str = "",
        *,
        project: str | None = None,
        address: Address | str | None = None,
        run: str | None = None,
        others: Iterable[str] = (),
        moved_to: Address | None = None,
    ) -> None:
        recorded = audit.record(
            self.db,
            kind,
            self.actor,
            detail,
            state=self.state.name,
            project=project,
            address=address,
            run=run,
            others=others,
            moved_to=moved_to,
        )
        self.after_commit += [
            partial(self.stack.queue.dispatch, job) for job in webhooks.deliveries(self.db, recorded)
        ]


@contextmanager
def changing(
    stack: Stack, state_id: int, actor: str, *, contents: bool = True, dry_run: bool = False
) -> Iterator[Txn]:
    """Holds the records' mutex: the state's row on PostgreSQL, the whole database on SQLite.

    So the storage is called only before it and after it. A dry run does all the same work, and is rolled back.
    """
    database, touched = stack.database, set[str | int]()
    turn = f"state-{state_id}"
    # On SQLite a mutex keeps other processes from adding a version between the loading and the transaction.
    with database.mutex(turn) if database.is_sqlite else database.local_lock(turn):
        with _begun(stack, state_id, database.write, _LOCKED, contents=contents) as (db, state, loaded):
            txn = Txn(stack, db, state, actor, contents=loaded, dry_run=dry_run)
            event.listen(db, "after_flush", lambda *_: touched.update(parts.touched(db)))
            yield txn
            if dry_run:
                db.rollback()
                return
            db.flush()
            if touched:
                mirror.revise(db, state_id, touched)
        if txn.contents:
            stack.cache.put(state_id, txn.contents)
    for action in txn.after_commit:
        action()
    # The change is committed. What the storage does not take now, the job that marks lapsed leases brings it.
    try:
        ledger.store(stack, txn.unstored)
        if touched:
            mirror.catch_up(stack, state_id, state.name)
    except (PolystateError, SQLAlchemyError) as problem:
        reason = problem.message if isinstance(problem, PolystateError) else type(problem).__name__
        log.warning(
            "The storage is not up to date with state %s, and will be tried again: %s", state.name, reason
        )


@contextmanager
def reading(stack: Stack, state_id: int, *, contents: bool = True) -> Iterator[Txn]:
    """Holds nothing, and saves nothing."""
    with _begun(stack, state_id, stack.database.read, _STATE, contents=contents) as (db, state, loaded):
        yield Txn(stack, db, state, SYSTEM, contents=loaded)


@contextmanager
def _begun(
    stack: Stack,
    state_id: int,
    begin: Callable[[], AbstractContextManager[Session]],
    query: Select[State, str],
    *,
    contents: bool,
) -> Iterator[tuple[Session, State, Cached | None]]:
    """Contents that the cache lacks are loaded between two transactions, so that none waits for the storage."""
    loaded = (stack.cache.get(state_id) or ledger.current(stack, state_id)) if contents else None
    with begin() as db:
        state, key = db.execute(query, {"id": state_id}).one()
        if not loaded or loaded.key == key:
            yield db, state, loaded
            return
    del loaded  # it may be as large as the one to load
    loaded = ledger.current(stack, state_id)
    with begin() as db:
        state, key = db.execute(query, {"id": state_id}).one()
        yield db, state, loaded if loaded.key == key else None
