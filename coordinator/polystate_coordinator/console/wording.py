"""The templates' filters: times, counts and links as people read them."""

import re
from datetime import datetime

from polystate_coordinator.records import now

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(start: datetime, end: datetime | None = None) -> str:
    seconds = abs(((end or now()) - start).total_seconds())
    return next(
        (counted(int(seconds // size), unit) for unit, size in _UNITS if seconds >= size), "under a second"
    )


def relative(moment: datetime) -> str:
    ahead = (moment - now()).total_seconds()
    if -60 < ahead < 1:
        return "just now"
    return f"in {span(moment)}" if ahead > 0 else f"{span(moment)} ago"


def percent(part: int, whole: int) -> str:
    if 0 < part * 100 < whole:
        return "<1%"
    return f"{part / (whole or 1):.0%}"


def is_web_address(text: str) -> bool:
    """Repos and CI links are whatever a client sent, and `javascript:` must never become a link."""
    return re.fullmatch(r"https?://[^\s/\\]\S*", text, re.IGNORECASE | re.ASCII) is not None
