"""Putting a change through the gate. It is made in the transaction, judged, and rolled back if refused."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from polystate_coordinator.records import Forgotten, State, Version
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import claims, conflict_facts, ejections, shares
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import BrokenState
from polystate_core.rules import gate
from polystate_core.rules.gate import Facts, KeptWrite, Kind, Situation


def mismatch(state: State) -> BrokenState | None:
    if not state.behind:
        return None
    older, newer = ("records", "storage") if state.behind == "records" else ("storage", "records")
    return BrokenState(
        f"The {older} of state {state.name} {'are' if older == 'records' else 'is'} older than its {newer}, "
        "as after a restore from a backup. Who owns what may be out of date.",
        "Nothing can be applied, handed over or pruned until an admin has run: "
        f"polystate admin state mend {state.name}",
    )


def require_open(txn: Txn) -> None:
    if problem := mismatch(txn.state):
        raise problem


@contextmanager
def judging(
    txn: Txn,
    consent: Collection[Kind],
    notes: list[str],
    roots: Collection[str] | None = None,
    *,
    is_plan: bool = False,
) -> Iterator[Facts]:
    """Adds the consequences to `notes`. With `roots`, the change touches no share outside them."""
    if not is_plan:
        require_open(txn)
    forgotten = {parse(row.address): row.since for row in txn.rows(Forgotten)}
    before, facts = _situation(txn, AddressSet(forgotten), roots), Facts()
    yield facts
    after = before  # a plan changes nothing, and is judged by its facts
    if not is_plan:
        after = _situation(txn, AddressSet.parse(row.address for row in txn.rows(Forgotten)), roots)
    taken_back = [since for address, since in forgotten.items() if not after.forgotten.covers(address)]
    if taken_back and facts.newer is None and after.file is before.file and not facts.imports:
        facts.newer = claims.altered(txn, Version.at >= min(taken_back))
    notes += gate.require(gate.consequences(before, after, facts), consent)


def _situation(txn: Txn, forgotten: AddressSet, roots: Collection[str] | None) -> Situation:
    in_use = shares.in_use(txn, roots, forgotten)
    grants = shares.grants_of(txn, in_use)
    return Situation(txn.tfstate, forgotten, in_use, grants, list(_kept(txn)), ejections.claims(txn))


def _kept(txn: Txn) -> Iterator[KeptWrite]:
    for conflict, run, scope in conflict_facts.kept_writes(txn):
        owners = claims.owners(txn, scope.roots)
        claimed = AddressSet(owners)
        parts = [*scope, *(entry.address for entry in txn.tfstate.within(scope).values() if entry.is_live)]
        whose = {part: owners[found[0]].project for part in parts if (found := claimed.overlapping(part))}
        yield KeptWrite(
            run.id, run.project.name, conflict_facts.how_to_resolve(txn, conflict), run.project.retired, whose
        )
