"""The templates' filters: times, counts and links as people read them."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import cycle
from typing import Any

from flask import url_for
from markupsafe import Markup, escape

from polystate_coordinator.records import now

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_NAMED = re.compile(
    r"(?<=\b[Rr]un )(?P<run>[0-9a-f]{12})\b"
    r"|^#(?P<conflict>[1-9][0-9]{0,14})(?= [a-z-]+:)"
    r"|^Job (?P<job>[1-9][0-9]{0,14})(?=:)"
    r"|(?<=^Changed outside Terraform: )(?P<addresses>.+)"
)
_ADDRESS = re.compile(r"""[\w-]+(?:\.[\w-]+|\[(?:\d+|"(?:[^"\\]|\\.)*")\])+""")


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


def lapse(moment: datetime) -> str:
    if moment > now():
        return f"If it stays silent, its lease lapses in {span(moment)}."
    return f"Its lease ran out {span(moment)} ago."


def percent(part: int, whole: int) -> str:
    if 0 < part * 100 < whole:
        return "<1%"
    return f"{part / (whole or 1):.0%}"


def is_web_address(text: str) -> bool:
    """Repos and CI links are whatever a client sent, and `javascript:` must never become a link."""
    return re.fullmatch(r"https?://[^\s/\\]\S*", text, re.IGNORECASE | re.ASCII) is not None


def labelled(rows: Markup, columns: Sequence[str]) -> Markup:
    """Each cell with its column's name, which a phone shows in place of the heading. Users' text is escaped by now."""
    names = cycle(columns)
    return Markup(re.sub(r"<td\b", lambda _: f'<td data-label="{escape(next(names))}"', rows))


def linked(text: str, state: str | None) -> Markup:
    """One of our sentences, with a link on each run, conflict, job and drifted address that it names."""

    def link(found: re.Match[str], page: str, **values: Any) -> Markup:
        return Markup('<a href="{}">{}</a>').format(url_for(f"console.{page}", **values), found[0])

    def address(found: re.Match[str]) -> Markup:
        return link(found, "ownership.overview", state=state, find=found[0])

    def named(found: re.Match[str]) -> Markup:
        if found["job"]:
            return link(found, "jobs.one", number=found["job"])
        if not state:
            return escape(found[0])
        if found["run"]:
            return link(found, "activity.run", state=state, run=found["run"])
        if found["conflict"]:
            return link(found, "conflicts.one", state=state, number=found["conflict"])
        return _marked_up(found[0], _ADDRESS, address)

    return _marked_up(text, _NAMED, named)


def _marked_up(text: str, pattern: re.Pattern[str], mark: Callable[[re.Match[str]], Markup]) -> Markup:
    pieces, start = [], 0
    for found in pattern.finditer(text):
        pieces += [text[start : found.start()], mark(found)]
        start = found.end()
    return Markup().join([*pieces, text[start:]])
