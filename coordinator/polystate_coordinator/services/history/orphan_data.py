"""Pruning orphan data at once, where a project is about to claim its address."""

from polystate_coordinator.services.base import jobs
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import versions
from polystate_core.addresses import AddressSet
from polystate_core.rules.ownership import OwnershipView
from polystate_core.state.patches import Patch, entry_changes


def prune_before_claiming(txn: Txn, view: OwnershipView, wanted: AddressSet) -> None:
    """Data sources that nobody owns may hold someone's secrets. The claimant's plan reads its own anew."""
    if found := view.unowned_data(wanted):
        versions.record(txn, "sweep", Patch(entry_changes(found, {})))
        jobs.enqueue(txn, "leases")  # which puts the file
