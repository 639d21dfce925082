"""One project's ownership and published shares, as the mirror stores them.

These types are a stored format: add fields with defaults, and change none.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, null, select, union
from sqlalchemy.orm import Load, Session
from sqlalchemy.orm.attributes import instance_state

from polystate_coordinator import records
from polystate_coordinator.records import Base

NOBODY = ""  # the part for what belongs to no project
OUR_OWN = "our own"  # the subject of a conflict on writes that a restored database has missed
_IN_HEAD = ("adopting", "lock_file", "lock_table")  # what can change of a state's own row
_MOST_NAMED = 500  # past this, reading all parts is cheaper than naming the wanted ones

T = TypeVar("T", bound=Struct)


class Project(Struct):
    lineage: str
    repo: str = ""
    declared: list[str] | None = None
    uses: list[str] = []
    reads: dict[str, list[str]] = {}
    shares_applied: dict[str, str] = {}
    retired: bool = False
    spent: list[str] = []
    former_grants: dict[str, list[str]] = {}
    ejection: str = ""
    ejected_by: str = ""


class Claim(Struct):
    address: str
    since: datetime
    reserved: bool


class Offer(Struct):
    address: str
    recipient: str
    allow_dependents: bool


class Share(Struct):
    address: str
    grants: list[str]
    published: bytes | None
    feeds: list[str]
    changed_by: str
    withdrawn: bool
    stale: bool
    altered_by: str


class Forgotten(Struct):
    address: str
    since: datetime


class Tombstone(Struct):
    address: str
    lifted_for: list[str]


class Reliance(Struct):
    address: str
    uses: list[str]
    reads: dict[str, list[str]]
    shares_applied: dict[str, str]


class KeptWrite(Struct):
    run_id: str
    key: str
    digest: str
    serial: int
    reason: str


class OutsideWrite(Struct):
    """An open conflict."""

    address: str
    subject: str
    detail: str


class Part(Struct, omit_defaults=True):
    project: Project | None = None
    claims: list[Claim] = []
    offers: list[Offer] = []
    shares: list[Share] = []
    forgotten: list[Forgotten] = []
    tombstones: list[Tombstone] = []
    reliances: list[Reliance] = []
    kept: list[KeptWrite] = []
    outside: list[OutsideWrite] = []


_MIRRORED: dict[type[Base], type[Struct]] = {
    records.Project: Project,
    records.Claim: Claim,
    records.Offer: Offer,
    records.Share: Share,
    records.Forgotten: Forgotten,
    records.Tombstone: Tombstone,
    records.Reliance: Reliance,
}


def names(db: Session, state_id: int) -> set[str]:
    columns = (records.Project.name, records.Forgotten.project, records.Tombstone.project)
    found = db.scalars(union(*(select(each).filter_by(state_id=state_id) for each in columns)))
    return {NOBODY, *filter(None, found)}


def read(db: Session, state_id: int, wanted: Collection[str]) -> dict[str, Part]:
    """In as many statements for a thousand projects as for one, since the state waits meanwhile."""
    found = {name: Part() for name in sorted(wanted)}

    def rows(kind: type[T], table: Any, whose: Any, *conditions: Any) -> Iterator[tuple[Part, T]]:
        query = select(table, whose).where(table.state_id == state_id, *conditions)
        if len(found) < _MOST_NAMED:
            query = query.where(whose.in_(found) | whose.is_(None))
        for row, name in db.execute(query.options(Load(table).undefer("*"))):
            if (name or NOBODY) in found:
                yield found[name or NOBODY], msgspec.convert(row, kind, from_attributes=True)

    name, upload, conflict = records.Project.name, records.Upload, records.Conflict
    for part, project in rows(Project, records.Project, name):
        part.project = project
    is_kept = upload.status == "kept", upload.run_id == records.Run.id, _of_project(records.Run)
    is_open = conflict.status == "open", conflict.kind == "outside-write", conflict.subject != OUR_OWN
    lists: dict[str, Iterable[tuple[Part, Struct]]] = {
        "forgotten": rows(Forgotten, records.Forgotten, records.Forgotten.project),
        "tombstones": rows(Tombstone, records.Tombstone, records.Tombstone.project),
        "reliances": rows(Reliance, records.Reliance, null()) if NOBODY in found else (),
        "claims": rows(Claim, records.Claim, name, _of_project(records.Claim)),
        "offers": rows(Offer, records.Offer, name, _of_project(records.Offer)),
        "shares": rows(Share, records.Share, name, _of_project(records.Share)),
        "kept": rows(KeptWrite, upload, name, *is_kept),
        "outside": (
            pair for pair in rows(OutsideWrite, conflict, conflict.project, *is_open) if pair[0].project
        ),
    }
    for field, pairs in lists.items():
        # Sorted, so that equal parts have equal digests.
        for part, each in sorted(pairs, key=lambda pair: [*map(str, msgspec.structs.astuple(pair[1])[:2])]):
            getattr(part, field).append(each)
    return found


def _of_project(
    table: type[records.Run | records.Claim | records.Offer | records.Share],
) -> ColumnElement[bool]:
    return records.Project.id == table.project_id


def touched(db: Session) -> Iterator[str | int]:
    """The parts that a flush changes: by name, or by their project's id."""
    for row in (*db.new, *db.deleted):
        yield from _owners(row)
    for row in db.dirty:
        kind, changes = _MIRRORED.get(type(row)), instance_state(row).attrs
        if kind:
            fields = (*kind.__struct_fields__, *(["project_id"] if "project_id" in changes else []))
            if any(changes[field].history.has_changes() for field in fields):
                yield from _owners(row)
        elif isinstance(row, records.Upload) and "kept" in changes["status"].history.deleted:
            yield row.run.project_id
        elif isinstance(row, records.Conflict) and changes["status"].history.has_changes():
            yield from _owners(row)
        elif isinstance(row, records.State) and any(changes[each].history.has_changes() for each in _IN_HEAD):
            yield NOBODY


def _owners(row: Base) -> Iterable[str | int]:
    match row:
        case records.Project():
            return [row.name]
        case records.Claim() | records.Offer() | records.Share():
            return [row.project_id, *filter(None, instance_state(row).attrs["project_id"].history.deleted)]
        case records.Forgotten() | records.Tombstone():
            return [row.project or NOBODY]
        case records.Reliance():
            return [NOBODY]
        case records.Conflict(kind="outside-write"):
            return [row.project or NOBODY]
        case records.Upload(status="kept"):
            return [row.run.project_id]
    return []
