"""The append-only audit trail."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta
from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from polystate_coordinator.records import Event
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, parse
from polystate_core.listings import EventRow, Page
from polystate_core.wire import AddressText, Line


def record(
    db: Session,
    kind: str,
    actor: str,
    detail: str = "",
    *,
    state: str | None = None,
    project: str | None = None,
    address: Address | str | None = None,
    run: str | None = None,
) -> Event:
    place = parse(address) if isinstance(address, str) else address
    event = Event(kind=kind, actor=actor, detail=detail, state=state, project=project, run=run)
    if place:
        event.address, event.root = str(place), place.root
    db.add(event)
    return event


class Search(Page, frozen=True):
    state: Line | None = None
    project: Line | None = None
    address: AddressText | None = None
    actor: Line | None = None
    kind: Line | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    until: Annotated[datetime, Meta(tz=True)] | None = None


def search(stack: Stack, asked: Search) -> list[EventRow]:
    """Newest first. Paged by id, so that the last page costs what the first does."""
    query = select(Event).order_by(Event.id.desc()).limit(asked.limit)
    exact = {name: getattr(asked, name) for name in ("state", "project", "actor", "kind")}
    query = query.filter_by(**{name: value for name, value in exact.items() if value})
    if asked.before:
        query = query.where(Event.id < asked.before)
    if asked.since:
        query = query.where(Event.at >= asked.since)
    if asked.until:
        query = query.where(Event.at < asked.until)
    if asked.address:
        address = parse(asked.address)
        start = func.substr(Event.address, 1, len(str(address)) + 1)
        around = Event.address.in_([str(each) for each in address.enclosing()])
        query = query.where(
            Event.root == address.root, or_(around, start.in_([f"{address}.", f"{address}["]))
        )
    with stack.database.read() as db:
        return [as_row(event) for event in db.scalars(query)]


def as_row(e: Event) -> EventRow:
    return EventRow(e.id, e.at, e.kind, e.actor, e.state, e.project, e.address, e.run, e.detail)
