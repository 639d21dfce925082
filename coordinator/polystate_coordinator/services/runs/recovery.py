"""Ending a kept write: merging it against the slice that its run was served, or giving it up."""

from sqlalchemy import select

from polystate_coordinator.records import Conflict, Run, Upload
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn, changing, reading
from polystate_coordinator.services.history import shared_file, versions
from polystate_coordinator.services.ownership import (
    claims,
    conflict_facts,
    conflict_rows,
    conflicts,
    gate,
    leases,
    projects,
)
from polystate_coordinator.services.runs import lost_runs, merging, runs, writes
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet
from polystate_core.errors import Invalid, NotFound, WrongMoment
from polystate_core.listings import ConflictRow
from polystate_core.rules import conflicts as conflict_rules
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import runs as run_rules
from polystate_core.rules.conflicts import KINDS, Cause
from polystate_core.rules.gate import Kind
from polystate_core.state import slices, statefile
from polystate_core.state.loading import faults, files
from polystate_core.state.statefile import StateFile
from polystate_core.wire import Changes, Recovery
from polystate_core.wording import NOTHING_CHANGED


def keep(stack: Stack, state_id: int, caller: Caller, project: str, run_id: str, data: bytes) -> Changes:
    """Take in an errored.tfstate. Terraform writes one only as it exits, so the run is over."""
    with reading(stack, state_id, contents=False) as txn:
        if known := _known(txn, caller, run_id, project):
            writes.require_writer(known)
    stored = writes.store(stack, txn.state, data)
    with changing(stack, state_id, caller.actor) as txn:
        _take_in(txn, lost_runs.find_or_make(txn, run_id, projects.find(txn, project)), stored)
    return Changes()


def _known(txn: Txn, caller: Caller, run_id: str, project: str) -> Run | None:
    """None for a run that an admin says a restore has lost. From anybody else, it is more likely a slip."""
    if txn.db.scalar(select(Run.number).filter_by(id=run_id)):
        return runs.find(txn, run_id, project)
    if caller.role != "admin":
        raise NotFound(
            f"Project {project} has no run {run_id}.",
            "`polystate runs` lists them. If the database has been restored from before that run, "
            "run this again with an admin's token.",
        )
    return None


def _take_in(txn: Txn, run: Run, stored: writes.Stored) -> None:
    if stored.file.lineage != run.project.lineage:
        raise Invalid(
            f"That file is not a state of project {run.project.name}: its lineage differs.", NOTHING_CHANGED
        )
    if run_rules.may_finish(run.status, "failed"):
        leases.end(txn, run, "failed")
    if not stored.repeat_of(txn, run):
        writes.keep_aside(txn, run, stored, "Terraform could not upload it, and left it as errored.tfstate")


def preview(
    stack: Stack, state_id: int, caller: Caller, project: str, run_id: str, asked: Recovery, data: bytes
) -> Changes:
    """What handing in an errored.tfstate and recovering it would do."""
    fetched = _fetch(stack, state_id, run_id)
    with shared_file.editing(stack, state_id, caller.actor, dry_run=True) as txn:
        txn.fetched = fetched
        run = _known(txn, caller, run_id, project) or lost_runs.find_or_make(
            txn, run_id, projects.find(txn, project)
        )
        writes.require_writer(run)
        stored = writes.read(stack, state_id, data, "")
        _take_in(txn, run, stored)
        return _recover(txn, run, caller, project, asked, stored.file)


def recover(
    stack: Stack, state_id: int, caller: Caller, project: str, run_id: str, asked: Recovery
) -> Changes:
    shared_file.sync(stack, state_id)
    transaction = changing if asked.discard else shared_file.editing
    fetched = {} if asked.discard else _fetch(stack, state_id, run_id)
    with transaction(stack, state_id, caller.actor, dry_run=asked.dry_run) as txn:
        txn.fetched = fetched
        return _recover(txn, _find(txn, run_id, project, by_heir=not asked.discard), caller, project, asked)


def _fetch(stack: Stack, state_id: int, run_id: str) -> dict[str, bytes]:
    """What a merge reads from the storage: the run's newest kept write, and the patches since it was served."""
    with reading(stack, state_id, contents=False) as txn:
        needed = [version for run in txn.rows(Run, Run.id == run_id) for version in merging.needed(txn, run)]
        kept = txn.rows(Upload, Upload.run_id == run_id, Upload.status.in_(("kept", "resolved")))
    newest = sorted(kept, key=lambda upload: (upload.serial, upload.id))[-1:]
    return ledger.fetch(stack, needed) | {
        each.key: stack.storage.get(each.key)[0] for each in newest if each.key
    }


def _find(txn: Txn, run_id: str, project: str, *, by_heir: bool) -> Run:
    """A project that has been given a part of a run's scope may merge its write too."""
    for _, run, scope in conflict_facts.kept_writes(txn) if by_heir else ():
        if run.id == run_id:
            owners = claims.owners(txn, scope.roots)
            if scope.overlaps(address for address, owner in owners.items() if owner.project == project):
                return run
    return runs.find(txn, run_id, project)


def _recover(
    txn: Txn, run: Run, caller: Caller, project: str, asked: Recovery, given: StateFile | None = None
) -> Changes:
    uploads = txn.rows(Upload, Upload.run_id == run.id)
    # What an admin resolved can still be merged, until it expires.
    kept = [each for each in uploads if each.status in ("kept", "resolved") and each.key is not None]
    if not uploads:
        raise NotFound(
            f"Run {run.id} uploaded nothing.", "If it left an errored.tfstate, name that with --file."
        )
    if not kept:
        return Changes([f"Run {run.id} has no kept write: there is nothing left to recover."])
    if asked.discard:
        with gate.judging(txn, {Kind.ORPHAN}, []):
            close(txn, run, "discarded", "The write was discarded.")
        return Changes([f"The write of run {run.id} {'would be' if txn.dry_run else 'was'} discarded."])
    # A run's writes build on each other, so the newest holds them all.
    newest = max(kept, key=lambda upload: (upload.serial, upload.id))
    file = statefile.parse(txn.blob(newest.key)) if newest.key else given
    assert file is not None
    current, remedy = txn.tfstate, faults.mending_a_write(run.id, newest.key)
    found = slices.new_faults(
        files.in_state(file, current), current, AddressSet.parse(run.scope), run.project.private
    )
    faults.refuse(found, f"The write of run {run.id}", remedy)
    # What the run did has happened, and where both sides changed an object, the caller has chosen.
    consent = gate_rules.consent(Kind.DROP, Kind.DEPENDENTS, allow_duplicates=asked.allow_duplicates)
    notes, before = list[str](), txn.state.version
    with gate.judging(txn, consent, notes) as facts:
        summary, told = merging.merge(
            txn, newest, file, asked, facts, project=project, is_admin=caller.role == "admin"
        )
        faults.refuse(files.added(current, txn.tfstate), "Merged with later writes, the state", remedy)
        notes += told
        close(txn, run, "recovered", "The write was recovered.")
    return versions.as_changes(txn, summary, before, notes)


def resolve(
    stack: Stack, state_id: int, actor: str, conflict_id: int, note: str, shown: str | None = None
) -> ConflictRow:
    """Close any conflict, and leave the state as it is."""
    with changing(stack, state_id, actor) as txn:
        conflict = conflicts.find(txn, conflict_id)
        gate_rules.require_as_shown(conflict_rules.facts(*conflict_rows.describe(txn, [conflict])), shown)
        if conflict.status == "open" and KINDS[conflict.kind].needs_note and not note:
            raise WrongMoment(
                f"Conflict {conflict_id} stands for a write that may be the only record of live objects.",
                "\n  ".join(
                    ["Give a --note to let applies go on without it, or run one of:", *conflict.commands]
                ),
            )
        if conflict.status == "open" and Cause.WRITE_ENDED in KINDS[conflict.kind].closed_by:
            with gate.judging(txn, {Kind.ORPHAN}, []):
                close(txn, runs.find(txn, conflict.subject), "resolved", note)
        elif conflict.status == "open":
            conflicts.close(txn, [conflict], note)
        return conflict_rows.describe(txn, [conflict])[0]


def close(txn: Txn, run: Run, how: str, note: str) -> None:
    for upload in txn.rows(Upload, Upload.run_id == run.id, Upload.status.in_(("kept", "resolved"))):
        upload.status = how
    run.superseded, run.stopping = True, False
    leases.withdraw_warning(run)
    txn.audit(f"write.{how}", project=run.project.name, run=run.id)
    conflicts.close(txn, conflicts.closable(txn, Cause.WRITE_ENDED, Conflict.subject == run.id), note)
