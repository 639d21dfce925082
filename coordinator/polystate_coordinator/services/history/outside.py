"""Taking in what a writer that bypassed polystate did to the shared file."""

from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import versions
from polystate_coordinator.services.ownership import claims, conflicts
from polystate_core.addresses import AddressSet
from polystate_core.merging import outside
from polystate_core.merging.outside import Unwritten
from polystate_core.state.statefile import SERIAL_STEP, StateFile

ACTOR = "outside writer"


def absorb(txn: Txn, found: StateFile, etag: str) -> None:
    """The file always wins, and what it replaced stays in the history to be restored."""
    state = txn.state
    reached = outside.versions_reached(found.serial, state.file_serial, state.version - state.flushed)
    later = ledger.patches_of(txn.stack, ledger.since(txn.db, state.id, state.flushed + reached))
    patch = outside.changes(txn.tfstate, found, (Unwritten(each, v.kind == "outside") for v, each in later))
    state.etag, state.file_serial = etag, max(state.file_serial, found.serial - reached * SERIAL_STEP)
    if not patch.touches_file:
        return
    in_step = state.flushed == state.version
    summary = versions.record(txn, "outside", patch)
    if in_step:
        state.flushed = state.version
    # Someone still manages those objects, so no sweep may drop them as forgotten.
    claims.unforget(txn, AddressSet(summary.altered))
    for project, owned in versions.by_owner(txn, summary.altered).items():
        for claim in owned:
            conflicts.report(
                txn,
                "outside-write",
                str(claim),
                project=project,
                sides=[conflicts.party_of(txn, project)],
                detail=f"A writer that bypassed polystate changed {claim} in version {state.version}. "
                "Resolving the conflict accepts the change.",
                commands=[
                    f"polystate admin restore --project {project} --version {state.version - 1} --state {state.name}"
                ],
            )
