"""The deployment's processes, and what they have counted."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from polystate_coordinator.records.base import Base


class Process(Base):
    """A coordinator or a worker, as of its last pulse."""

    __tablename__ = "processes"

    id: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]  # coordinator or worker
    host: Mapped[str]
    storage: Mapped[str]  # see `Stack.storage_id`
    seen_at: Mapped[datetime]
    skew: Mapped[float]  # seconds by which its machine's clock is ahead of the database's
    settings: Mapped[dict[str, str]]  # see `Settings.to_be_shared`
    problem: Mapped[str]  # why a worker gets no jobs

    @property
    def label(self) -> str:
        return f"the {self.role} on {self.host}"


class Tally(Base):
    """A running total for the metrics, so that they cost the same after any number of runs."""

    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    amount: Mapped[float]
