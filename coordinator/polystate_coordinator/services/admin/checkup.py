"""The doctor's examination of a served state."""

from contextlib import suppress

from polystate_coordinator.services.base.transactions import reading
from polystate_coordinator.services.history import shared_file
from polystate_coordinator.stack import Stack
from polystate_core.doctor import examination
from polystate_core.errors import BrokenState
from polystate_core.findings import Report


def examine(stack: Stack, state_id: int) -> Report:
    # A broken file must still be examined.
    with suppress(BrokenState):
        shared_file.sync(stack, state_id, whole=True)
    with reading(stack, state_id, contents=False) as txn:
        shared = stack.shared_file(txn.state)
    return examination.examine(shared.get()[0])
