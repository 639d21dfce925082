"""Saved plans: recorded by their hash, and stale only if what they were made from has changed."""

from sqlalchemy import select
from sqlalchemy.orm import joinedload, undefer

from polystate_coordinator.records import Plan, Project, Run
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership.published import Outputs
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Refused, StalePlan, WrongMoment
from polystate_core.rules import runs as run_rules
from polystate_core.wire import RunRequest
from polystate_core.wording import NOTHING_CHANGED


def planning(txn: Txn, run: Run) -> Run:
    """The run as it is now, if it may report a plan."""
    run = txn.db.get_one(Run, run.number, options=[undefer(Run.request)])
    if run.mode not in ("plan", "apply") or not run_rules.STATUSES[run.status].reads:
        raise WrongMoment(
            f"Run {run.id} is not planning, so it has no plan to record.", f"{NOTHING_CHANGED}\nTry again."
        )
    if run.writes and run.superseded:
        raise WrongMoment(f"Run {run.id} has lost its locks.", f"{NOTHING_CHANGED}\nTry again.")
    return run


def find(txn: Txn, project: Project, digest: str) -> Plan:
    query = select(Plan).filter_by(project_id=project.id, hash=digest)
    plan = txn.db.scalars(query.options(joinedload(Plan.run).undefer(Run.request))).first()
    if plan is None:
        raise Refused(
            f"This file is not a plan that polystate checked for project {project.name}, or its record has expired, "
            "or it is a preview made with --with-plan.",
            f"{NOTHING_CHANGED}\nMake a new one with: polystate plan -out=FILE",
        )
    return plan


def as_planned(txn: Txn, run: Run) -> RunRequest:
    """The request that made the run's plan: its own, or that of its saved plan."""
    return find(txn, run.project, run.asked.plan).run.asked if run.asked.plan else run.asked


def require_fresh(txn: Txn, planned_by: Run) -> None:
    project = planned_by.project
    reasons = Outputs(txn).changes_in_words(project.name, planned_by.shares_read)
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
