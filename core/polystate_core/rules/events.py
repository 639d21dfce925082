"""The kinds of event in the audit trail, and what a search for one means."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from polystate_core.addresses import did_you_mean
from polystate_core.errors import Invalid

# docs/auditing.md has the same table for users.
FAMILIES = {
    "claim": ("taken", "transferred", "released", "forgotten", "lapsed"),
    "offer": ("made", "withdrawn"),
    "tombstone": ("set", "lifted"),
    "project": ("created", "registered", "ejected", "merged-back", "retired"),
    "request": ("refused",),
    "run": ("started", "done", "failed", "refused", "cancelled", "abandoned", "resumed", "unlocked"),
    "write": ("recovered", "discarded", "resolved"),
    "state": (
        *("write", "sweep", "restore", "recover", "retire", "outside"),
        *("created", "adopted", "lock-added", "set", "pulled", "rebuilt", "mismatched", "mended"),
    ),
    "object": ("moved", "forgotten"),
    "leftover": ("due", "pruned"),
    "drift": ("found", "overdue"),
    "share": ("granted", "revoked", "changed"),
    "conflict": ("opened", "resolved"),
    "token": ("created", "revoked"),
    "binding": ("set", "removed"),
    "login": ("failed",),
    "console": ("signed-in",),
    "webhook": ("added", "removed"),
    "job": ("failed", "retried", "dismissed"),
}
KINDS = [f"{family}.{name}" for family, names in FAMILIES.items() for name in names]


def kinds_named(text: str) -> list[str]:
    """A family's name stands for all its kinds."""
    wanted = text.strip().lower().removesuffix("*").removesuffix(".")
    return [kind for kind in KINDS if wanted in (kind, kind.partition(".")[0])]


def unknown_kind(text: str) -> Invalid:
    listed = (f"  {family}: {', '.join(f'.{name}' for name in names)}" for family, names in FAMILIES.items())
    nearest = did_you_mean(text, [*KINDS, *FAMILIES])
    return Invalid(
        f"There is no kind of event named {text!r}.",
        "\n".join([f"{nearest}Give a kind, such as claim.taken, or a family, such as claim:", *listed]),
    )


class Period(NamedTuple):
    start: datetime
    end: datetime


def period(text: str, *, is_local: bool) -> Period:
    """The day, hour, minute or second that an ISO time names. Raises ValueError or OverflowError."""
    start = datetime.fromisoformat(text)
    clock = re.search(r"[Tt ]([\d:]+)", text)
    digits = len(clock[1].replace(":", "")) if clock else 0
    length = timedelta(seconds={0: 86400, 2: 3600, 4: 60}.get(digits, 1))
    if not (start.tzinfo or is_local):
        start = start.replace(tzinfo=UTC)
    return Period(start.astimezone(UTC), (start + length).astimezone(UTC))
