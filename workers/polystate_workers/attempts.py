"""The jobs, and one attempt at one of them. RQ workers and a coordinator without Redis both run these."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import cast

import msgspec
from sqlalchemy import ColumnElement, update
from sqlalchemy.orm import Session

from polystate_coordinator import logs
from polystate_coordinator.queues import JobName
from polystate_coordinator.records import Job, now
from polystate_coordinator.services.access import revocations
from polystate_coordinator.services.admin import sweeps
from polystate_coordinator.services.base import jobs, ledger
from polystate_coordinator.services.base.transactions import SYSTEM, changing
from polystate_coordinator.services.history import mismatch, retention, shared_file, states
from polystate_coordinator.services.ownership import leases
from polystate_coordinator.stack import Stack
from polystate_core.errors import Locked, PolystateError
from polystate_workers import delivery

log = logging.getLogger(__name__)

_ATTEMPTS = 8


def _mark_lapsed_leases(stack: Stack, job: Job) -> None:
    state_id = states.find(stack, job.subject)
    with changing(stack, state_id, SYSTEM, contents=False) as txn:
        leases.lapse(txn)
    ledger.store_patches(stack, state_id)
    mismatch.look(stack, txn.state)
    # A flush finishes a put that a crash cut off, and releases the native lock if no run needs it.
    if txn.state.lock_held or txn.state.flushed != txn.state.version:
        shared_file.flush(stack, state_id)


def _tidy(stack: Stack, _: Job) -> None:
    revocations.reconcile(stack)
    retention.tidy(stack)


JOBS: dict[JobName, Callable[[Stack, Job], object]] = {
    "sweep": lambda stack, job: sweeps.sweep(stack, states.find(stack, job.subject), job.actor),
    "leases": _mark_lapsed_leases,
    "retention": lambda stack, job: retention.expire(stack, states.find(stack, job.subject)),
    "tidy": _tidy,
    "webhook": lambda stack, job: delivery.send(stack, *map(int, job.subject.split("/"))),
}


def perform(stack: Stack, job_id: int) -> None:
    """Does nothing unless the job is waiting and due, so an id may be queued any number of times."""
    take = update(Job).where(Job.id == job_id, is_due(stack))
    with stack.database.write() as db:
        job = db.scalar(
            take.values(status="running", started_at=now(), attempts=Job.attempts + 1).returning(Job)
        )
    if job is None:
        return
    logs.context.set({"job": job.id, "name": job.name, "subject": job.subject})
    try:
        result = JOBS[cast(JobName, job.name)](stack, job)
    except delivery.Cancelled:
        _close(stack, job, "cancelled")
    except Exception as problem:
        known = isinstance(problem, PolystateError)
        # Only our own messages are sure to hold no state value.
        reason = (
            problem.message
            if isinstance(problem, PolystateError)
            else f"{type(problem).__name__}: see the log."
        )
        log.warning("The job failed: %s", reason, exc_info=not known)
        with stack.database.write() as db:
            if isinstance(problem, Locked):
                _try_later(db, stack, job, attempts=job.attempts - 1)
            else:
                record_failure(db, stack, job, reason)
    else:
        _close(stack, job, "done", None if result is None else msgspec.json.encode(result))
    finally:
        logs.context.set(None)


def _close(stack: Stack, job: Job, status: str, result: bytes | None = None) -> None:
    with stack.database.write() as db:
        db.execute(update(Job).where(Job.id == job.id).values(status=status, error=None, result=result))
        if status == "done":  # it has done what those were to do
            earlier = update(Job).filter_by(status="failed", name=job.name, subject=job.subject)
            db.execute(earlier.values(status="cancelled"))


def is_due(stack: Stack) -> ColumnElement[bool]:
    """A time beyond the longest pause was set by a clock that has been put back since."""
    beyond = now() + timedelta(seconds=min(stack.settings.job_retry_seconds * 2**_ATTEMPTS, 10**9))
    return (Job.status == "queued") & ~Job.due_at.between(now(), beyond)


def record_failure(db: Session, stack: Stack, job: Job, reason: str) -> None:
    status = "failed" if job.attempts >= _ATTEMPTS else "queued"
    if _try_later(db, stack, job, status=status, error=reason):
        jobs.record_event(db, "job.failed", SYSTEM, job, reason)


def _try_later(db: Session, stack: Stack, job: Job, **more: object) -> bool:
    """False if another process has dealt with this attempt already."""
    pause = timedelta(seconds=stack.settings.job_retry_seconds * 2 ** (job.attempts - 1))
    this_attempt = update(Job).where(Job.id == job.id, Job.status == "running", Job.attempts == job.attempts)
    values = {"status": "queued", "due_at": now() + pause, "dispatched_at": None, **more}
    return db.scalar(this_attempt.values(values).returning(Job.id)) is not None
