"""Asking for background work, and showing how it went. The workers do it: see `queues`."""

import msgspec
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from polystate_coordinator.queues import JobName
from polystate_coordinator.records import Event, Job, Webhook, now
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, changing
from polystate_coordinator.services.base.webhooks import host_of
from polystate_coordinator.stack import Stack
from polystate_core.errors import NotFound, WrongMoment
from polystate_core.listings import JobFilter, JobRow, Sweep
from polystate_core.rules.gate import require_as_shown
from polystate_core.wording import NOTHING_CHANGED

_WORDS = {
    "sweep": "Sweep the leftovers of state {}",
    "leases": "End silent runs, and bring the storage up to date, in state {}",
    "retention": "Expire the old history of state {}",
    "tidy": "Remove old jobs and logins",
}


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
        return _row(txn.db, enqueue(txn, "sweep", actor))


def get(stack: Stack, job_id: int) -> JobRow:
    with stack.database.read() as db:
        return _row(db, _found(db.get(Job, job_id), job_id))


def _found(job: Job | None, job_id: int) -> Job:
    if job is None:
        raise NotFound(f"There is no job {job_id}.", "`polystate admin jobs` lists them.")
    return job


def is_failing() -> ColumnElement[bool]:
    return Job.error.is_not(None) & (Job.status != "cancelled")


def retry(stack: Stack, actor: str, job_id: int, shown: str | None = None) -> JobRow:
    """At once, and with all its attempts again."""
    again = {"status": "queued", "attempts": 0, "due_at": now(), "dispatched_at": now(), "error": None}
    row = _settle(stack, actor, job_id, "job.retried", again, shown)
    stack.queue.dispatch(job_id)
    return row


def dismiss(stack: Stack, actor: str, job_id: int, shown: str | None = None) -> JobRow:
    return _settle(stack, actor, job_id, "job.dismissed", {"status": "cancelled"}, shown)


def _settle(
    stack: Stack, actor: str, job_id: int, event: str, changes: dict[str, object], shown: str | None
) -> JobRow:
    with stack.database.write() as db:
        job = _found(db.get(Job, job_id, with_for_update=True), job_id)
        before = _row(db, job)
        if not before.is_failing or job.status == "running":
            raise WrongMoment(
                f"Job {job_id} is {before.outcome} now.",
                f"{NOTHING_CHANGED}\nOnly a job that rests after a failure can be retried or dismissed.",
            )
        require_as_shown([job.error or ""], shown)
        for name, value in changes.items():
            setattr(job, name, value)
        record_event(db, event, actor, job)
        return _row(db, job)


def listing(stack: Stack, asked: JobFilter) -> list[JobRow]:
    query = select(Job).order_by(Job.id.desc()).limit(asked.limit)
    if asked.failing:
        query = query.where(is_failing())
    if asked.before:
        query = query.where(Job.id < asked.before)
    with stack.database.read() as db:
        return [_row(db, job) for job in db.scalars(query).all()]


def count_failing(stack: Stack) -> int:
    with stack.database.read() as db:
        return db.scalar(select(func.count()).where(is_failing())) or 0


def record_event(db: Session, kind: str, actor: str, job: Job, more: str = "") -> None:
    words, state, projects = _describe(db, job)
    audit.record(db, kind, actor, f"Job {job.id}: {words}. {more}".strip(), state=state, others=projects)


def _describe(db: Session, job: Job) -> tuple[str, str | None, list[str]]:
    """What it does, and the state and the projects that it is about."""
    if job.name != "webhook":
        words = _WORDS.get(job.name, f"{job.name} {{}}").format(job.subject)
        return words, job.subject or None, []
    hook_id, event_id = map(int, job.subject.split("/"))
    hook, event = db.get(Webhook, hook_id), db.get(Event, event_id)
    target = (
        f"{host_of(hook.url)} (webhook {hook_id})" if hook else f"webhook {hook_id}, which has been removed"
    )
    if event is None:
        return f"Send event {event_id} to {target}", None, []
    about = ", ".join(filter(None, [event.state, event.project, event.address]))
    return f"Send {event.kind} ({about}) to {target}", event.state, audit.as_row(event).projects


def _row(db: Session, job: Job) -> JobRow:
    result = msgspec.json.decode(job.result, type=Sweep) if job.result else None
    cancelled = job.status == "cancelled"
    status = "failed" if cancelled else job.status  # protocol 1 has no word for it
    row = JobRow(
        job.id, job.name, job.subject, status, job.attempts, job.created_at, job.error, result, cancelled
    )
    row.description, row.state, _ = _describe(db, job)
    row.retry_at = job.due_at if job.status == "queued" and job.error else None
    return row
