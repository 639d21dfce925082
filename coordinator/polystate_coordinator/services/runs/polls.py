"""Answering the polls of waiting runs without the state's mutex, and at a pace that one process can keep."""

import time
from contextlib import AbstractContextManager, nullcontext

from sqlalchemy import select

from polystate_coordinator.queueing import Line
from polystate_coordinator.records import Run
from polystate_coordinator.services.base.transactions import reading
from polystate_coordinator.services.ownership import leases
from polystate_coordinator.stack import Stack

_FIRST = 10  # waiting runs that are never held, shared out among the states
_SHARED_SECONDS = 1.0


def turn(stack: Stack, run_id: str) -> AbstractContextManager[object]:
    """A run that is far back in a queue waits apart for the database, and not in front of a heartbeat."""
    is_far_back = any(run_id in line.rest for line in list(stack.lines.values()))
    return stack.pace.turns if is_far_back else nullcontext()


def in_the_way(stack: Stack, run: Run) -> list[str]:
    """Empty if its turn may have come, which only a transaction can tell for sure.

    A client polls again a second after each answer, so holding the answer is what slows a crowd down.
    """
    lease = run.lease_seconds or stack.settings.lease_seconds
    hold = 0.0 if _is_near_its_turn(stack, run, lease) else stack.pace.hold(most=lease / 8)
    time.sleep(hold)
    line = _line(stack, run.state_id, is_crowded=hold > 0)
    # A writer that is still there may have stopped delaying a plan, by what its own plan leaves alone.
    if run.writes and run.waiting_for and line.words.issuperset({*run.waiting_for} - {leases.AND_MORE}):
        return run.waiting_for
    return leases.in_the_way(line.writers, run) or (line.barred if run.writes else [])


def _is_near_its_turn(stack: Stack, run: Run, lease: float) -> bool:
    line, since = stack.lines.get(run.state_id), time.monotonic() - lease / 4
    states = sum(each.at > since for each in list(stack.lines.values()))
    return line is None or run.number in line.first[: max(1, _FIRST // max(1, states))]


def _line(stack: Stack, state_id: int, *, is_crowded: bool) -> Line:
    def recent() -> Line | None:
        line = stack.lines.get(state_id)
        if line and not line.is_outdated and (is_crowded or len(line.first) == _FIRST):
            return line if time.monotonic() - line.at < _SHARED_SECONDS else None
        return None

    if line := recent():
        return line
    with stack.database.local_lock(f"the queue of state {state_id}"):
        if not (line := recent()):
            with reading(stack, state_id, contents=False) as txn:
                query = select(Run.number, Run.id).filter_by(state_id=state_id, status="waiting")
                ids = dict(txn.db.execute(query).all())
                first = sorted(ids)[:_FIRST]
                rest = {run_id for number, run_id in ids.items() if number not in first}
                line = stack.lines[state_id] = Line(first, rest, leases.line(txn))
        return line


def bar(stack: Stack, run: Run) -> None:
    """The native lock keeps this writer waiting. The next ones to poll need not ask again."""
    if line := stack.lines.get(run.state_id):
        line.barred = run.waiting_for
