"""Drift by owner: what each project's own plans found changed outside Terraform, and when they looked."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta

from sqlalchemy import func, select

from polystate_coordinator.records import Claim, Drift, DriftCheck, Project, Run
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, reading
from polystate_coordinator.services.ownership import claims
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.listings import DriftRow
from polystate_core.rules import moves
from polystate_core.rules.moves import Moves
from polystate_core.wire import PlanRecord

_MOST_NAMED = 10


def _check_of(txn: Txn, project_id: int) -> DriftCheck:
    for check in txn.rows(DriftCheck, DriftCheck.project_id == project_id):
        return check
    txn.db.add(check := DriftCheck(state_id=txn.state.id, project_id=project_id))
    return check


def _under(txn: Txn, roots: Collection[str]) -> dict[Address, Drift]:
    return {parse(row.address): row for row in txn.rows_under(Drift, roots)}


def record(txn: Txn, run: Run, plan: PlanRecord) -> None:
    """A plan that looked at a part only says nothing of the rest, and does not count as a check."""
    scope, refreshed = AddressSet.parse(run.scope), AddressSet.parse(plan.refreshed)
    in_state = {to: source for source, to in plan.moves.items()}  # this plan may never be applied
    found = set(filter(scope.covers, (parse(in_state.get(address, address)) for address in plan.drifted)))
    known = _under(txn, scope.roots) if found or refreshed else {}
    for address, row in known.items():
        if address not in found and refreshed.covers(address) and scope.covers(address):
            txn.db.delete(row)
    if new := sorted(found - known.keys(), key=str):
        txn.db.add_all(Drift(state_id=txn.state.id, address=str(at), root=at.root) for at in new)
        more = f" and {len(new) - _MOST_NAMED} more" if len(new) > _MOST_NAMED else ""
        detail = f"Changed outside Terraform: {', '.join(map(str, new[:_MOST_NAMED]))}{more}."
        txn.audit("drift.found", detail, project=run.project.name, run=run.id)
    if refreshed and all(map(refreshed.covers, [*scope, *claims.declared(txn, run.project)])):
        check = _check_of(txn, run.project_id)
        check.checked_at, check.overdue_told = run.started_at, False


def clear(txn: Txn, addresses: Iterable[str]) -> None:
    """An apply has taken these into the state."""
    ended = AddressSet.parse(addresses)
    for address, row in _under(txn, ended.roots).items() if ended else ():
        if ended.covers(address):
            txn.db.delete(row)


def follow_write(txn: Txn, roots: Collection[str], moved: Moves) -> None:
    """Drift goes where its object goes, and ends when that leaves the state."""
    for address, row in _under(txn, roots).items() if roots else ():
        if txn.tfstate.holds(now := moves.carry(moved, address) or address):
            row.address, row.root = str(now), now.root
        else:
            txn.db.delete(row)


def rows(txn: Txn) -> list[DriftRow]:
    """Of the projects that own anything."""
    cutoff = txn.now - timedelta(seconds=txn.stack.settings.drift_seconds)
    drifted = {parse(row.address) for row in txn.rows(Drift)}
    owners = claims.owners(txn, {address.root for address in drifted})
    claimed, by_project = AddressSet(owners), defaultdict(list)
    for address in drifted:
        if claim := claimed.covering(address):
            by_project[owners[claim].project].append(str(address))
    checked = {check.project_id: check.checked_at for check in txn.rows(DriftCheck)}
    return [
        DriftRow(
            each.name, at := checked.get(each.id), sorted(by_project[each.name]), (at or cutoff) <= cutoff
        )
        for each in sorted(txn.rows(Project, Project.id.in_(select(Claim.project_id))), key=lambda p: p.name)
    ]


def listing(stack: Stack, state_id: int) -> list[DriftRow]:
    with reading(stack, state_id, contents=False) as txn:
        return rows(txn)


def tell_overdue(txn: Txn) -> None:
    """Once for each lapse. A project that was never checked has as long from its first claim."""
    cutoff = txn.now - timedelta(seconds=txn.stack.settings.drift_seconds)
    first_claim = select(func.min(Claim.since)).where(Claim.project_id == Project.id).scalar_subquery()
    overdue = (
        select(Project)
        .outerjoin(DriftCheck, DriftCheck.project_id == Project.id)
        .where(Project.state_id == txn.state.id, DriftCheck.overdue_told.is_not(True))
        .where(first_claim.is_not(None), func.coalesce(DriftCheck.checked_at, first_claim) <= cutoff)
    )
    for project in txn.db.scalars(overdue).all():
        _check_of(txn, project.id).overdue_told = True
        detail = "No plan has checked it for drift lately. In its repo, run: polystate plan -refresh-only"
        with txn.acting_as(SYSTEM):
            txn.audit("drift.overdue", detail, project=project.name)
