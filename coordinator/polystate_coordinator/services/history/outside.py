"""Taking in what a writer that bypassed polystate did to the shared file."""

import logging
from typing import NamedTuple

from polystate_coordinator.records import Project, State, Version
from polystate_coordinator.services.base import ledger, parts
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import older_copies, versions
from polystate_coordinator.services.history.older_copies import Loss
from polystate_coordinator.services.ownership import claims, conflict_facts, conflicts
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet
from polystate_core.merging import outside
from polystate_core.merging.outside import Unwritten
from polystate_core.rules.conflicts import way_to_restore
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import SERIAL_STEP, StateFile

log = logging.getLogger(__name__)

ACTOR = "outside writer"

_MOST_FETCHED = 50


class Absorbed(NamedTuple):
    patch: Patch
    altered: list[Address]
    flushed: int  # the version that the file held before
    steps_behind: int
    is_our_own: bool


def fetch(stack: Stack, state: State, found: StateFile) -> dict[str, bytes]:
    """The patches of the versions that the file lacks: those not yet put, and those that an older copy took out."""
    steps = min(outside.steps_behind(found.serial, state.file_serial), _MOST_FETCHED)
    with stack.database.read() as db:
        lacking = ledger.since(db, state.id, state.flushed - 2 * steps)  # not every version raises the serial
    return ledger.fetch(stack, lacking)


def absorb(txn: Txn, found: StateFile, etag: str) -> Absorbed | None:
    """The file always wins, and what it replaced stays in the history to be restored."""
    state = txn.state
    flushed, behind = state.flushed, outside.steps_behind(found.serial, state.file_serial)
    reached = outside.versions_reached(found.serial, state.file_serial, state.version - state.flushed)
    is_our_own = outside.is_beyond_records(found.serial, state.file_serial, state.version - state.flushed)
    later = txn.patches_of(ledger.since(txn.db, state.id, state.flushed + reached))
    patch = outside.changes(txn.tfstate, found, (Unwritten(each, v.kind == "outside") for v, each in later))
    state.etag, state.file_serial = etag, max(state.file_serial, found.serial - reached * SERIAL_STEP)
    if not patch.touches_file:
        return None
    in_step = state.flushed == state.version
    summary = versions.record(txn, "outside", patch)
    if in_step:
        state.flushed = state.version
    # Someone still manages those objects, so no sweep may drop them as forgotten.
    claims.unforget(txn, AddressSet(summary.altered))
    return Absorbed(patch, summary.altered, flushed, behind, is_our_own)


def report(txn: Txn, absorbed: Absorbed) -> None:
    """Open the conflicts for what `absorb` has just recorded, in the same transaction."""
    state = txn.state
    if absorbed.is_our_own:
        _report_our_own(txn, absorbed.altered)
        return
    losses = list(older_copies.losses(txn, *absorbed[:4])) if absorbed.steps_behind else []
    for loss in losses:
        _report_loss(txn, loss)
    told = {loss.address for loss in losses}
    for project, owned in versions.by_owner(txn, absorbed.altered).items():
        for claim in (each for each in owned if each not in told):
            conflicts.report(
                txn,
                "outside-write",
                str(claim),
                project=project,
                sides=[conflict_facts.party_of(txn, project)],
                detail=f"A writer that bypassed polystate changed {claim} in version {state.version}. "
                "Resolving the conflict accepts the change.",
                commands=[way_to_restore(state.name, project, state.version, {})],
            )


def _report_our_own(txn: Txn, altered: list[Address]) -> None:
    """Taking these back would drop what was acknowledged, so that is not advised."""
    name = txn.state.name
    told = (
        f"The shared file of state {name} has writes that its records lack, as after a restore from a backup."
    )
    log.warning(told)
    txn.audit("state.mismatched", told)
    for each in txn.rows(Project, ~Project.retired):
        each.outputs_stale = True
    for project, owned in versions.by_owner(txn, altered).items():
        for claim in owned:
            conflicts.report(
                txn,
                "outside-write",
                str(claim),
                project=project,
                subject=parts.OUR_OWN,
                sides=[conflict_facts.party_of(txn, project)],
                detail=f"{claim} was written after the backup that the database was restored from. That is recorded "
                f"as version {txn.state.version}. Mending the state accepts all such writes.",
                commands=[f"polystate admin state mend {name}"],
            )


def subject(version: int) -> str:
    """Of a conflict on lost writes. It keeps a later outside write from being counted as a repeat."""
    return f"older copy {version}"


def _report_loss(txn: Txn, loss: Loss) -> None:
    state = txn.state
    named = ", ".join(map(_label, loss.versions)) + (", and perhaps earlier ones" if loss.has_earlier else "")
    conflicts.report(
        txn,
        "outside-write",
        str(loss.address),
        project=loss.project,
        subject=subject(state.version),
        sides=[conflict_facts.party_of(txn, loss.project)],
        detail=f"An older copy was put over the shared file, and is recorded as version {state.version}. "
        f"These acknowledged writes to {loss.address} have left the file: {named}. "
        "Undoing that version brings them back. Resolving the conflict gives them up.",
        commands=[f"polystate admin restore --undo {state.version} --state {state.name}"],
    )


def _label(version: Version) -> str:
    return f"version {version.number} ({f'run {version.run_id}' if version.run_id else version.kind})"
