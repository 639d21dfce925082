"""Sending one event to one webhook."""

import time

import requests

from polystate_coordinator.records import Event, Webhook
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.webhooks import host_of
from polystate_coordinator.stack import Stack
from polystate_core import webhooks
from polystate_core.errors import Unavailable


def send(stack: Stack, hook_id: int, event_id: int) -> None:
    with stack.database.read() as db:
        hook, event = db.get(Webhook, hook_id), audit.as_row(db.get_one(Event, event_id))
    if hook is None:
        return
    public_url = stack.settings.public_url.rstrip("/")
    content = webhooks.body(event, hook.format, public_url and f"{public_url}/console/states/{event.state}")
    timestamp = int(time.time())
    headers = {
        "Content-Type": "application/json",
        "Polystate-Event": event.kind,
        "Polystate-Delivery": str(event.id),
        "Polystate-Timestamp": str(timestamp),
        "Polystate-Signature": webhooks.signature(hook.secret, timestamp, content),
    }
    try:
        # No redirect is followed: only the address that an admin set may be called.
        with requests.post(
            hook.url, content, headers=headers, timeout=10, allow_redirects=False, stream=True
        ) as reply:
            problem = "" if 200 <= reply.status_code < 300 else f"HTTP {reply.status_code}"
    except (OSError, ValueError) as failure:
        problem = type(failure).__name__  # its text holds the address, which may be a secret
    if problem:
        raise Unavailable(f"{host_of(hook.url)} did not take the event ({problem}).")
