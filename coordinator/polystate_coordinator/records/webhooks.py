"""Where events are sent."""

from sqlalchemy.orm import Mapped

from polystate_coordinator.records.base import Base, Created, Id


class Webhook(Base):
    __tablename__ = "webhooks"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a job names its webhook by id, so none is reused

    id: Mapped[Id]
    state: Mapped[str | None]  # None for every state
    url: Mapped[str]
    secret: Mapped[str]
    format: Mapped[str]
    events: Mapped[list[str]]
    created_at: Mapped[Created]
