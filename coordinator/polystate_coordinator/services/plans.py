"""Saved plans: recorded by their hash, and stale only if what they were made from has changed."""

import msgspec
from sqlalchemy import select

from polystate_coordinator.records import Plan, Project, Run
from polystate_coordinator.services import ledger, shares
from polystate_coordinator.services.transactions import Txn, changing
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Refused, StalePlan, WrongMoment
from polystate_core.ownership import NOTHING_CHANGED
from polystate_core.wire import Changes, PlanRecord


def record(stack: Stack, run: Run, asked: PlanRecord) -> Changes:
    if run.mode not in ("plan", "apply") or run.status not in ("running", "abandoned"):
        raise WrongMoment(f"Run {run.id} is not planning, so it has no plan to record.")
    with changing(stack, run.state_id, run.actor) as txn:
        run = txn.db.get_one(Run, run.number)
        # Parsed now, so that a malformed address fails here and not in the middle of a write.
        AddressSet.parse([*asked.forgets, *asked.destroys_shares])
        if run.writes:
            enforce(txn, run, asked, run)
        elif not txn.db.scalar(select(Plan.id).filter_by(project_id=run.project_id, hash=asked.hash)):
            plan = Plan(project_id=run.project_id, hash=asked.hash, run=run)
            plan.record = msgspec.json.encode(asked)
            txn.db.add(plan)
    return Changes()


def find(txn: Txn, project: Project, digest: str) -> Plan:
    plan = txn.db.scalars(select(Plan).filter_by(project_id=project.id, hash=digest)).first()
    if plan is None:
        raise Refused(
            f"This file is not a plan that polystate checked for project {project.name}, or its record has expired.",
            f"{NOTHING_CHANGED}\nMake a new one with: polystate plan -out=FILE",
        )
    return plan


def enforce(txn: Txn, run: Run, plan: PlanRecord, planned_by: Run) -> None:
    """Under the lock: a share may have gained users since the plan was made."""
    if not plan.allow_dependents:
        shares.require_unused(txn, map(parse, plan.destroys_shares))
    checkout = planned_by.asked.checkout
    removed = AddressSet.parse(checkout.removed if checkout else [])
    scope = AddressSet.parse(run.scope)
    forgotten = (removed.covering(address) or address for address in map(parse, plan.forgets))
    run.vacates = sorted({*run.vacates, *(str(address) for address in forgotten if scope.covers(address))})


def require_fresh(txn: Txn, planned_by: Run) -> None:
    project = planned_by.project
    reasons = shares.changed_since(txn, project.name, planned_by.shares_read)
    if project.serial != planned_by.serial:
        reasons.append(f"{project.name}'s part of the state was changed by {project.changed_by}")
    else:
        # What the plan is about to take over was somebody else's until now.
        scope = AddressSet.parse(planned_by.scope)
        for version in ledger.since(txn.db, txn.state.id, planned_by.base_version):
            if not scope.roots.isdisjoint(version.roots) and scope.overlaps(map(parse, version.altered)):
                reasons.append(f"its objects were changed by {version.project or version.actor}")
                break
    if reasons:
        raise StalePlan(f"The saved plan is stale: {'; '.join(reasons)}.", f"{NOTHING_CHANGED}\nPlan again.")
