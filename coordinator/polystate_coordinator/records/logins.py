"""Who may call: tokens, CI identities and console sign-ins. Secrets are stored as hashes."""

from datetime import datetime

from sqlalchemy import Index, false
from sqlalchemy.orm import Mapped, mapped_column

from polystate_coordinator.records.base import Base, Created, Id
from polystate_core.rules.coverage import Coverage


class Token(Base):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    role: Mapped[str]
    # A token has either this pair or the next. A process that knows only the first lets the other kind do nothing.
    state: Mapped[str | None]
    project: Mapped[str | None]
    states: Mapped[list[str]] = mapped_column(default=list)
    projects: Mapped[list[str]] = mapped_column(default=list)
    binding_id: Mapped[int | None]  # set where a CI job got it by logging in
    created_at: Mapped[Created]
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]

    @property
    def actor(self) -> str:
        return f"{self.name}#{self.id}"

    @property
    def coverage(self) -> Coverage:
        return (
            Coverage([self.state], [self.project])
            if self.state and self.project
            else Coverage(self.states, self.projects)
        )


class Binding(Base):
    """Lets the CI jobs of one repo log in to one project."""

    __tablename__ = "bindings"

    id: Mapped[Id]
    state: Mapped[str]
    project: Mapped[str]
    provider: Mapped[str]
    issuer: Mapped[str]
    audience: Mapped[str]
    repo_id: Mapped[str]
    apply_branches: Mapped[list[str]]
    # Branches that apply only on the conditions below. A process that knows no conditions does not see them.
    guarded_branches: Mapped[list[str]] = mapped_column(server_default="[]")
    environment: Mapped[str | None]
    protected: Mapped[bool] = mapped_column(server_default=false())
    created_at: Mapped[Created]


class SignIn(Base):
    __tablename__ = "sign_ins"

    hash: Mapped[str] = mapped_column(primary_key=True)
    token_hash: Mapped[str]
    expires_at: Mapped[datetime]


class FailedLogin(Base):
    __tablename__ = "failed_logins"
    __table_args__ = (Index(None, "source", "at"),)

    id: Mapped[Id]
    source: Mapped[str]
    at: Mapped[Created]
