"""Who a token says the caller is."""

import hashlib
import hmac
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NoReturn

from sqlalchemy import ColumnElement, func, or_, select

from polystate_coordinator.records import FailedLogin, Project, State, Token, now
from polystate_coordinator.services.base import audit
from polystate_coordinator.stack import Stack
from polystate_core.errors import Refused, TooMany, Unauthenticated
from polystate_core.rules.coverage import Coverage
from polystate_core.wording import NOTHING_CHANGED


@dataclass(frozen=True)
class Caller:
    actor: str
    role: str
    coverage: Coverage = field(default_factory=Coverage)  # of a plan or an apply token
    token_id: str | None = None
    expires_at: datetime | None = None

    @property
    def sees_all(self) -> bool:
        return self.role in ("admin", "auditor")

    def sees_state(self, name: str) -> bool:
        return self.sees_all or self.coverage.has_state(name)

    def sees_project(self, name: str) -> bool:
        """In a state that it sees."""
        return self.sees_all or self.coverage.has_project(name)


def digest(secret: str) -> str:
    """Secrets here are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_valid() -> ColumnElement[bool]:
    return Token.revoked_at.is_(None) & or_(Token.expires_at.is_(None), Token.expires_at > now())


def caller_for(stack: Stack, token_hash: str) -> Caller | None:
    configured = stack.settings.admin_token
    if configured and hmac.compare_digest(token_hash, digest(configured)):
        return Caller("admin", "admin")
    with stack.database.read() as db:
        token = db.scalar(select(Token).where(Token.hash == token_hash, is_valid()))
    if token is None:
        return None
    return Caller(token.actor, token.role, token.coverage, token.id, token.expires_at)


def authenticate(stack: Stack, token: str, source: str) -> Caller:
    # A valid token always passes: one noisy job must not lock out all that share its address.
    if not token:
        raise Unauthenticated(
            "No token was given.",
            "Set POLYSTATE_TOKEN. An admin makes one with `polystate admin token create`.",
        )
    return caller_for(stack, digest(token)) or reject(
        stack, source, "The token is unknown, expired or revoked."
    )


def refuse_retired(stack: Stack, caller: Caller, state: str, project: str) -> None:
    """Retiring a project revokes its own tokens. One that covers more must go on working for the rest."""
    if caller.sees_all or caller.coverage.is_one_project:
        return
    query = select(Project.retired).join(State).where(State.name == state, Project.name == project)
    with stack.database.read() as db:
        if db.scalar(query):
            raise Refused(
                f"Project {project} is retired.",
                f"{NOTHING_CHANGED}\nTo bring it back, an admin runs: "
                f"polystate admin token create --role apply --state {state} --project {project}",
            )


def check_attempts(stack: Stack, source: str) -> int:
    """How many logins from `source` failed in the last minute, if that is within the limit."""
    recent = select(func.count()).where(
        FailedLogin.source == source, FailedLogin.at > now() - timedelta(minutes=1)
    )
    with stack.database.read() as db:
        count = db.scalar(recent) or 0
    if count >= stack.settings.max_failed_logins:
        raise TooMany("Too many logins from this address have failed.", "Check the token, and wait a minute.")
    return count


def reject(
    stack: Stack,
    source: str,
    why: str,
    remedy: str = "Check POLYSTATE_TOKEN, or ask an admin for a new token.",
) -> NoReturn:
    earlier = check_attempts(stack, source)
    with stack.database.write() as db:
        db.add(FailedLogin(source=source))
        if not earlier:
            audit.record(db, "login.failed", source, why)
    raise Unauthenticated(why, remedy)
