"""What every page shares: its state, its navigation, its fields and its paging."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import msgspec
from flask import render_template, request

from polystate_coordinator.console.session import viewer
from polystate_coordinator.services.admin.views import View
from polystate_coordinator.services.base import jobs
from polystate_coordinator.services.history import states
from polystate_coordinator.web import current_stack, in_words
from polystate_core.errors import Invalid, NotFound, Refused
from polystate_core.listings import ConflictFilter, Page, StateRow
from polystate_core.wording import one_line

PAGE_SIZE = 50
_MOST_COUNTED = 100
_MOST_PAGES_BACK = 200

T = TypeVar("T")
R = TypeVar("R", bound=msgspec.Struct)


def find_state(name: str) -> int:
    """Refuses before it looks, so that it does not tell what exists."""
    if not name.isprintable():
        raise NotFound("There is no such page.")
    if not viewer().sees_state(name):
        raise Refused(f"Your token does not cover state {name}.", f"It covers {viewer().coverage}.")
    return states.find(current_stack(), name)


def view(state: str) -> View:
    return View(current_stack(), find_state(state), viewer())


def visible_states() -> list[StateRow]:
    return [each for each in states.listing(current_stack()) if viewer().sees_state(each.name)]


def render(template: str, state: str | None = None, **context: Any) -> str:
    all_states = visible_states()
    current = next((each for each in all_states if each.name == state), None)
    if current:
        context["open_conflicts"] = _badge(
            len(view(current.name).conflicts(ConflictFilter(limit=_MOST_COUNTED)))
        )
    return render_template(
        f"console/{template}.html",
        states=all_states,
        state=current,
        failing_jobs=_badge(jobs.count_failing(current_stack())) if viewer().sees_all else "",
        **context,
    )


def _badge(count: int) -> str:
    return f"{_MOST_COUNTED - 1}+" if count >= _MOST_COUNTED else str(count or "")


def fields(kind: type[R], given: Mapping[str, str], **fixed: object) -> R:
    """A form or a query as the API's request type. A field left blank is not given."""
    names = msgspec.structs.fields(kind)
    values = {each.name: text for each in names if (text := given.get(each.name, "").strip())}
    if "note" in values:
        values["note"] = one_line(values["note"])
    try:
        return msgspec.convert(values | fixed, kind, strict=False)
    except msgspec.ValidationError as problem:
        raise Invalid(f"A field is not valid: {in_words(problem)}.", "Correct it and try again.") from None


def with_query(**changes: object) -> str:
    """A link to this page with other filters, from its first row on."""
    return _with(before=None, newer=None, page=None, **changes)


def _with(**changes: object) -> str:
    query = request.args.to_dict() | changes
    return f"?{urlencode({name: value for name, value in query.items() if value})}"


@dataclass
class Paged(Generic[T]):
    rows: Sequence[T]
    links: list[tuple[str, str]]  # each a label and an address


P = TypeVar("P", bound=Page)


def page_filter(kind: type[P], **fixed: object) -> P:
    """Asks for one row more than a page, to learn whether another page follows."""
    return fields(kind, request.args, limit=PAGE_SIZE + 1, **fixed)


def newest_first(rows: Sequence[T], key: str) -> Paged[T]:
    """A listing can only go on to older rows, so a link carries where the pages before it began."""
    before, newer = request.args.get("before"), request.args.get("newer", "").split()
    links = []
    if newer:
        links.append(("Newest", _with(before=None, newer=None)))
    if before:
        links.append(("Newer", _with(before=newer[-1] if newer else None, newer=" ".join(newer[:-1]))))
    if len(rows) > PAGE_SIZE:
        passed = " ".join([*newer, before][-_MOST_PAGES_BACK:]) if before else None
        links.append(("Older", _with(before=getattr(rows[PAGE_SIZE - 1], key), newer=passed)))
    return Paged(rows[:PAGE_SIZE], links)


def numbered(rows: Sequence[T], size: int = PAGE_SIZE) -> Paged[T]:
    """One page of a listing that comes whole."""
    last = max(1, -(-len(rows) // size))
    page = min(max(1, request.args.get("page", 1, type=int)), last)
    steps = (("Previous", page - 1), ("Next", page + 1))
    links = [(label, _with(page=to)) for label, to in steps if 1 <= to <= last]
    return Paged(rows[(page - 1) * size : page * size], links)
