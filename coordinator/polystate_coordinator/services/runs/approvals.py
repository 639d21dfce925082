"""Putting a run's plan or edit through the gate, and taking its claims once that has passed."""

import msgspec
from sqlalchemy import select

from polystate_coordinator.records import Plan, Run
from polystate_coordinator.services.base.transactions import Txn, changing
from polystate_coordinator.services.history import orphan_data, shared_file
from polystate_coordinator.services.ownership import claims, conflicts, drift, ejections, gate, shares, uses
from polystate_coordinator.services.ownership.published import Outputs
from polystate_coordinator.services.runs import plans, proposals
from polystate_coordinator.services.runs.checked_request import CheckedRequest
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import moves
from polystate_core.rules.gate import StaleShare
from polystate_core.wire import Changes, Checkout, PlanRecord, RunRequest


def record(stack: Stack, run: Run, asked: PlanRecord) -> Changes:
    named = (asked.forgets, asked.destroys_shares, asked.moves, asked.imports, asked.deletes, asked.drifted)
    claims.check_addresses(stack, sum(map(len, named)))
    if run.writes:  # taking its claims may prune
        shared_file.precede_write(stack, run.state_id)
    with (
        conflicts.recording_refusals(stack, run.state_id, run.actor, run.party),
        changing(stack, run.state_id, run.actor) as txn,
    ):
        run = plans.planning(txn, run)
        notes = clear(txn, run, asked)
        if run.project.serial == run.serial:  # or else it saw an older state
            _note_findings(txn, run, asked)
        if run.asked.with_plan:
            # Only a whole preview tells what the owner's plan means for this project.
            run.with_plan = run.with_plan if _is_whole(txn, run, asked) else None
            run.counts = {str(action): number for action, number in asked.counts.items()}
        elif not run.writes and not txn.db.scalar(
            select(Plan.id).filter_by(project_id=run.project_id, hash=asked.hash)
        ):
            txn.db.add(
                Plan(project_id=run.project_id, hash=asked.hash, run=run, record=msgspec.json.encode(asked))
            )
    return Changes(notes)


def _is_whole(txn: Txn, run: Run, plan: PlanRecord) -> bool:
    """Whether it is of all that the project declares: not narrowed, and not of a branch that lacks a part."""
    if plan.destroy or (plan.narrowed and not plan.is_whole):
        return False
    return all(map(AddressSet.parse(run.scope).covers, claims.declared(txn, run.project)))


def _note_findings(txn: Txn, run: Run, plan: PlanRecord) -> None:
    drift.record(txn, run, plan)
    if run.shares_read and not (plan.has_changes or run.asked.with_plan) and _is_whole(txn, run, plan):
        uses.confirm(run.project, Outputs(txn), run.shares_read)


def clear(txn: Txn, run: Run, plan: PlanRecord | None, request: CheckedRequest | None = None) -> list[str]:
    """Judge a plan, and have a run that is to apply it take its claims. A share may have gained users since."""
    request = request or CheckedRequest(txn, run)
    asked, scope, notes = request.asked, AddressSet.parse(run.scope), list[str]()
    given: list[RunRequest | PlanRecord] = [run.asked, *([plan] if plan else [])]
    consent = gate_rules.consent(
        allow_dependents=any(each.allow_dependents for each in given)
        or claims.offered_with_consent(txn, run.project, scope),
        allow_duplicates=any(each.allow_duplicates for each in given),
        allow_stale=run.asked.allow_stale or asked.allow_stale,
    )
    with gate.judging(txn, consent, notes, scope.roots, is_plan=not run.writes) as facts:
        if run.writes and not run.claimed:
            notes += take_claims(request)
            ejections.begin(txn, run)
        if plan:
            ended = [*map(parse, plan.destroys_shares), *shares.destroyed_with_no_object(txn, asked, scope)]
            # A plan to destroy names an object only by the address that it is first moved to.
            ended += [parse(move.source.root) for move in request.computed.moves if asked.destroy]
            facts.ended_shares, facts.leaving = ended, AddressSet.parse([*plan.forgets, *plan.deletes])
            facts.imports = {parse(address): digest for address, digest in plan.imports.items()}
            facts.losses = list(proposals.losses(txn, request.plan.run)) if request.plan else []
            # Protocol 1's client could not give its consent, so it is only told.
            if run.asked.records_plan and plan.has_changes and not (plan.destroy or asked.takes):
                facts.stale = _altered(txn, uses.as_read(run.uses, asked.reads))
            _note_intent(run, plan, request.checkout)
    return notes


def _altered(txn: Txn, reads: uses.Reads) -> list[StaleShare]:
    found = shares.find(txn, [address for address, names in reads.items() if names]).values()
    return [StaleShare(s.address, s.project.name, s.altered_by) for s in found if s.stale and s.altered_by]


def _note_intent(run: Run, plan: PlanRecord, checkout: Checkout) -> None:
    if run.writes:
        run.moves, run.forgets = moves.intended(run.moves | plan.moves, plan.forgets, checkout.removed)
        run.untouched, run.drifted = plan.untouched, plan.drifted


def check_edit(request: CheckedRequest) -> None:
    """Its upload is judged too, but by then Terraform has reported success."""
    txn, run, asked = request.txn, request.run, request.asked
    targets, takes = list(map(parse, asked.targets)), list(map(parse, asked.takes))
    with gate.judging(txn, gate_rules.consent(allow_dependents=asked.allow_dependents), []) as facts:
        refilled = AddressSet(takes).roots  # a move inside a module takes nothing from it
        facts.ended_shares = shares.emptied(
            txn, [at for at in targets if at.is_root_call or at.root not in refilled]
        )
    if asked.ejection:
        run.forgets = request.checkout.removed  # whatever else has left was destroyed
    elif takes:
        run.moves = {str(source): str(to) for source, to in zip(targets, takes, strict=False)}
    else:
        run.forgets = list(map(str, targets))


def take_claims(request: CheckedRequest) -> list[str]:
    txn, run, computed = request.txn, request.run, request.computed
    project, run.claimed = run.project, True
    project.repo, project.warning = run.repo or project.repo, ""
    # Recorded before the apply, so that a share cannot be destroyed under a consumer that then crashes.
    uses.add(project, uses.as_read(run.uses, request.asked.reads), run.shares_read)
    run.moves = run.moves | {
        str(move.source): str(move.to) for move in computed.moves if move.source != move.to
    }
    orphan_data.prune_before_claiming(txn, request.view, computed.wanted)
    notes = claims.take(txn, project, computed.wanted, reserve=False, run=run.id)
    claims.remember_spent(txn, project, request.checkout)
    return notes + shares.grant(txn, project, request.checkout, computed.scope, explicit=False)
