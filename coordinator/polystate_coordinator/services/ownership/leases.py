"""The locks that runs hold, and what happens when one stops answering."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import islice

from sqlalchemy import ColumnElement, exists, func, select

from polystate_coordinator.records import Process, Project, Run, Token
from polystate_coordinator.records.runs import run_label
from polystate_coordinator.services.base import jobs, tallies
from polystate_coordinator.services.base.transactions import SYSTEM, Txn
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet
from polystate_core.errors import Locked
from polystate_core.rules import locks, pulses
from polystate_core.rules.locks import Locks, Writer
from polystate_core.rules.runs import ACTIVE, LOST, MAY_COMMIT, when_cut_off
from polystate_core.wire import RunStatus
from polystate_core.wording import NOTHING_CHANGED

AND_MORE = "more, which `polystate runs --active` lists"

_MOST_NAMED = 10
_NEVER = datetime.fromtimestamp(0, UTC)


@lru_cache(maxsize=4096)
def _address_set(texts: tuple[str, ...]) -> AddressSet:
    return AddressSet.parse(texts)


def _locks(
    run_id: str, project: str, scope: Iterable[str], uses: Iterable[str], untouched: Iterable[str] = ()
) -> Locks:
    return Locks(run_id, project, _address_set(tuple(scope)), _address_set(tuple(uses)), frozenset(untouched))


def locks_of(run: Run) -> Locks:
    return _locks(run.id, run.project.name, run.scope, run.uses)


def _writers(txn: Txn, *conditions: ColumnElement[bool]) -> list[Writer]:
    query = (
        select(Run.number, Run.status, Run.actor, Run.id, Project.name, Run.scope, Run.uses, Run.untouched)
        .join(Run.project)
        .where(Run.state_id == txn.state.id, Run.writes, *conditions)
    )
    found = (
        Writer(
            number, status, _locks(run_id, name, *held), f"{run_label(name, run_id, actor)}, {status}", actor
        )
        for number, status, actor, run_id, name, *held in txn.db.execute(query)
    )
    # Not by the database, which would then walk all of the state's runs in that order.
    return sorted(found, key=lambda writer: writer.number)


def writers(txn: Txn, *conditions: ColumnElement[bool]) -> list[Locks]:
    return [writer.locks for writer in _writers(txn, *conditions)]


def running_writers(txn: Txn) -> list[Locks]:
    return writers(txn, Run.status == "running")


def answering_writers(txn: Txn) -> list[Locks]:
    """The running writers, less those whose lease has run out but is not marked yet."""
    return writers(txn, Run.status == "running", Run.heartbeat_at >= _cutoff(txn))


def seconds(txn: Txn) -> float:
    """The setting may have been lowered since a run began, or be lower in this process."""
    longest = select(func.max(Run.lease_seconds)).filter_by(state_id=txn.state.id)
    return max(txn.stack.settings.lease_seconds, txn.db.scalar(longest.where(Run.status.in_(ACTIVE))) or 0)


def _cutoff(txn: Txn) -> datetime:
    """A run that has been silent since before this has lost its lease."""
    if txn.cutoff is None:
        lease = seconds(txn)
        seen = txn.db.scalars(select(Process.seen_at).filter_by(role="coordinator")).all()
        txn.cutoff = (
            txn.now - timedelta(seconds=lease) if pulses.are_trusted(seen, txn.now, lease) else _NEVER
        )
    return txn.cutoff


def line(txn: Txn) -> list[Writer]:
    """The writers that others may have to wait for."""
    stands = Run.status.in_((*ACTIVE, "unlocked")) & ((Run.status != "unlocked") | Run.stopping)
    return _writers(txn, stands, Run.heartbeat_at >= _cutoff(txn))


def blockers(writers: list[Writer], run: Run) -> Iterator[Writer]:
    return locks.in_the_way(writers, locks_of(run), run.number, writes=run.writes)


def in_the_way(writers: list[Writer], run: Run) -> list[str]:
    """For a poll, which has no time to count them all."""
    words = [writer.words for writer in islice(blockers(writers, run), _MOST_NAMED + 1)]
    return words[:_MOST_NAMED] + [AND_MORE] * (len(words) > _MOST_NAMED)


def waits_for(txn: Txn, run: Run) -> list[str]:
    """The runs in this one's way, in words. Call `lapse` first."""
    return [] if run.mode == "read" else in_the_way(line(txn), run)


def require_free(txn: Txn, addresses: Iterable[Address], project: str = "") -> None:
    """For changes made outside a run: they must not pull anything from under a running writer."""
    if txn.dry_run:
        return
    lapse(txn)
    wanted = Locks("", project, AddressSet(addresses), AddressSet())
    for writer in running_writers(txn):
        if wanted.excludes(writer):
            raise Locked(
                f"{writer.project} is applying (run {writer.run})",
                f"{NOTHING_CHANGED}\nTry again when it has finished.",
            )


def supersede(txn: Txn, newcomer: Locks) -> None:
    """From now on, the writes of lost runs that `newcomer` excludes are kept aside, not committed."""
    _supersede(txn, LOST, newcomer.excludes)


def supersede_writers_of(txn: Txn, addresses: Iterable[Address], *, running_too: bool) -> None:
    changed = AddressSet(addresses)
    _supersede(txn, MAY_COMMIT if running_too else LOST, lambda other: changed.overlaps(other.scope))


def _supersede(txn: Txn, statuses: Iterable[RunStatus], is_hit: Callable[[Locks], bool]) -> None:
    may_commit = writers(txn, Run.status.in_(statuses), Run.started_at.is_not(None), ~Run.superseded)
    if ids := [other.run for other in may_commit if is_hit(other)]:
        for run in txn.rows(Run, Run.id.in_(ids)):
            run.superseded = True


def lapse(txn: Txn, revoker: str = SYSTEM) -> None:
    """End the runs that have fallen silent, and those whose token was revoked."""
    revoked = exists().where(Token.id == Run.token_id, Token.revoked_at.is_not(None))
    cutoff = _cutoff(txn)
    query = select(Run).filter_by(state_id=txn.state.id)
    found = txn.db.scalars(query.where(Run.status.in_(ACTIVE), (Run.heartbeat_at < cutoff) | revoked))
    for run in sorted(found, key=lambda each: each.number):
        is_silent = run.heartbeat_at < cutoff
        with txn.acting_as(SYSTEM if is_silent else revoker):
            end(txn, run, when_cut_off(run.status, is_silent=is_silent))


def end(txn: Txn, run: Run, status: RunStatus) -> None:
    wrote = run.writes and run.started_at is not None
    run.status, run.ended_at, run.waiting_for, run.permit = status, txn.now, [], None
    if wrote and run.claimed and status in LOST:
        run.project.warning = (
            f"Run {run.id} of this project stopped without finishing. It may have created objects that the "
            f"state does not record. If it left an errored.tfstate, run: polystate recover {run.id}"
        )
    if run.writes or status not in LOST:
        txn.audit(f"run.{status}", run.command, project=run.project.name, run=run.id)
        tallies.add(txn.db, "runs", txn.state.name, {status: 1})
    if wrote:
        txn.after_commit.append(partial(_outdate_line, txn.stack, txn.state.id))
        jobs.enqueue(txn, "sweep")


def _outdate_line(stack: Stack, state_id: int) -> None:
    if known := stack.lines.get(state_id):
        known.is_outdated = True


def revive(txn: Txn, run: Run) -> None:
    run.status, run.ended_at, run.heartbeat_at = "running", None, txn.now
    withdraw_warning(run)
    if run.writes:
        txn.audit("run.resumed", run.command, project=run.project.name, run=run.id)


def withdraw_warning(run: Run) -> None:
    if run.id in run.project.warning:
        run.project.warning = ""
