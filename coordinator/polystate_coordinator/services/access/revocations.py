"""A mark in the storage for each token, binding and webhook that is gone, so that a restore revives none."""

import hashlib
import logging
from collections.abc import Iterable

from sqlalchemy import select

from polystate_coordinator.records import Binding, Token, Webhook
from polystate_coordinator.services.access import oidc, tokens
from polystate_coordinator.services.base import webhooks
from polystate_coordinator.services.base.transactions import SYSTEM
from polystate_coordinator.stack import Stack
from polystate_core.errors import Unavailable
from polystate_core.logins import BindingRow
from polystate_core.webhooks import WebhookRow

log = logging.getLogger(__name__)

Removable = Binding | BindingRow | Webhook | WebhookRow

_MARKS = "revoked/"


def _key(each: Token | Removable) -> str:
    """Not by id alone, which a restored database gives out again."""
    identity = f"{each.id} {each.state} {each.created_at.isoformat()}"
    return _MARKS + hashlib.sha256(identity.encode()).hexdigest()[:32]


def mark(stack: Stack, removed: Iterable[Removable] = ()) -> None:
    """After a revocation, which holds even if the storage is away."""
    try:
        for each in removed:
            stack.storage.put(_key(each), b"removed\n")
        reconcile(stack)
    except Unavailable as problem:
        log.warning(
            "A revocation is not marked in the storage, so a restore may undo it. %s", problem.message
        )


def reconcile(stack: Stack) -> None:
    marks = {key for key, _ in stack.storage.list(_MARKS)}
    with stack.database.read() as db:
        made = db.scalars(select(Token).where(Token.binding_id.is_(None))).all()
        bindings = db.scalars(select(Binding)).all()
        hooks = db.scalars(select(Webhook)).all()
    for token in made:
        if token.revoked_at and _key(token) not in marks:
            stack.storage.put(_key(token), b"revoked\n")
        elif not token.revoked_at and _key(token) in marks:
            log.warning("The records are older than the storage: token %s is revoked again.", token.id)
            tokens.revoke(stack, SYSTEM, token.id)
    for binding in bindings:
        if _key(binding) in marks:
            log.warning("The records are older than the storage: binding %s is removed again.", binding.id)
            oidc.unbind(stack, SYSTEM, binding.id)
    for hook in hooks:
        if _key(hook) in marks:
            log.warning("The records are older than the storage: webhook %s is removed again.", hook.id)
            webhooks.remove(stack, SYSTEM, hook.id)
