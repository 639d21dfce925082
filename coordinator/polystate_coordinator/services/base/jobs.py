"""Asking for background work, and showing how it went. The workers do it: see `queues`."""

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from polystate_coordinator.queues import JobName
from polystate_coordinator.records import Job, now
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, changing
from polystate_coordinator.stack import Stack
from polystate_core.errors import NotFound
from polystate_core.listings import JobFilter, JobRow, Sweep


def add(db: Session, name: JobName, subject: str, actor: str = SYSTEM) -> Job:
    """Record a job, or reuse the same one if it is still waiting and no other transaction holds it."""
    waiting = select(Job).where(Job.status == "queued", Job.name == name, Job.subject == subject)
    job = db.scalars(waiting.limit(1).with_for_update(skip_locked=True)).first() or Job(
        name=name, subject=subject, actor=actor
    )
    if actor != SYSTEM:
        job.actor, job.due_at = actor, now()
    db.add(job)
    db.flush()
    return job


def enqueue(txn: Txn, name: JobName, actor: str = SYSTEM) -> Job:
    job = add(txn.db, name, txn.state.name, actor)
    if job.dispatched_at is None or actor != SYSTEM:
        job.dispatched_at = txn.now
        txn.after_commit.append(lambda: txn.stack.queue.dispatch(job.id))
    return job


def request_sweep(stack: Stack, state_id: int, actor: str) -> JobRow:
    with changing(stack, state_id, actor, contents=False) as txn:
        return _row(enqueue(txn, "sweep", actor))


def get(stack: Stack, job_id: int) -> JobRow:
    with stack.database.read() as db:
        job = db.get(Job, job_id)
        if job is None:
            raise NotFound(f"There is no job {job_id}.")
        return _row(job)


def listing(stack: Stack, asked: JobFilter) -> list[JobRow]:
    query = select(Job).order_by(Job.id.desc()).limit(asked.limit)
    if asked.failing:
        query = query.where(Job.error.is_not(None))
    if asked.before:
        query = query.where(Job.id < asked.before)
    with stack.database.read() as db:
        return [_row(job) for job in db.scalars(query)]


def _row(job: Job) -> JobRow:
    result = msgspec.json.decode(job.result, type=Sweep) if job.result else None
    cancelled = job.status == "cancelled"
    status = "failed" if cancelled else job.status  # protocol 1 has no word for it
    return JobRow(
        job.id, job.name, job.subject, status, job.attempts, job.created_at, job.error, result, cancelled
    )
