"""A client reports the plan that it has made: it is judged, and then saved or cleared to be applied."""

import msgspec
from sqlalchemy import select

from polystate_coordinator.records import Plan, Run
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import changing
from polystate_coordinator.services.ownership import conflicts
from polystate_coordinator.services.runs import permits
from polystate_coordinator.stack import Stack
from polystate_core.errors import WrongMoment
from polystate_core.rules import runs as run_rules
from polystate_core.wire import Changes, PlanRecord
from polystate_core.wording import NOTHING_CHANGED


def record(stack: Stack, run: Run, asked: PlanRecord) -> Changes:
    ledger.current(stack, run.state_id)
    with (
        conflicts.recording_refusals(stack, run.state_id, run.actor, run.party),
        changing(stack, run.state_id, run.actor) as txn,
    ):
        run = txn.db.get_one(Run, run.number)
        if run.mode not in ("plan", "apply") or not run_rules.STATUSES[run.status].reads:
            raise WrongMoment(
                f"Run {run.id} is not planning, so it has no plan to record.",
                f"{NOTHING_CHANGED}\nTry again.",
            )
        if run.writes and run.superseded:
            raise WrongMoment(f"Run {run.id} has lost its locks.", f"{NOTHING_CHANGED}\nTry again.")
        notes = permits.clear(txn, run, asked)
        if not run.writes and not txn.db.scalar(
            select(Plan.id).filter_by(project_id=run.project_id, hash=asked.hash)
        ):
            txn.db.add(
                Plan(project_id=run.project_id, hash=asked.hash, run=run, record=msgspec.json.encode(asked))
            )
    return Changes(notes)
