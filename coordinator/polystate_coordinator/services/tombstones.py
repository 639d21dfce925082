"""Remembering where objects were moved from or forgotten, so that an old branch cannot create them again."""

from collections.abc import Callable, Iterable

from polystate_coordinator.records import Tombstone, Version
from polystate_coordinator.services.transactions import Txn
from polystate_core.addresses import Address, AddressSet, parse


def binding(txn: Txn, project: str) -> AddressSet:
    return AddressSet.parse(row.address for row in txn.rows(Tombstone) if project not in row.lifted_for)


def place(txn: Txn, places: Iterable[tuple[Address, str | None]], version: int | None = None) -> None:
    """Each address comes with the project that lost it."""
    standing = {(parse(row.address), row.project): row for row in txn.rows(Tombstone)}
    by_address = {address: row for (address, _), row in standing.items() if not row.lifted_for}
    for address, project in places:
        if around := next((by_address[at] for at in address.lineage() if at in by_address), None):
            around.version = around.version or version
        elif row := standing.get((address, project)):
            row.lifted_for, row.version = [], version
        else:
            txn.db.add(
                Tombstone(state_id=txn.state.id, address=str(address), project=project, version=version)
            )
            txn.audit("tombstone.set", project=project, address=address)


def lift(txn: Txn, project: str, is_meant: Callable[[Address], bool]) -> list[str]:
    """Another project's tombstone is lifted for this one alone: that project's old branches are still about."""
    lifted = [
        row for row in txn.rows(Tombstone) if project not in row.lifted_for and is_meant(parse(row.address))
    ]
    for row in lifted:
        _lift(txn, row, project)
    return [f"The tombstone at {row.address} is lifted, so code may declare it again." for row in lifted]


def follow_arrivals(txn: Txn, project: str, arrived: AddressSet) -> None:
    """A tombstone goes once objects are brought back. Those that did not come back each keep one."""
    for row in txn.rows(Tombstone):
        address = parse(row.address)
        if project in row.lifted_for or not (
            arrived.overlapping(address.claimable) and txn.file.holds(address)
        ):
            continue
        if _lift(txn, row, project):
            for version in txn.rows(Version, Version.number == row.version):
                inside = [
                    at for at in map(parse, [*version.moved, *version.forgotten]) if address.contains(at)
                ]
                missing = [at for at in inside if at.kind == "managed" and not txn.file.holds(at)]
                place(txn, ((at, row.project) for at in AddressSet(missing).outermost()), row.version)


def _lift(txn: Txn, row: Tombstone, project: str) -> bool:
    """Whether it is gone for every project."""
    txn.audit("tombstone.lifted", project=project, address=row.address)
    if row.project in (None, project):
        txn.db.delete(row)
        return True
    row.lifted_for = [*row.lifted_for, project]
    return False
