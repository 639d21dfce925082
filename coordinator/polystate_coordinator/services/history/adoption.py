"""Taking turns with the repos that still write an adopted state with plain Terraform.

The native lock is held while any run may write. It is taken and released only under the shared file's mutex.
Writing runs start under that mutex too, so none can start just as the lock is released.
"""

from datetime import timedelta

from polystate_coordinator.records import State, now
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, changing
from polystate_coordinator.services.ownership import leases
from polystate_coordinator.stack import Stack
from polystate_core.errors import Locked


def take_lock(stack: Stack, state: State) -> None:
    lock = stack.native_lock(state)
    if lock is None:
        return
    # Recorded first, so that a lock taken just before a crash is known, and released later.
    with changing(stack, state.id, SYSTEM, contents=False) as txn:
        if not txn.state.lock_held and (txn.state.lock_busy_since is None or _turn_is_over(txn)):
            txn.state.lock_busy_since = txn.now
        txn.state.lock_held = True
    try:
        lock.acquire(now())
    except Locked:
        with changing(stack, state.id, SYSTEM, contents=False) as txn:
            txn.state.lock_busy_since = None  # plain Terraform is having its turn
        raise


def release_lock_if_idle(stack: Stack, state: State) -> None:
    lock = stack.native_lock(state) if state.lock_held else None
    if lock is None:
        return
    with changing(stack, state.id, SYSTEM, contents=False) as txn:
        leases.lapse(txn)
        # A put that failed half way may have left the file unreadable to plain Terraform, so keep the lock.
        busy = leases.running_writers(txn) or (
            txn.state.flushed != txn.state.version and txn.state.lock_busy_since
        )
    if not busy:
        lock.release()
        with changing(stack, state.id, SYSTEM, contents=False) as txn:
            txn.state.lock_held, txn.state.lock_released_at = False, txn.now


def is_their_turn(txn: Txn) -> bool:
    """Whether new writers must wait: from `max_hold_seconds` until the lock has been free for `turn_seconds`."""
    state = txn.state
    if not state.adopting or state.lock_busy_since is None:
        return False
    overdue = txn.now - state.lock_busy_since > timedelta(seconds=txn.stack.settings.max_hold_seconds)
    return overdue and (state.lock_held or not _turn_is_over(txn))


def _turn_is_over(txn: Txn) -> bool:
    released = txn.state.lock_released_at
    return released is None or txn.now - released >= timedelta(seconds=txn.stack.settings.turn_seconds)
