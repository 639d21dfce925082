"""Bringing back the writes that left the shared file when an older copy was put over it."""

from polystate_coordinator.records import Conflict, Output, Version
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import outside, versions
from polystate_coordinator.services.ownership import claims, conflicts, leases, projects
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import WrongMoment
from polystate_core.merging.outside import reverted
from polystate_core.state import patches
from polystate_core.state.patches import Summary
from polystate_core.wording import NOTHING_CHANGED


def reported(txn: Txn, version: Version) -> list[Conflict]:
    """The conflicts, open or not, on writes that this version took out of the file."""
    return txn.rows(
        Conflict, Conflict.kind == "outside-write", Conflict.subject == outside.subject(version.number)
    )


def bring_back(txn: Txn, version: Version, losses: list[Conflict], notes: list[str]) -> Summary:
    """Only at those conflicts' addresses: elsewhere the copy may hold a plain repo's own work."""
    [(_, written)] = txn.patches_of([version])
    places = AddressSet.parse(each.address for each in losses)
    patch, newer = reverted(written, txn.tfstate, places, {row.name for row in txn.rows(Output)})
    notes += [f"{address} has been written since, and stays as it is." for address in newer]
    touched = AddressSet(map(patches.address_of, patch.entries))
    filled = AddressSet(patches.address_of(key) for key, (_, after) in patch.entries.items() if after)
    leases.require_free(txn, touched)
    for each in losses:
        if each.project and touched.overlapping(place := parse(each.address)):
            _require_unchanged_hands(txn, each, touched)
            if filled.overlapping(place):  # its claim may have lapsed while it was empty
                taken = claims.take(txn, projects.find(txn, each.project), [place], reserve=False)
                notes += [] if txn.dry_run else taken
    summary = versions.record(txn, "restore", patch) if patch.touches_file else Summary()
    if not patch.touches_file:
        notes.append(f"Nothing of what version {version.number} took out is left to bring back.")
    conflicts.close(txn, [each for each in losses if each.status == "open"], "The writes were brought back.")
    return summary


def _require_unchanged_hands(txn: Txn, loss: Conflict, touched: AddressSet) -> None:
    place = parse(loss.address)
    for claim, owner in claims.owners(txn, {place.root}).items():
        overlaps = claim.contains(place) or place.contains(claim)
        if overlaps and owner.project != loss.project and touched.overlapping(claim):
            raise WrongMoment(
                f"{claim} was {loss.project}'s, and has since become {owner.project}'s.",
                f"{NOTHING_CHANGED}\nAssign it to {loss.project} with `polystate admin assign`, and try again.",
            )
