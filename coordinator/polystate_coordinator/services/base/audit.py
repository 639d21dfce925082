"""The append-only audit trail."""

from collections.abc import Iterable
from datetime import datetime
from itertools import product
from typing import Annotated

from msgspec import Meta
from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session, aliased, selectinload

from polystate_coordinator.records import Event, Mention
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, parse
from polystate_core.errors import Invalid
from polystate_core.listings import EventRow, Page
from polystate_core.rules import events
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
    others: Iterable[str] = (),
    moved_to: Address | None = None,
) -> Event:
    """`others` are the projects that it concerns besides `project`."""
    place = parse(address) if isinstance(address, str) else address
    event = Event(kind=kind, actor=actor, detail=detail, state=state, project=project, run=run)
    if place:
        event.address, event.root = str(place), place.root
    event.mentions = [Mention(project=name) for name in dict.fromkeys(others) if name != project]
    if moved_to:
        event.mentions.append(Mention(address=str(moved_to), root=moved_to.root))
    db.add(event)
    return event


class Search(Page, frozen=True):
    state: Line | None = None
    project: Line | None = None
    address: AddressText | None = None
    actor: Line | None = None
    kind: Line | None = None
    run: Line | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    until: Annotated[datetime, Meta(tz=True)] | None = None


def search(stack: Stack, asked: Search) -> list[EventRow]:
    """Newest first. Paged by id, so that the last page costs what the first does."""
    if asked.since and asked.until and asked.until < asked.since:
        raise Invalid("The search ends before it begins.", "Swap `since` and `until`.")
    with stack.database.read() as db:
        conditions, found = _conditions(db, asked), set[int]()
        # A project or an address is in the event's row or in a mention. Each way has a query that can use its index.
        for with_project, with_address in product(_places(asked.project), _places(asked.address)):
            query, order = select(Event.id).where(*conditions), Event.id
            for table in (with_project, with_address):
                if table is not Event:
                    query, order = query.join(table, table.event_id == Event.id), table.event_id  # type: ignore[union-attr]
            if asked.project:
                query = query.where(with_project.project == asked.project)
            if asked.address:
                query = query.where(_around(with_address, parse(asked.address)))
            if asked.before:
                query = query.where(order < asked.before)
            found.update(db.scalars(query.order_by(order.desc()).limit(asked.limit)))
        newest = select(Event).where(Event.id.in_(sorted(found)[-asked.limit :])).order_by(Event.id.desc())
        return [as_row(event) for event in db.scalars(newest.options(selectinload(Event.mentions)))]


def _places(wanted: str | None) -> list[type[Event] | type[Mention]]:
    return [Event, aliased(Mention)] if wanted else [Event]


def _conditions(db: Session, asked: Search) -> list[ColumnElement[bool]]:
    conditions = [Event.state == asked.state] if asked.state else []
    if asked.actor:
        conditions.append(_by(asked.actor.strip()))
    if asked.kind:
        kinds = events.kinds_named(asked.kind)
        # Another release may have recorded a kind that this one does not know.
        if not (kinds or db.scalar(select(Event.id).filter_by(kind=asked.kind).limit(1))):
            raise events.unknown_kind(asked.kind)
        conditions.append(Event.kind.in_(kinds or [asked.kind]))
    if asked.run:
        conditions.append(Event.run == asked.run.strip().lower())
    if asked.since:
        conditions.append(Event.at >= asked.since)
    if asked.until:
        conditions.append(Event.at < asked.until)
    return conditions


def _by(actor: str) -> ColumnElement[bool]:
    """A name finds all the tokens that bear it, and the CI jobs that a user of that name has started."""
    return or_(
        func.lower(Event.actor) == func.lower(actor),
        Event.actor.istartswith(f"{actor}#", autoescape=True),
        Event.actor.icontains(f":{actor}#", autoescape=True),
        Event.actor.iendswith(f"#{actor}", autoescape=True),
    )


def _around(table: type[Event] | type[Mention], address: Address) -> ColumnElement[bool]:
    above = table.address.in_([str(each) for each in address.enclosing()])
    below = func.substr(table.address, 1, len(str(address)) + 1).in_([f"{address}.", f"{address}["])
    return (table.root == address.root) & (above | below)


def as_row(e: Event) -> EventRow:
    projects = [name for name in (e.project, *(each.project for each in e.mentions)) if name]
    moved_to = next((each.address for each in e.mentions if each.address), None)
    return EventRow(
        e.id, e.at, e.kind, e.actor, e.state, e.project, e.address, e.run, e.detail, projects, moved_to
    )
