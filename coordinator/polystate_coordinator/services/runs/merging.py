"""Gathering what the merge of a kept write needs, and recording its result."""

from datetime import timedelta

from polystate_coordinator.records import Run, Upload, Version
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import versions
from polystate_coordinator.services.ownership import claims, leases, outputs
from polystate_coordinator.services.runs import lost_runs
from polystate_core.addresses import AddressSet, parse
from polystate_core.merging import recovery
from polystate_core.merging.recovery import Rights, Sides
from polystate_core.rules.gate import Facts
from polystate_core.rules.ownership import OwnershipView
from polystate_core.state import patches, slices
from polystate_core.state.patches import Patch, Summary
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wire import Recovery


def merge(
    txn: Txn, upload: Upload, file: StateFile, asked: Recovery, facts: Facts, *, project: str, is_admin: bool
) -> tuple[Summary, list[str]]:
    """As asked for in the name of `project`. It tells the gate what it learns, in `facts`."""
    run = upload.run
    scope = AddressSet.parse(run.scope)
    # A file of another lineage, or of a lost run, says nothing about the objects that it lacks.
    has_base = file.lineage == run.project.lineage and not lost_runs.is_lost(run)
    served = _as_served(txn, run, scope) if has_base else {}
    sides = Sides.of(
        served, file, scope, txn.tfstate, ledger.moves_since(txn.db, run.state_id, run.base_version)
    )
    facts.recovered, facts.destroyed = run.id, sides.destroyed
    facts.newer = claims.altered(txn, Version.number > run.base_version)

    view = claims.view(txn, run.project, sides.region.texts(), may_adopt=is_admin)
    delay = upload.created_at - (run.ended_at or txn.now)
    is_timely = not lost_runs.is_lost(run) and delay <= timedelta(
        seconds=txn.stack.settings.late_write_seconds
    )
    rights = Rights(view, project, is_admin, facts.newer if is_timely else None)
    patch = recovery.merge(run.id, sides, rights, {parse(at): side for at, side in asked.choices.items()})
    notes = _claim(txn, run, view, patch) + _take_outputs(txn, run, file, patch)
    if lost_runs.is_lost(run):
        notes.append(
            "What this run was served is lost, so what is added may have been destroyed since. Plan next."
        )
    return versions.record(txn, "recover", patch, project=run.project, run=run), notes


def _claim(txn: Txn, run: Run, view: OwnershipView, patch: Patch) -> list[str]:
    touched = [patches.address_of(key) for key in patch.entries]
    leases.require_free(txn, touched, run.project.name)
    free = [
        at
        for at in touched
        if at.kind == "managed" and not (any(view.disputes(at)) or view.forgotten.covers(at))
    ]
    notes = claims.take(txn, run.project, [] if run.project.retired else free, reserve=False)
    return [] if txn.dry_run else notes


def _take_outputs(txn: Txn, run: Run, file: StateFile, patch: Patch) -> list[str]:
    project = run.project
    overtaken = any(
        each.project == project.name for each in ledger.since(txn.db, run.state_id, run.base_version)
    )
    if overtaken or lost_runs.is_lost(run) or project.retired or file.lineage != project.lineage:
        project.outputs_stale = not project.retired
        return ["The root outputs were left as they are. The next apply brings them up to date."]
    write = slices.sort_upload(file, AddressSet.parse(run.scope), project.private, run.exports)
    outputs.replace(txn, project, write.private, patch)
    return []


def needed(txn: Txn, run: Run) -> list[Version]:
    """The versions whose patches a merge reads."""
    roots = AddressSet.parse(run.scope).roots
    return [v for v in ledger.since(txn.db, run.state_id, run.base_version) if not roots.isdisjoint(v.roots)]


def _as_served(txn: Txn, run: Run, scope: AddressSet) -> dict[str, Entry]:
    """The run's scope as it last saw it: the state now, with every later patch taken back."""
    file = txn.tfstate
    for version, patch in txn.patches_of(reversed(needed(txn, run))):
        undo = Patch({key: (after, before) for key, (before, after) in patch.entries.items()})
        file = patches.apply(file, undo, version.number - 1)
    return slices.served(file, scope)
