"""Background jobs. They are recorded here, so that losing the queue loses nothing."""

from datetime import datetime

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from polystate_coordinator.records.base import Base, Created, Id


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (Index(None, "status", "name"),)

    id: Mapped[Id]
    name: Mapped[str]
    subject: Mapped[str]  # its one argument: a name or an id
    actor: Mapped[str]
    status: Mapped[str] = mapped_column(default="queued")
    attempts: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Created]
    due_at: Mapped[Created]
    dispatched_at: Mapped[datetime | None]
    started_at: Mapped[datetime | None]
    error: Mapped[str | None]
    result: Mapped[bytes | None]


class Schedule(Base):
    __tablename__ = "schedule"

    name: Mapped[str] = mapped_column(primary_key=True)
    last_at: Mapped[datetime]
