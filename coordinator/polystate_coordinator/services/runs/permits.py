"""Working out what a run may touch, and handing it over when its turn comes."""

from dataclasses import replace

import msgspec

from polystate_coordinator.records import Plan, Run
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import orphan_data
from polystate_coordinator.services.ownership import claims, conflicts, gate, leases, shares
from polystate_coordinator.services.runs import plans
from polystate_core import protocol
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Invalid
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import leftovers, ownership
from polystate_core.rules.conflicts import Cause
from polystate_core.rules.ownership import ComputedScope, OwnershipView
from polystate_core.shares import export_name
from polystate_core.state import slices
from polystate_core.wire import BoundProvider, Checkout, Claim, Permit, PlanRecord, RunRequest


class CheckedRequest:
    """A run's request, checked against how ownership stands now. Making one changes nothing."""

    def __init__(self, txn: Txn, run: Run) -> None:
        self.txn, self.run = txn, run
        self.plan: Plan | None = plans.find(txn, run.project, run.asked.plan) if run.asked.plan else None
        self.asked: RunRequest = self.plan.run.asked if self.plan else run.asked
        self.checkout = self.asked.checkout or Checkout()
        mentioned = [*self.asked.targets, *self.asked.takes]
        mentioned += self.plan.run.scope if self.plan else []
        self.view: OwnershipView = claims.view(
            txn, run.project, mentioned, may_adopt=run.may_adopt, checkout=self.checkout
        )
        self.computed = self._compute_scope()
        claims.check_count(txn, run.project, len(self.computed.wanted))

    def _compute_scope(self) -> ComputedScope:
        asked, view = self.asked, self.view
        targets, takes = list(map(parse, asked.targets)), list(map(parse, asked.takes))
        if asked.mode == "read":
            return ownership.scope_for_reading(view, asked.checkout, targets)
        if asked.mode == "edit":
            return ownership.scope_for_editing(view, targets, takes)
        if asked.checkout is None:
            raise Invalid("A plan or an apply needs the checkout, or a saved plan.")
        computed = ownership.compute_scope(
            view, asked.checkout, targets=targets, destroy=asked.destroy, takes=takes
        )
        if self.plan is None:
            return computed
        planned = AddressSet.parse(self.plan.run.scope)
        extra = [address for address in planned if not computed.wanted.covers(address)]
        view.require(dispute for address in extra for dispute in view.trespasses(address))
        return replace(computed, scope=planned, wanted=computed.wanted | extra)

    def ask_for_locks(self) -> None:
        self.run.scope, self.run.uses = self.computed.scope.texts(), self.computed.uses.texts()

    def require_unblocked(self) -> None:
        if self.run.mode == "apply":
            conflicts.require_unblocked(self.txn, self.run.project.name, self.computed.scope)


def start(request: CheckedRequest) -> None:
    """The run's turn has come: record what it is given."""
    txn, run, computed = request.txn, request.run, request.computed
    project, reading = run.project, run.mode == "read"
    record = msgspec.json.decode(request.plan.record, type=PlanRecord) if request.plan else None
    if request.plan:
        plans.require_fresh(txn, request.plan.run)
    published, notes = shares.read(
        txn, project, computed.uses, required=not reading, destroy=request.asked.destroy
    )
    notes += _warnings(request)
    preserved = [
        str(address) for address in leftovers.outside(computed.scope, request.view.mine, txn.tfstate)
    ]
    if run.mode in ("plan", "apply"):
        notes += shares.unregistered(txn, project, request.checkout, computed.scope)
        conflicts.close_passed(txn, run.party, Cause.REQUEST_PASSED)
    if record and record.destroy:
        run.command = "destroy"
    if run.writes:
        leases.supersede(txn, leases.locks_of(run))
        txn.audit("run.started", run.command, project=project.name, run=run.id)
    if run.mode == "edit":
        _check_edit(request)
    elif run.writes and (record or not run.asked.records_plan):
        notes += clear(txn, run, record, request)
    # The whole scope, since a `moved` or `removed` block can take away a share that is no longer declared.
    exports = (
        shares.exports(txn, project, request.checkout, computed.scope)
        if run.mode in ("plan", "apply")
        else []
    )

    run.status, run.started_at, run.waiting_for = "running", txn.now, []
    run.waited = max(0.0, (txn.now - run.created_at).total_seconds())
    run.serial = request.plan.run.serial if request.plan else project.serial
    run.base_version = txn.state.version
    run.exports = [export_name(export.address) for export in exports]
    run.shares_read = shares.digests(txn, published)
    declared_roots = AddressSet.parse(request.checkout.declared).roots
    permit = Permit(
        scope=run.scope,
        lineage=project.lineage,
        needs_targets=computed.needs_targets,
        others=[
            Claim(str(address), owner.project, owner.repo)
            for address, owner in request.view.owners.items()
            if owner.project != project.name and address.root in declared_roots
        ],
        shares=published,
        exports=exports,
        preserved=preserved,
        tombstones=[str(each) for each in request.view.tombstones if computed.scope.overlapping(each)],
        providers=_providers(txn, computed.scope),
        notes=notes,
        plan=protocol.stripped(record, 1),
    )
    run.permit = msgspec.json.encode(permit)


def clear(txn: Txn, run: Run, plan: PlanRecord | None, request: CheckedRequest | None = None) -> list[str]:
    """Judge a plan, and have a run that is to apply it take its claims. A share may have gained users since."""
    request = request or CheckedRequest(txn, run)
    asked, scope, notes = request.asked, AddressSet.parse(run.scope), list[str]()
    given: list[RunRequest | PlanRecord] = [run.asked, *([plan] if plan else [])]
    consent = gate_rules.consent(
        allow_dependents=any(each.allow_dependents for each in given)
        or claims.offered_with_consent(txn, run.project, scope),
        allow_duplicates=any(each.allow_duplicates for each in given),
    )
    with gate.judging(txn, consent, notes, scope.roots) as facts:
        if run.writes and not run.claimed:
            notes += take_claims(request)
        if plan:
            ended = [*map(parse, plan.destroys_shares), *shares.destroyed_with_no_object(txn, asked, scope)]
            # A plan to destroy names an object only by the address that it is first moved to.
            ended += [parse(move.source.root) for move in request.computed.moves if asked.destroy]
            facts.ended_shares, facts.leaving = ended, AddressSet.parse([*plan.forgets, *plan.deletes])
            facts.imports = {parse(address): digest for address, digest in plan.imports.items()}
            _note_intent(run, plan, request.checkout)
    return notes


def _note_intent(run: Run, plan: PlanRecord, checkout: Checkout) -> None:
    removed = AddressSet.parse(checkout.removed)
    forgets = {str(removed.covering(address) or address) for address in map(parse, plan.forgets)}
    moves = {str(parse(source)): str(parse(to)) for source, to in plan.moves.items()}
    if run.writes:
        run.forgets, run.moves = sorted(forgets), run.moves | moves


def _check_edit(request: CheckedRequest) -> None:
    """Its upload is judged too, but by then Terraform has reported success."""
    txn, run, asked = request.txn, request.run, request.asked
    targets, takes = list(map(parse, asked.targets)), list(map(parse, asked.takes))
    with gate.judging(txn, gate_rules.consent(allow_dependents=asked.allow_dependents), []) as facts:
        refilled = AddressSet(takes).roots  # a move inside a module takes nothing from it
        facts.ended_shares = shares.emptied(
            txn, [at for at in targets if at.is_root_call or at.root not in refilled]
        )
    if takes:
        run.moves = {str(source): str(to) for source, to in zip(targets, takes, strict=False)}
    else:
        run.forgets = list(map(str, targets))


def take_claims(request: CheckedRequest) -> list[str]:
    txn, run, computed = request.txn, request.run, request.computed
    project, run.claimed = run.project, True
    project.repo, project.lost_run = run.repo or project.repo, ""
    # Recorded before the apply, so that a share cannot be destroyed under a consumer that then crashes.
    project.uses = sorted({*project.uses, *run.uses})
    run.moves = run.moves | {
        str(move.source): str(move.to) for move in computed.moves if move.source != move.to
    }
    orphan_data.prune_before_claiming(txn, request.view, computed.wanted)
    notes = claims.take(txn, project, computed.wanted, reserve=False, run=run.id)
    claims.remember_spent(txn, project, request.checkout)
    return notes + shares.grant(txn, project, request.checkout, computed.scope, explicit=False)


def _warnings(request: CheckedRequest) -> list[str]:
    project = request.run.project
    notes = []
    if lost := project.lost_run:
        notes.append(
            f"Run {lost} of this project stopped without finishing. It may have created objects that the "
            f"state does not record. If it left an errored.tfstate, run: polystate recover {lost}"
        )
    if project.outputs_stale and request.run.mode == "read":
        notes.append("The root outputs may be out of date. A full `polystate apply` brings them up to date.")
    if request.run.mode in ("plan", "apply"):
        notes += shares.undeclared(request.checkout)
        notes += [
            f"{entry.address} has a deposed object, which may still be running. An apply destroys it."
            for entry in request.txn.tfstate.within(request.computed.scope).values()
            if entry.deposed
        ]
    return notes


def _providers(txn: Txn, scope: AddressSet) -> list[BoundProvider]:
    bound: dict[str, BoundProvider] = {}
    for entry in slices.served(txn.tfstate, scope).values():
        if entry.is_live and entry.provider not in bound:
            bound[entry.provider] = BoundProvider(
                entry.provider, str(entry.address), entry.provider_per_instance
            )
    return list(bound.values())
