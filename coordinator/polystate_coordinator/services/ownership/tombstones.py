"""Remembering where objects were moved from or forgotten, so that an old branch cannot create them again."""

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial

from polystate_coordinator.records import Tombstone, Version
from polystate_coordinator.services.base.transactions import Txn
from polystate_core.addresses import Address, AddressSet, parse


def _under(txn: Txn, roots: Collection[str]) -> list[Tombstone]:
    rows = txn.rows_under(Tombstone, {*roots, ""})
    return [row for row in rows if row.root or parse(row.address).root in roots]


def binding(txn: Txn, project: str, roots: Collection[str]) -> AddressSet:
    return AddressSet.parse(row.address for row in _under(txn, roots) if project not in row.lifted_for)


def place(txn: Txn, places: Iterable[tuple[Address, str | None]], version: int | None = None) -> None:
    """Each address comes with the project that lost it."""
    places = list(places)
    standing = {(parse(row.address), row.project): row for row in _under(txn, {at.root for at, _ in places})}
    by_address = {address: row for (address, _), row in standing.items() if not row.lifted_for}
    for address, project in places:
        if around := next((by_address[at] for at in address.enclosing() if at in by_address), None):
            around.version = around.version or version
        elif row := standing.get((address, project)):
            row.lifted_for, row.version = [], version
        else:
            txn.db.add(
                Tombstone(
                    state_id=txn.state.id,
                    address=str(address),
                    root=address.root,
                    project=project,
                    version=version,
                )
            )
            txn.audit("tombstone.set", project=project, address=address)


def lift(txn: Txn, project: str, roots: Collection[str], is_meant: Callable[[Address], bool]) -> list[str]:
    """Another project's tombstone is lifted for this one alone: that project's old branches are still about."""
    lifted = [
        row for row in _under(txn, roots) if project not in row.lifted_for and is_meant(parse(row.address))
    ]
    for row in lifted:
        _lift(txn, row, project)
    return [f"The tombstone at {row.address} is lifted, so code may declare it again." for row in lifted]


def follow_arrivals(txn: Txn, project: str, arrived: AddressSet) -> None:
    """A tombstone goes once objects are brought back. Those that did not come back each keep one."""
    rows = _under(txn, arrived.roots)
    occupied = txn.tfstate.occupied({parse(row.address).root for row in rows})
    sources = cache(partial(_sources, txn))
    for row in rows:
        address = parse(row.address)
        is_refilled = arrived.overlapping(address.claimable) and occupied.under(address)
        if is_refilled and project not in row.lifted_for and _lift(txn, row, project):
            inside = (at for at in sources(row.version).under(address) if not occupied.under(at))
            if missing := AddressSet(inside).outermost():
                place(txn, ((at, row.project) for at in missing), row.version)


def _sources(txn: Txn, number: int | None) -> AddressSet:
    versions = txn.rows(Version, Version.number == number)
    return AddressSet.parse(text for version in versions for text in (*version.moved, *version.forgotten))


def _lift(txn: Txn, row: Tombstone, project: str) -> bool:
    """Whether it is gone for every project."""
    txn.audit("tombstone.lifted", project=project, address=row.address)
    if row.project in (None, project):
        txn.db.delete(row)
        return True
    row.lifted_for = [*row.lifted_for, project]
    return False
