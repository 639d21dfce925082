"""Remembering where objects were moved from or forgotten, so that an old branch cannot create them again."""

from polystate_coordinator.records import Run, Tombstone
from polystate_coordinator.services.transactions import Txn
from polystate_core.addresses import Address, AddressSet, parse


def addresses_of(txn: Txn) -> AddressSet:
    return AddressSet.parse(row.address for row in txn.rows(Tombstone))


def place(txn: Txn, address: Address, project: str | None) -> None:
    if not txn.rows(Tombstone, Tombstone.address == str(address)):
        txn.db.add(Tombstone(state_id=txn.state.id, address=str(address)))
        txn.audit("tombstone.set", project=project, address=address)


def lift(txn: Txn, addresses: AddressSet, project: str) -> list[str]:
    lifted = [row for row in txn.rows(Tombstone) if addresses.overlapping(parse(row.address))]
    for row in lifted:
        _remove(txn, row, project)
    return [f"The tombstone at {row.address} is lifted, so code may declare it again." for row in lifted]


def follow_write(txn: Txn, run: Run) -> None:
    """A tombstone stands once the run has emptied its address, and goes once objects are brought back."""
    scope = AddressSet.parse(run.scope)
    for row in txn.rows(Tombstone):
        if scope.covers(parse(row.address)) and txn.file.holds(parse(row.address)):
            _remove(txn, row, run.project.name)
    for address in map(parse, run.vacates):
        if not txn.file.holds(address):
            place(txn, address, run.project.name)


def _remove(txn: Txn, row: Tombstone, project: str) -> None:
    txn.db.delete(row)
    txn.audit("tombstone.lifted", project=project, address=row.address)
