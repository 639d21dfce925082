"""Which recorded versions left the shared file when an older copy was put over it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import Text, cast, select
from sqlalchemy.orm import undefer

from polystate_coordinator.records import Version
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import claims
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.merging import outside
from polystate_core.state import patches
from polystate_core.state.patches import Patch

_MOST_READ = 10  # patches for one address


class Loss(NamedTuple):
    address: Address
    project: str
    versions: list[Version]  # oldest first
    has_earlier: bool  # more versions may have left than these


def losses(txn: Txn, patch: Patch, altered: Iterable[Address], flushed: int, steps: int) -> Iterator[Loss]:
    """`patch` is the newest version. The file held version `flushed`, and its serial has fallen by `steps`."""
    owners = claims.owners(txn)
    claimed, changed = AddressSet(owners), set(altered)

    def place_of(address: Address) -> Address:
        # An old copy also brings back what was destroyed or moved, where no claim may be left.
        root = parse(address.root)
        return claimed.covering(address) or (address if claimed.overlapping(root) else root)

    places = {str(address): place_of(address) for address in changed}
    found: dict[Address, dict[str, bytes | None]] = {}
    for key, (_, after) in patch.entries.items():
        if place := places.get(str(patches.address_of(key))):
            found.setdefault(place, {})[key] = after
    read = cache(lambda version: next(txn.patches_of([version]))[1])
    for place, suspects in _writers(txn, places, _first_suspect(txn, flushed, steps)).items():
        newest = list(takewhile(lambda version: not version.expired, suspects[:_MOST_READ]))
        lacking, unexplained = outside.lacking(found[place], map(read, newest))
        has_earlier = unexplained and len(newest) < len(suspects)
        lost = suspects[:_MOST_READ] if has_earlier else newest[:lacking]
        project = (
            owners[place].project if place in owners else next((v.project for v in lost if v.project), "")
        )
        if lost and project:
            yield Loss(place, project, lost[::-1], has_earlier)


def _first_suspect(txn: Txn, flushed: int, steps: int) -> int:
    """Each of our versions that changed an entry raised the serial a step, so the copy holds all before this."""
    query = select(Version.number).where(
        Version.state_id == txn.state.id,
        Version.number <= flushed,
        Version.kind != "outside",
        cast(Version.roots, Text) != "[]",
    )
    return txn.db.scalar(query.order_by(Version.number.desc()).offset(steps - 1).limit(1)) or 0


def _writers(txn: Txn, places: Mapping[str, Address], first: int) -> dict[Address, list[Version]]:
    """By place, the versions from `first` on that changed it, newest first."""
    query = select(Version).where(
        Version.state_id == txn.state.id, Version.number.between(first, txn.state.version - 1)
    )
    found: dict[Address, list[Version]] = {}
    for version in txn.db.scalars(query.options(undefer(Version.altered)).order_by(Version.number.desc())):
        for place in dict.fromkeys(places[text] for text in version.altered if text in places):
            found.setdefault(place, []).append(version)
    return found
