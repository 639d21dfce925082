"""Tokens, and who a token says the caller is."""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import NoReturn

import msgspec
from sqlalchemy import ColumnElement, func, or_, select, update
from sqlalchemy.orm import Session

from polystate_coordinator.records import FailedLogin, Run, Token, now
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.transactions import SYSTEM, changing
from polystate_coordinator.services.history import states
from polystate_coordinator.services.ownership import leases, projects
from polystate_coordinator.stack import Stack
from polystate_core.errors import Invalid, NotFound, TooMany, Unauthenticated
from polystate_core.listings import IssuedToken, NewToken, TokenRow
from polystate_core.rules import runs as run_rules


@dataclass(frozen=True)
class Caller:
    actor: str
    role: str
    state: str | None = None
    project: str | None = None
    token_id: str | None = None


def digest(secret: str) -> str:
    """Secrets here are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _valid() -> ColumnElement[bool]:
    return Token.revoked_at.is_(None) & or_(Token.expires_at.is_(None), Token.expires_at > now())


def caller_for(stack: Stack, token_hash: str) -> Caller | None:
    configured = stack.settings.admin_token
    if configured and hmac.compare_digest(token_hash, digest(configured)):
        return Caller("admin", "admin")
    with stack.database.read() as db:
        token = db.scalar(select(Token).where(Token.hash == token_hash, _valid()))
    if token is None:
        return None
    return Caller(f"{token.name}#{token.id}", token.role, token.state, token.project, token.id)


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


def create(stack: Stack, actor: str, asked: NewToken) -> IssuedToken:
    if asked.role in ("admin", "auditor"):
        if asked.state or asked.project:
            raise Invalid(f"An {asked.role} token covers every state.", "Leave out --state and --project.")
        with stack.database.write() as db:
            return issue(db, actor, asked)
    if not (asked.state and asked.project):
        raise Invalid(
            f"A token with the {asked.role} role is for one project.", "Give --state and --project."
        )
    with changing(stack, states.find(stack, asked.state), actor, contents=False) as txn:
        projects.ensure(txn, asked.project).retired = False
        return issue(txn.db, actor, asked)


def issue(db: Session, actor: str, asked: NewToken, binding_id: int | None = None) -> IssuedToken:
    issued = IssuedToken(secrets.token_hex(8), f"pst_{secrets.token_urlsafe(32)}")
    name = asked.name or "-".join(filter(None, [asked.project, asked.role]))
    token = Token(id=issued.id, hash=digest(issued.token), name=name, role=asked.role, binding_id=binding_id)
    token.state, token.project = asked.state, asked.project
    token.expires_at = now() + timedelta(seconds=asked.expires_in) if asked.expires_in else None
    db.add(token)
    audit.record(
        db,
        "token.created",
        actor,
        f"{name}#{issued.id}, {asked.role}",
        state=asked.state,
        project=asked.project,
    )
    return issued


def ensure_admin(stack: Stack, keep: Callable[[str], None]) -> None:
    """Make an admin token if nobody could administer the coordinator otherwise. It counts once it is kept."""
    with stack.database.mutex("first-admin"), stack.database.write() as db:
        admins = select(Token.id).where(Token.role == "admin", _valid()).limit(1)
        if not stack.settings.admin_token and not db.scalar(admins):
            keep(issue(db, SYSTEM, NewToken("admin", name="first-admin")).token)


def listing(stack: Stack) -> list[TokenRow]:
    query = select(Token).where(Token.binding_id.is_(None)).order_by(Token.created_at)
    with stack.database.read() as db:
        return [msgspec.convert(token, TokenRow, from_attributes=True) for token in db.scalars(query)]


def revoke(stack: Stack, actor: str, token_id: str) -> TokenRow:
    with stack.database.write() as db:
        token = db.get(Token, token_id)
        if token is None:
            raise NotFound("There is no token with that id.", "`polystate admin token list` shows the ids.")
        revoke_where(db, actor, Token.id == token_id)
    end_revoked_runs(stack, actor)
    return msgspec.convert(token, TokenRow, from_attributes=True)


def end_revoked_runs(stack: Stack, actor: str) -> None:
    """If a crash comes first, the next look at the leases does it."""
    with stack.database.read() as db:
        busy = db.scalars(
            select(Run.state_id).where(Run.status.in_(run_rules.ACTIVE), Run.superseded).distinct()
        ).all()
    for state_id in busy:
        with changing(stack, state_id, actor, contents=False) as txn:
            leases.lapse(txn)


def revoke_where(db: Session, actor: str, *conditions: ColumnElement[bool]) -> None:
    for token in db.scalars(select(Token).where(Token.revoked_at.is_(None), *conditions)).all():
        token.revoked_at = now()
        audit.record(
            db, "token.revoked", actor, f"{token.name}#{token.id}", state=token.state, project=token.project
        )
        # Its runs can read no more, and what they upload is kept aside rather than lost.
        db.execute(update(Run).where(Run.token_id == token.id).values(superseded=True, stopping=False))
