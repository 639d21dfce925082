"""Noticing that a state's records and its mirror do not belong together."""

import logging

from polystate_coordinator.records import State
from polystate_coordinator.services.base import mirror
from polystate_coordinator.services.base.transactions import SYSTEM, changing
from polystate_coordinator.services.ownership import gate
from polystate_coordinator.stack import Stack

log = logging.getLogger(__name__)


def look(stack: Stack, state: State) -> State:
    """Brings the mirror up to date, or else marks the state, which closes the gate until it is mended."""
    behind = mirror.catch_up(stack, state.id, state.name)
    if behind == state.behind:
        return state
    with changing(stack, state.id, SYSTEM, contents=False) as txn:
        is_news, txn.state.behind = txn.state.behind != behind, behind
        if is_news and (problem := gate.mismatch(txn.state)):
            log.warning("%s %s", problem.message, problem.remedy)
            txn.audit("state.mismatched", problem.message)
    return txn.state
