"""Webhooks: which events are sent, and what is said about them."""

import hashlib
import hmac
from datetime import datetime
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Struct

from polystate_core.listings import EventRow
from polystate_core.protocol import one_of
from polystate_core.wire import Line, Name, Request

Topic = Literal["conflict.opened", "leftover.due", "leftover.pruned", "run.abandoned", "share.changed"]
Format = Literal["json", "slack"]

TOPICS: tuple[Topic, ...] = get_args(Topic)


class NewWebhook(Request, frozen=True):
    url: Line
    state: Name | None = None  # without it, every state
    format: Format = "json"
    events: list[Topic] = []  # without any, all


class WebhookRow(Struct):
    id: int
    host: str  # not the whole address: Slack's holds a secret
    state: str | None
    format: Annotated[str, one_of(Format)]
    events: list[Annotated[str, one_of(Topic)]]
    created_at: datetime


class IssuedWebhook(Struct):
    id: int
    secret: str


def body(event: EventRow, form: str, link: str) -> bytes:
    if form == "json":
        return msgspec.json.encode({**msgspec.structs.asdict(event), "link": link or None})
    about = ", ".join(filter(None, [event.state, event.project, event.address]))
    text = f"polystate {event.kind} ({about}): {event.detail} {link}".strip()
    # Slack reads <!channel> and <url|label> in any text, and these three escapes are all that it knows.
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return msgspec.json.encode({"text": escaped, "mrkdwn": False})


def signature(secret: str, timestamp: int, content: bytes) -> str:
    """The time is signed too, so that a receiver can refuse a replay."""
    return "sha256=" + hmac.new(secret.encode(), b"%d.%s" % (timestamp, content), hashlib.sha256).hexdigest()
