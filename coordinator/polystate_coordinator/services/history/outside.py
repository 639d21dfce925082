"""Taking in what a writer that bypassed polystate did to the shared file."""

from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import versions
from polystate_coordinator.services.ownership import claims, conflicts
from polystate_core import jsontext
from polystate_core.addresses import AddressSet
from polystate_core.state import patches
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import SERIAL_STEP, StateFile

ACTOR = "outside writer"


def absorb(txn: Txn, found: StateFile, etag: str) -> None:
    """The file always wins, and what it replaced stays in the history to be restored."""
    state = txn.state
    patch = patches.between(txn.tfstate, found)
    reached = min(max(0, (found.serial - state.file_serial) // SERIAL_STEP), state.version - state.flushed)
    _leave_out_lag(txn, patch, state.flushed + reached)
    state.etag, state.file_serial = etag, max(state.file_serial, found.serial - reached * SERIAL_STEP)
    if not patch.touches_file:
        return
    in_step = state.flushed == state.version
    summary = versions.record(txn, "outside", patch)
    if in_step:
        state.flushed = state.version
    # Whoever wrote there still cares for those objects.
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


def _leave_out_lag(txn: Txn, patch: Patch, reached: int) -> None:
    """Where the file holds what it held at version `reached`, it only lags, and nobody else wrote."""
    expected: list[dict[str, bytes | None]] = [{} for _ in patch.parts]
    for version, pending in ledger.patches_of(txn.stack, ledger.since(txn.db, txn.state.id, reached)):
        for known, changes in zip(expected, pending.parts, strict=True):
            for key, (before, after) in changes.items():
                known[key] = after if version.kind == "outside" else known.get(key, before)
    for theirs, known in zip(patch.parts, expected, strict=True):
        for key in known.keys() & theirs.keys():
            if jsontext.same(theirs[key][1], known[key]):
                del theirs[key]
