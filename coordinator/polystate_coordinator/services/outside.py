"""Taking in what a writer that bypassed polystate did to the shared file."""

from polystate_coordinator.services import claims, conflicts, ledger, versions
from polystate_coordinator.services.transactions import Txn
from polystate_core import jsontext, patches
from polystate_core.addresses import AddressSet
from polystate_core.statefile import StateFile

ACTOR = "outside writer"


def absorb(txn: Txn, found: StateFile, etag: str) -> None:
    """The file always wins, and what it replaced stays in the history to be restored."""
    state = txn.state
    patch = patches.between(txn.file, found)
    # Where the file merely lags behind a version that is still to be put, nobody else wrote.
    for _, pending in ledger.patches_of(txn.stack, ledger.since(txn.db, state.id, state.flushed)):
        for theirs, ours in zip(patch.parts, pending.parts, strict=True):
            for key, (before, _) in ours.items():
                if key in theirs and jsontext.same(theirs[key][1], before):
                    del theirs[key]
    state.etag, state.file_serial = etag, max(state.file_serial, found.serial)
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
