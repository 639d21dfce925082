"""What every page shares: its state, its navigation, its fields and its paging."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import msgspec
from flask import render_template, request

from polystate_coordinator.services.base import jobs
from polystate_coordinator.services.history import states
from polystate_coordinator.services.ownership import conflicts
from polystate_coordinator.web import current_stack
from polystate_core.errors import Invalid, NotFound
from polystate_core.listings import ConflictFilter, JobFilter, Page, StateRow
from polystate_core.rules.conflicts import KINDS

PAGE_SIZE = 50
_MOST_COUNTED = 100

T = TypeVar("T")
R = TypeVar("R", bound=msgspec.Struct)


def find_state(name: str) -> int:
    return states.find(current_stack(), checked_name(name))


def checked_name(name: str) -> str:
    if not name.isprintable():
        raise NotFound("There is no such page.")
    return name


def render(template: str, state: str | None = None, **context: Any) -> str:
    stack = current_stack()
    all_states = states.listing(stack)
    current: StateRow | None = next((each for each in all_states if each.name == state), None)
    if current:
        found = conflicts.listing(stack, find_state(current.name), ConflictFilter(limit=_MOST_COUNTED))
        context["open_conflicts"] = _badge(found)
    failing = jobs.listing(stack, JobFilter(limit=_MOST_COUNTED, failing=True))
    return render_template(
        f"console/{template}.html",
        states=all_states,
        state=current,
        failing_jobs=_badge(failing),
        with_query=with_query,
        conflict_kinds=KINDS,
        **context,
    )


def _badge(rows: Sequence[object]) -> str:
    return f"{_MOST_COUNTED - 1}+" if len(rows) == _MOST_COUNTED else str(len(rows) or "")


def fields(kind: type[R], given: Mapping[str, str], **fixed: object) -> R:
    """A form or a query as the API's request type. A field left blank is not given."""
    names = msgspec.structs.fields(kind)
    values = {each.name: text for each in names if (text := given.get(each.name, "").strip())}
    try:
        return msgspec.convert(values | fixed, kind, strict=False)
    except msgspec.ValidationError as problem:
        raise Invalid(f"A field is not valid: {problem}.", "Correct it and try again.") from None


def with_query(**changes: object) -> str:
    """A link to this page with other filters, from its first row on."""
    query = {**request.args.to_dict(), "before": None, "page": None, **changes}
    return f"?{urlencode({name: value for name, value in query.items() if value})}"


@dataclass
class Paged(Generic[T]):
    rows: Sequence[T]
    back: tuple[str, str] | None  # a link's label and address
    on: tuple[str, str] | None


P = TypeVar("P", bound=Page)


def page_filter(kind: type[P], **fixed: object) -> P:
    """Asks for one row more than a page, to learn whether another page follows."""
    return fields(kind, request.args, limit=PAGE_SIZE + 1, **fixed)


def newest_first(rows: Sequence[T], key: str) -> Paged[T]:
    back = ("Newest", with_query()) if request.args.get("before") else None
    on = ("Older", with_query(before=getattr(rows[PAGE_SIZE - 1], key))) if len(rows) > PAGE_SIZE else None
    return Paged(rows[:PAGE_SIZE], back, on)


def numbered(rows: Sequence[T], size: int = PAGE_SIZE) -> Paged[T]:
    """One page of a listing that comes whole."""
    last = max(1, -(-len(rows) // size))
    page = min(max(1, request.args.get("page", 1, type=int)), last)
    back = ("Previous", with_query(page=page - 1)) if page > 1 else None
    on = ("Next", with_query(page=page + 1)) if page < last else None
    return Paged(rows[(page - 1) * size : page * size], back, on)
