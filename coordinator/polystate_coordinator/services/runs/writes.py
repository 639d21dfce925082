"""Terraform's backend: serving a run its slice, and committing or keeping what it uploads."""

import hashlib
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import bindparam, select
from sqlalchemy.orm import joinedload, undefer_group

from polystate_coordinator.records import Project, Run, State, Upload
from polystate_coordinator.services.base import tallies
from polystate_coordinator.services.base.transactions import Txn, changing, reading
from polystate_coordinator.services.history import shared_file, versions
from polystate_coordinator.services.ownership import claims, conflicts, ejections, gate, outputs
from polystate_coordinator.services.runs import approvals
from polystate_coordinator.services.runs.checked_request import CheckedRequest
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet
from polystate_core.errors import BrokenState, Refused, WrongMoment
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import runs as run_rules
from polystate_core.rules.gate import Kind
from polystate_core.state import patches, slices, statefile
from polystate_core.state.loading import faults, files
from polystate_core.state.patches import Patch
from polystate_core.state.statefile import StateFile
from polystate_core.wire import Changes

# With all that a read or a write of its slice needs, in one statement.
_RUN = (
    select(Run)
    .where(Run.number == bindparam("number"))
    .options(undefer_group("intent"), joinedload(Run.project).undefer(Project.packed_private))
)


def slice_of(stack: Stack, run: Run) -> bytes:
    if not run_rules.may_read(run.status, superseded=run.superseded):
        raise WrongMoment(
            f"Run {run.id} is {'superseded' if run.superseded else run.status}, so it cannot read."
        )
    with reading(stack, run.state_id) as txn:
        run = txn.db.scalars(_RUN, {"number": run.number}).one()
        scope, project = AddressSet.parse(run.scope), run.project
        file = txn.tfstate if run.writes and run.claimed else _readable(txn, run, scope)
        return slices.cut(
            file, scope, project.private, exports=run.exports, lineage=project.lineage, serial=run.serial
        )


def _readable(txn: Txn, run: Run, scope: AddressSet) -> StateFile:
    """A run that has taken no claim may find that its scope has become another project's."""
    if all(map(claims.of(txn, run.project).covers, scope)):
        return txn.tfstate
    view = claims.view(txn, run.project, run.scope, may_adopt=run.may_adopt)
    for dispute in (each for address in scope for each in view.disputes(address)):
        raise WrongMoment(
            f"{dispute.address} has changed hands since run {run.id} began.", "Start a new run."
        )
    hidden = Patch(patches.entry_changes(view.unowned_data(scope), {}))
    return patches.apply(txn.tfstate, hidden, txn.tfstate.serial)


@dataclass(frozen=True)
class Stored:
    """An upload that is whole, and safe in storage."""

    file: StateFile
    digest: str
    key: str  # empty in a dry run, which stores nothing
    faults: list[faults.Fault]  # found before the state's mutex is taken

    def row(self, txn: Txn, run: Run, status: str) -> Upload:
        row = Upload(state_id=run.state_id, run=run, digest=self.digest, key=self.key, status=status)
        row.serial = self.file.serial
        txn.db.add(row)
        return row

    def repeat_of(self, txn: Txn, run: Run) -> Upload | None:
        """The record of an upload that has been seen before, or that a later one of its run overtook."""
        earlier = txn.rows(Upload, Upload.run_id == run.id)
        if same := next((row for row in earlier if row.digest == self.digest), None):
            return same
        overtaken = any(row.status == "committed" and row.serial > self.file.serial for row in earlier)
        return (
            self.row(txn, run, "outdated") if overtaken and self.file.lineage == run.project.lineage else None
        )


def require_writer(run: Run) -> None:
    # A plan's token must not be able to block applies by having a write kept.
    if not run.writes or run.started_at is None:
        raise Refused(f"Run {run.id} was never allowed to write.", "Nothing was changed.")


def read(stack: Stack, state_id: int, data: bytes, key: str) -> Stored:
    file = statefile.parse(data, max_depth=stack.settings.max_json_depth)
    cached = stack.cache.get(state_id)
    found = files.in_state(file, cached.file if cached else None)
    return Stored(file, hashlib.sha256(data).hexdigest(), key, found)


def store(stack: Stack, state: State, data: bytes) -> Stored:
    key = f"{state.blobs}uploads/{uuid.uuid4().hex}.tfstate"
    stored = read(stack, state.id, data, key)
    stack.storage.put(key, data)
    return stored


def accept(stack: Stack, run: Run, data: bytes) -> Changes:
    arrived = time.monotonic()
    require_writer(run)
    if run.mode == "edit" and _is_dry(stack, run):
        return _judge(stack, run, read(stack, run.state_id, data, ""))
    with stack.database.read() as db:
        state = db.get_one(State, run.state_id)
    stored, notes = store(stack, state, data), list[str]()
    if run.status != "running":
        # It held no lock meanwhile, so plain Terraform may have written.
        with suppress(BrokenState):
            shared_file.sync(stack, run.state_id)
    shared_file.precede_write(stack, run.state_id)
    with changing(stack, run.state_id, run.actor) as txn:
        run = txn.db.scalars(_RUN, {"number": run.number}).one()
        repeated = stored.repeat_of(txn, run)
        upload = repeated or _commit(txn, run, stored, notes)
        if not repeated and upload.status == "committed":
            tallies.observe(txn.db, "commit", txn.state.name, time.monotonic() - arrived)
    if upload.status in ("kept", "discarded", "resolved"):
        raise WrongMoment(
            f"The write was kept aside: {upload.reason}.", f"To merge it, run: polystate recover {run.id}"
        )
    shared_file.follow_write(stack, txn.state)
    return Changes(notes)


def _is_dry(stack: Stack, run: Run) -> bool:
    with stack.database.read() as db:
        return db.get_one(Run, run.number).asked.dry_run


def _judge(stack: Stack, run: Run, stored: Stored) -> Changes:
    notes = list[str]()
    with changing(stack, run.state_id, run.actor, dry_run=True) as txn:
        if reason := _commit(txn, txn.db.get_one(Run, run.number), stored, notes).reason:
            raise WrongMoment(f"The write would be kept aside: {reason}.")
    return Changes(notes)


def _commit(txn: Txn, run: Run, stored: Stored, notes: list[str]) -> Upload:
    scope = AddressSet.parse(run.scope)
    write = slices.sort_upload(stored.file, scope, run.project.private, run.exports)
    unloadable = slices.new_faults(stored.faults, txn.tfstate, scope, run.project.private)
    if run.mode == "edit":
        faults.refuse(unloadable, "The edited state")
    if unloadable:
        return keep_aside(txn, run, stored, f"it would not load, because {faults.summary(unloadable)}")
    if reason := _objection(txn, run, stored.file, write):
        return keep_aside(txn, run, stored, reason)
    run.serial = stored.file.serial
    if run.mode == "edit":
        # An edit changes no infrastructure, so refusing it loses nothing. Its client has judged what it drops.
        asked = run.asked
        consent = gate_rules.consent(
            Kind.DROP, allow_dependents=asked.allow_dependents, allow_duplicates=asked.allow_duplicates
        )
        ejections.merge_back(txn, run)
        with gate.judging(txn, consent, notes) as facts:
            facts.destroyed = scope if asked.ejection else AddressSet()
            notes += approvals.take_claims(CheckedRequest(txn, run))
            _merge(txn, run, scope, write)
    else:
        _merge(txn, run, scope, write)  # its plan was judged, and what it did has happened
    run.base_version = txn.state.version
    return stored.row(txn, run, "committed")


def _merge(txn: Txn, run: Run, scope: AddressSet, write: slices.Write) -> None:
    patch = Patch(slices.merge(txn.tfstate, scope, write.entries))
    # Terraform also uploads when nothing has changed. A version for that would void saved plans.
    if outputs.replace(txn, run.project, write.private, patch) or patch.entries:
        versions.record(txn, "write", patch, project=run.project, run=run)


def _objection(txn: Txn, run: Run, file: StateFile, write: slices.Write) -> str | None:
    if write.strays:
        return f"it holds {write.strays[0]}, which is outside the run's scope"
    if reason := run_rules.why_not_commit(run.status, superseded=run.superseded):
        return reason
    if run.mode == "apply" and not run.claimed:
        return "the run never recorded its plan"
    if file.lineage != run.project.lineage:
        return "it has another lineage than the slice that the run was served"
    if file.serial < run.serial:
        return "it is older than the slice that the run was served"
    if txn.rows(Upload, Upload.run_id == run.id, Upload.status == "kept"):
        return "an earlier write of the run was kept aside"
    return None


def keep_aside(txn: Txn, run: Run, stored: Stored, reason: str) -> Upload:
    upload = stored.row(txn, run, "kept")
    upload.reason = reason
    report_kept(txn, run, reason)
    return upload


def report_kept(txn: Txn, run: Run, reason: str) -> None:
    project = run.project.name
    conflicts.report(
        txn,
        "kept-write",
        run.scope[0] if run.scope else "",
        project=project,
        subject=run.id,
        sides=[run.party],
        detail=f"A write of run {run.id} was kept aside: {reason}.",
        commands=[f"polystate recover {run.id}{flag}  # in {project}'s repo" for flag in ("", " --discard")],
    )
