"""What plans have found changed outside Terraform, and when they looked."""

from datetime import datetime

from sqlalchemy import Index, UniqueConstraint, column
from sqlalchemy.orm import Mapped, mapped_column

from polystate_coordinator.records.base import Base, Id, Long, ProjectId, StateId, start_of


class Drift(Base):
    """One drifted instance. It is listed under whoever owns it now."""

    __tablename__ = "drifts"
    __table_args__ = (Index("ix_drifts_root", "state_id", start_of(column("root"))),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    address: Mapped[str]
    root: Mapped[Long]


class DriftCheck(Base):
    __tablename__ = "drift_checks"
    __table_args__ = (UniqueConstraint("state_id", "project_id"),)

    id: Mapped[Id]
    state_id: Mapped[StateId]
    project_id: Mapped[ProjectId]
    checked_at: Mapped[datetime | None]
    overdue_told: Mapped[bool] = mapped_column(default=False)
