"""What the listings can be narrowed by. `before` goes on below the row with that number."""

from datetime import datetime
from typing import TypedDict


class HistoryFilters(TypedDict, total=False):
    project: str | None
    before: int | None


class RunFilters(HistoryFilters, total=False):
    active: bool


class AuditFilters(HistoryFilters, total=False):
    state: str | None
    address: str | None  # events at, under or above it
    actor: str | None
    kind: str | None  # or a family, such as `claim`
    run: str | None
    since: datetime | str | None  # with a time zone
    until: datetime | str | None


class JobFilters(TypedDict, total=False):
    failing: bool
    before: int | None
