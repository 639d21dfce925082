"""Deciding which jobs are due. Every worker does this, and a database mutex stops two from adding the same job."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.orm import Mapped, Session

from polystate_coordinator.queues import JobName
from polystate_coordinator.records import Job, Revision, Run, Schedule, State, UnstoredPatch, now
from polystate_coordinator.services.base import jobs as recorded
from polystate_coordinator.stack import Stack
from polystate_core.rules.runs import ACTIVE
from polystate_workers import attempts

TICK_SECONDS = 1.0
_JITTER = timedelta(seconds=5)
_NEVER = datetime.fromtimestamp(0, UTC)


def add_periodic(stack: Stack) -> None:
    settings = stack.settings
    hourly = settings.sweep_seconds * 12
    periods: dict[JobName, float] = {
        "leases": settings.lease_seconds / 2,
        "sweep": settings.sweep_seconds,
        "retention": hourly,
        "tidy": hourly,
    }

    def due(db: Session) -> list[JobName]:
        last = {row.name: row.last_at for row in db.scalars(select(Schedule))}
        return [name for name, period in periods.items() if not _is_within(last.get(name, _NEVER), period)]

    with stack.database.read() as db:
        if not due(db):
            return
    with stack.database.mutex("schedule"), stack.database.write() as db:
        for name in due(db):
            db.merge(Schedule(name=name, last_at=now()))
            for subject in _subjects(db, name):
                recorded.add(db, name, subject)


def _is_within(moment: datetime, seconds: float) -> bool:
    """A moment in the future was noted by a clock that has been put back since."""
    return -_JITTER.total_seconds() <= (now() - moment).total_seconds() < seconds


def _before(column: Mapped[datetime | None], seconds: float) -> ColumnElement[bool]:
    return ~column.between(now() - timedelta(seconds=seconds), now() + _JITTER)


def _subjects(db: Session, name: JobName) -> list[str]:
    if name == "tidy":
        return [""]
    query = select(State.name).order_by(State.id)
    if name == "leases":
        has_runs = State.id.in_(select(Run.state_id).where(Run.status.in_(ACTIVE)))
        unstored = State.id.in_(select(UnstoredPatch.state_id))
        unmirrored = State.id.in_(select(Revision.state_id).filter_by(number=None)) & (State.behind == "")
        query = query.where(
            or_(has_runs, State.lock_held, State.flushed != State.version, unstored, unmirrored)
        )
    return list(db.scalars(query))


def retry_lost(stack: Stack) -> None:
    with stack.database.read() as db:
        overdue = _before(Job.started_at, stack.settings.job_seconds)
        lost = db.scalars(select(Job).where(Job.status == "running", overdue)).all()
    for job in lost:
        with stack.database.write() as db:
            attempts.record_failure(
                db, stack, job, "Its worker stopped, or it ran past POLYSTATE_JOB_SECONDS."
            )


def due_jobs(stack: Stack, *conditions: ColumnElement[bool]) -> list[int]:
    with stack.database.read() as db:
        return list(
            db.scalars(select(Job.id).where(attempts.is_due(stack), *conditions).order_by(Job.id).limit(100))
        )


def dispatch(stack: Stack) -> None:
    """A job that is still waiting is sent again, since Redis may have lost it."""
    long_ago = _before(Job.dispatched_at, min(stack.settings.sweep_seconds, 30))
    if ids := due_jobs(stack, or_(Job.dispatched_at.is_(None), long_ago)):
        with stack.database.write() as db:
            free = select(Job.id).where(Job.id.in_(ids)).with_for_update(skip_locked=True).correlate(None)
            db.execute(update(Job).where(Job.id.in_(free)).values(dispatched_at=now()))
        for job_id in ids:
            stack.queue.dispatch(job_id)
