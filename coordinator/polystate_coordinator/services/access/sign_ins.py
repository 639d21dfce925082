"""Sign-ins to the console. Each is tied to a token, and lasts only while that token is valid."""

import secrets
from datetime import timedelta

from sqlalchemy import delete, select

from polystate_coordinator.records import SignIn, now
from polystate_coordinator.services.access import access
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.services.base import audit
from polystate_coordinator.stack import Stack

LIFETIME = timedelta(hours=12)


def start(stack: Stack, token: str, source: str) -> str:
    """Returns the secret for the browser's cookie."""
    token_hash = access.digest(token)
    caller = access.caller_for(stack, token_hash)
    if caller is None:
        access.reject(stack, source, "The token is unknown, expired or revoked.")
    secret = secrets.token_urlsafe(32)
    with stack.database.write() as db:
        db.execute(delete(SignIn).where(SignIn.expires_at <= now()))
        db.add(SignIn(hash=access.digest(secret), token_hash=token_hash, expires_at=now() + LIFETIME))
        audit.record(db, "console.signed-in", caller.actor, f"From {source}.")
    return secret


def caller_of(stack: Stack, secret: str) -> Caller | None:
    query = select(SignIn.token_hash).where(SignIn.hash == access.digest(secret), SignIn.expires_at > now())
    with stack.database.read() as db:
        token_hash = db.scalar(query)
    return access.caller_for(stack, token_hash) if token_hash else None


def end(stack: Stack, secret: str) -> None:
    with stack.database.write() as db:
        db.execute(delete(SignIn).where(SignIn.hash == access.digest(secret)))
