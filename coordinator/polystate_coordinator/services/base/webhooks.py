"""Where admins have events sent. The workers do the sending."""

import secrets
from typing import get_args
from urllib.parse import urlsplit

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from polystate_coordinator.records import Event, Job, State, Webhook
from polystate_coordinator.services.base import audit
from polystate_coordinator.stack import Stack
from polystate_core.errors import Invalid, NotFound
from polystate_core.webhooks import TOPICS, FirstTopic, IssuedWebhook, NewWebhook, WebhookRow


def add(stack: Stack, actor: str, asked: NewWebhook) -> IssuedWebhook:
    host = host_of(asked.url)
    hook = Webhook(state=asked.state, url=asked.url, secret=secrets.token_hex(32), format=asked.format)
    hook.events = sorted(set(asked.events or TOPICS))
    with stack.database.write() as db:
        if asked.state and not db.scalar(select(State.id).where(State.name == asked.state)):
            raise NotFound(
                f"There is no state named {asked.state}.", "`polystate admin state list` shows them."
            )
        db.add(hook)
        db.flush()
        audit.record(db, "webhook.added", actor, f"#{hook.id} to {host}", state=asked.state)
    return IssuedWebhook(hook.id, hook.secret)


def host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise Invalid("A webhook's address must be an http:// or https:// URL.")


def listing(stack: Stack) -> list[WebhookRow]:
    with stack.database.read() as db:
        return [_row(hook) for hook in db.scalars(select(Webhook).order_by(Webhook.id))]


def remove(stack: Stack, actor: str, hook_id: int) -> WebhookRow:
    with stack.database.write() as db:
        hook = db.get(Webhook, hook_id)
        if hook is None:
            raise NotFound(f"There is no webhook {hook_id}.", "`polystate admin webhook list` shows them.")
        db.delete(hook)
        undelivered = update(Job).where(Job.name == "webhook", Job.subject.startswith(f"{hook.id}/"))
        db.execute(
            undelivered.where(Job.status.in_(("queued", "failed"))).values(status="cancelled", error=None)
        )
        audit.record(db, "webhook.removed", actor, f"#{hook.id} to {host_of(hook.url)}", state=hook.state)
        return _row(hook)


def _row(hook: Webhook) -> WebhookRow:
    first = [topic for topic in hook.events if topic in get_args(FirstTopic)]
    more = [topic for topic in hook.events if topic not in first]
    return WebhookRow(hook.id, host_of(hook.url), hook.state, hook.format, first, hook.created_at, more)


def deliveries(db: Session, event: Event) -> list[int]:
    """Jobs that send `event`. They are part of its transaction, so neither exists without the other."""
    if event.kind not in TOPICS:
        return []
    db.flush()
    hooks = db.scalars(select(Webhook).where(or_(Webhook.state.is_(None), Webhook.state == event.state)))
    jobs = [
        Job(name="webhook", subject=f"{hook.id}/{event.id}", actor=event.actor)
        for hook in hooks
        if event.kind in hook.events
    ]
    db.add_all(jobs)
    db.flush()
    return [job.id for job in jobs]
