"""Sending one event to one webhook: its body, its signature and the request."""

import hashlib
import hmac
import queue
import threading

import msgspec
import requests
from sqlalchemy import select

from polystate_coordinator import waits
from polystate_coordinator.records import Event, Webhook, now
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.webhooks import host_of
from polystate_coordinator.stack import Stack
from polystate_core.errors import Unavailable
from polystate_core.listings import EventRow


class Cancelled(Exception):
    """The webhook has been removed."""


def send(stack: Stack, hook_id: int, event_id: int) -> None:
    with stack.database.read() as db:
        hook, event = db.get(Webhook, hook_id), audit.as_row(db.get_one(Event, event_id))
        # Release 1 gave a removed webhook's id to the next one, so a job from before the upgrade may name that.
        removals = select(Event.id).where(Event.kind == "webhook.removed", Event.id > event_id)
        was_removed = db.scalar(removals.where(Event.detail.startswith(f"#{hook_id} ")).limit(1))
    if hook is None or was_removed:
        raise Cancelled
    public_url = stack.settings.public_url.rstrip("/")
    link = public_url and f"{public_url}/console/states/{event.state}"
    content = _json_body(event, link) if hook.format == "json" else _slack_body(event, link)
    timestamp = int(now().timestamp())
    headers = {
        "Content-Type": "application/json",
        "Polystate-Event": event.kind,
        "Polystate-Delivery": str(event.id),
        "Polystate-Timestamp": str(timestamp),
        "Polystate-Signature": _signature(hook.secret, timestamp, content),
    }
    seconds, outcome = stack.settings.webhook_seconds, queue.SimpleQueue[str]()
    # On a thread, since requests bounds each read, and an answer that trickles would never end.
    threading.Thread(
        target=lambda: outcome.put(_post(hook.url, content, headers, seconds)), daemon=True
    ).start()
    try:
        problem = outcome.get(timeout=seconds)
    except queue.Empty:
        message = f"{host_of(hook.url)} did not take the event (no answer in {seconds:g} s)."
        raise waits.ran_out("webhook", message) from None
    if problem:
        raise Unavailable(f"{host_of(hook.url)} did not take the event ({problem}).")


def _post(url: str, content: bytes, headers: dict[str, str], seconds: float) -> str:
    """What went wrong, if anything."""
    try:
        # No redirect is followed: only the address that an admin set may be called.
        with requests.post(
            url, content, headers=headers, timeout=seconds + 1, allow_redirects=False, stream=True
        ) as reply:
            return "" if 200 <= reply.status_code < 300 else f"HTTP {reply.status_code}"
    except (OSError, ValueError) as failure:
        return type(failure).__name__  # its text holds the address, which may be a secret


def _json_body(event: EventRow, link: str) -> bytes:
    return msgspec.json.encode({**msgspec.structs.asdict(event), "link": link or None})


def _slack_body(event: EventRow, link: str) -> bytes:
    about = ", ".join(filter(None, [event.state, event.project, event.address]))
    text = f"polystate {event.kind} ({about}): {event.detail} {link}".strip()
    # Slack acts on <!channel> and <url|label> in any text. It has only these three escapes.
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return msgspec.json.encode({"text": escaped, "mrkdwn": False})


def _signature(secret: str, timestamp: int, content: bytes) -> str:
    """The time is signed too, so that a receiver can refuse a replay."""
    return "sha256=" + hmac.new(secret.encode(), b"%d.%s" % (timestamp, content), hashlib.sha256).hexdigest()
