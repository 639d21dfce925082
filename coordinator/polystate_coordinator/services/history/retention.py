"""Taking snapshots, and removing what is older than the retention period and needed by nothing."""

import uuid
from datetime import datetime, timedelta

from sqlalchemy import delete, func, or_, select
from sqlalchemy.orm import aliased

from polystate_coordinator.records import (
    FailedLogin,
    Job,
    Plan,
    Process,
    Project,
    Proposal,
    Run,
    State,
    Token,
    Upload,
    Version,
    now,
)
from polystate_coordinator.services.base import ledger, mirror
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, changing, reading
from polystate_coordinator.services.history import mismatch, shared_file
from polystate_coordinator.stack import Stack
from polystate_core.rules import runs as run_rules

_DAY = timedelta(days=1)
_IN_FLIGHT = timedelta(hours=1)  # a stored object may wait this long for its record
_VERSIONS_PER_SNAPSHOT = 200
_RUNS_AT_ONCE = 500


def expire(stack: Stack, state_id: int) -> None:
    period = timedelta(seconds=stack.settings.retention_seconds)
    with stack.database.read() as db:
        state = db.get_one(State, state_id)
    if not state.behind:
        mirror.revise_all(stack, state_id)  # a coordinator of an earlier release records no revision
    if mismatch.look(stack, state).behind or not shared_file.trim(stack, state):
        return
    if _needs_snapshot(stack, state_id, now() - min(period, _DAY)):
        snapshot(stack, state_id)
    with changing(stack, state_id, SYSTEM, contents=False) as txn:
        cutoff = txn.now - period
        keys = [*_expire_versions(txn, cutoff), *_expire_uploads(txn, cutoff)]
        busy = select(Run.project_id).where(Run.state_id == state_id, Run.status.in_(run_rules.ACTIVE))
        idle = select(Project.id).where(Project.state_id == state_id, Project.id.not_in(busy))
        txn.db.execute(delete(Plan).where(Plan.created_at < cutoff, Plan.project_id.in_(idle)))
        planned = select(Plan.run_id).where(Plan.run_id == Proposal.run_id).exists()
        txn.db.execute(
            delete(Proposal).filter_by(state_id=state_id).where(Proposal.created_at < cutoff, ~planned)
        )
    for key in keys:
        stack.storage.delete(key)
    while _expire_runs(stack, state_id, cutoff):
        pass
    _remove_unrecorded(stack, state_id, now() - max(period, _IN_FLIGHT))


def _needs_snapshot(stack: Stack, state_id: int, cutoff: datetime) -> bool:
    with reading(stack, state_id, contents=False) as txn:
        newer = ledger.since(txn.db, state_id, txn.state.snapshot_version)
    return bool(newer) and (len(newer) >= _VERSIONS_PER_SNAPSHOT or newer[0].at < cutoff)


def snapshot(stack: Stack, state_id: int) -> None:
    """A lost file is rebuilt from the snapshot and the patches after it, so only older patches may go."""
    with stack.database.read() as db:
        state = db.get_one(State, state_id)
    file, key = ledger.current(stack, state_id).file, f"{state.blobs}snapshots/{uuid.uuid4().hex}.tfstate"
    stack.storage.put(key, file.pieces())
    with changing(stack, state_id, SYSTEM, contents=False) as txn:
        if file.serial >= txn.state.snapshot_version:
            txn.state.snapshot_version, txn.state.snapshot_key = file.serial, key


def _expire_versions(txn: Txn, cutoff: datetime) -> list[str]:
    state = txn.state
    # Recovering a write needs every patch since its run was served.
    has_kept_write = Run.id.in_(select(Upload.run_id).filter_by(state_id=state.id, status="kept"))
    may_upload = Run.ended_at > txn.now - timedelta(seconds=txn.stack.settings.late_write_seconds)
    needs_patches = or_(has_kept_write, Run.status == "running", Run.status.in_(run_rules.LOST) & may_upload)
    needed = txn.db.scalar(
        select(func.min(Run.base_version)).where(Run.state_id == state.id, Run.writes, needs_patches)
    )
    current = (
        select(func.max(Version.number)).filter_by(state_id=state.id).where(Version.project.is_not(None))
    )
    old = txn.rows(
        Version,
        ~Version.expired,
        Version.at < cutoff,
        Version.number.between(2, min(state.snapshot_version, state.flushed, needed or state.version)),
        Version.number.not_in(current.group_by(Version.project)),
    )
    for version in old:
        version.expired = True
    return [version.key for version in old]


def _expire_uploads(txn: Txn, cutoff: datetime) -> list[str]:
    old = txn.rows(Upload, Upload.key.is_not(None), Upload.status != "kept", Upload.created_at < cutoff)
    keys = [upload.key for upload in old if upload.key]
    for upload in old:
        upload.key = None
    return keys


def _expire_runs(stack: Stack, state_id: int, cutoff: datetime) -> bool:
    """A batch of them. A writer that did not end well stays, since its errored.tfstate may yet turn up."""
    cutoff = min(cutoff, now() - timedelta(seconds=stack.settings.late_write_seconds))
    later = aliased(Run)
    newest = select(func.max(later.number)).where(later.project_id == Run.project_id, later.writes)
    needed = (
        select(Plan.id).where(Plan.run_id == Run.id).exists()
        | select(Proposal.id).where(Proposal.run_id == Run.id).exists()
        | select(Upload.id).where(Upload.run_id == Run.id, Upload.key.is_not(None)).exists()
    )
    old = select(Run.id).where(
        Run.state_id == state_id,
        Run.ended_at < cutoff,
        Run.status.in_(("done", "refused")) | ~Run.writes | Run.started_at.is_(None),
        ~Run.writes | (Run.number < newest.scalar_subquery()),
        ~needed,
    )
    with changing(stack, state_id, SYSTEM, contents=False) as txn:
        ids = txn.db.scalars(old.limit(_RUNS_AT_ONCE)).all()
        txn.db.execute(delete(Upload).where(Upload.run_id.in_(ids)))
        txn.db.execute(delete(Run).where(Run.id.in_(ids)))
    return len(ids) == _RUNS_AT_ONCE


def _remove_unrecorded(stack: Stack, state_id: int, cutoff: datetime) -> None:
    """Old snapshots and parts of the mirror, and what a crash left with no record."""
    with stack.database.read() as db:
        state = db.get_one(State, state_id)
        patches = select(Version.key).filter_by(state_id=state_id, expired=False).where(Version.number > 1)
        uploads = select(Upload.key).filter_by(state_id=state_id)
        recorded = {state.snapshot_key, *db.scalars(patches), *db.scalars(uploads)}
    old = sorted((written, key) for key, written in stack.storage.list(state.blobs) if written < cutoff)
    # A backup of the database from within the period may name the snapshot that was current as it began.
    recorded.update([key for _, key in old if key.startswith(f"{state.blobs}snapshots/")][-1:])
    if head := mirror.find(stack.storage, state.name).head:
        recorded.update(each.key for each in head.parts.values())
        old += [(at, key) for key, at in stack.storage.list(mirror.shelf(state.name)) if at < cutoff]
    for _, key in old:
        if key not in recorded:
            stack.storage.delete(key)


def tidy(stack: Stack) -> None:
    """Rows that belong to no state."""
    yesterday, cutoff = now() - _DAY, now() - timedelta(seconds=stack.settings.retention_seconds)
    with stack.database.write() as db:
        db.execute(delete(Job).where(Job.status.in_(("done", "cancelled")), Job.created_at < yesterday))
        db.execute(delete(Job).where(Job.status == "failed", Job.created_at < min(yesterday, cutoff)))
        newest = select(func.max(Process.seen_at)).filter_by(role="coordinator").scalar_subquery()
        db.execute(delete(Process).where(Process.seen_at < yesterday, Process.seen_at < newest))
        db.execute(delete(FailedLogin).where(FailedLogin.at < yesterday))
        db.execute(delete(Token).where(Token.binding_id.is_not(None), Token.expires_at < yesterday))
