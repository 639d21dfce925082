"""Answering the polls of waiting runs without the state's mutex, and at a pace that one process can keep."""

import time

from polystate_coordinator.queueing import Line
from polystate_coordinator.records import Run
from polystate_coordinator.services.base.transactions import reading
from polystate_coordinator.services.ownership import leases
from polystate_coordinator.stack import Stack

_LONG_LINE = 10
_LOOK_SECONDS = 0.5  # between two looks at a long line, or by a poll that is held


def in_the_way(stack: Stack, run: Run) -> list[str]:
    """Empty if its turn may have come, which only a transaction can tell for sure.

    A client polls again a second after each answer, so holding the answer is what slows a crowd down.
    """
    hold = stack.pace.hold(most=stack.settings.lease_seconds / 8)
    until, words = time.monotonic() + hold, run.waiting_for
    while True:
        line = _line(stack, run.state_id, is_crowded=hold > _LOOK_SECONDS / 10)
        standing = [each for each in words if each in line.words]
        is_last_look = time.monotonic() >= until
        if not standing or (is_last_look and standing != words):
            standing = leases.in_the_way(line.writers, run) or (line.barred if run.writes else [])
        if is_last_look or not standing:
            return standing
        words = standing
        time.sleep(min(_LOOK_SECONDS, max(0, until - time.monotonic())))


def _line(stack: Stack, state_id: int, *, is_crowded: bool) -> Line:
    def recent() -> Line | None:
        line = stack.lines.get(state_id)
        is_worth_sharing = line and (is_crowded or len(line.writers) >= _LONG_LINE)
        return line if line and is_worth_sharing and time.monotonic() - line.at < _LOOK_SECONDS else None

    if line := recent():
        return line
    with stack.database.local_lock(f"the queue of state {state_id}"):
        if not (line := recent()):
            with reading(stack, state_id, contents=False) as txn:
                line = stack.lines[state_id] = Line(leases.line(txn))
        return line


def bar(stack: Stack, run: Run) -> None:
    """The native lock keeps this writer waiting. The next ones to poll need not ask again."""
    if line := stack.lines.get(run.state_id):
        line.barred = run.waiting_for
