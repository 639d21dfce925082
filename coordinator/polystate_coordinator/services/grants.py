"""Working out what a run may touch, and handing it over when its turn comes."""

from dataclasses import replace

import msgspec

from polystate_coordinator.records import Plan, Run
from polystate_coordinator.services import claims, conflicts, leases, plans, shares, sweeps
from polystate_coordinator.services.transactions import Txn
from polystate_core import leftovers, ownership, protocol, slices
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Invalid
from polystate_core.ownership import Settlement, Standing
from polystate_core.shares import export_name
from polystate_core.wire import BoundProvider, Checkout, Claim, Grant, PlanRecord, RunRequest


class Terms:
    """A run's request, checked against how ownership stands now. Making one changes nothing."""

    def __init__(self, txn: Txn, run: Run) -> None:
        self.txn, self.run = txn, run
        self.plan: Plan | None = plans.find(txn, run.project, run.asked.plan) if run.asked.plan else None
        self.asked: RunRequest = self.plan.run.asked if self.plan else run.asked
        self.checkout = self.asked.checkout or Checkout()
        mentioned = [*self.asked.targets, *self.asked.takes]
        mentioned += self.plan.run.scope if self.plan else []
        self.standing: Standing = claims.standing(
            txn, run.project, mentioned, may_adopt=run.may_adopt, checkout=self.checkout
        )
        self.settlement = self._settle()
        claims.check_count(txn, run.project, len(self.settlement.wanted))

    def _settle(self) -> Settlement:
        asked, standing = self.asked, self.standing
        targets, takes = list(map(parse, asked.targets)), list(map(parse, asked.takes))
        if asked.mode == "read":
            return ownership.settle_reading(standing, asked.checkout, targets)
        if asked.mode == "edit":
            return ownership.settle_editing(standing, targets, takes)
        if asked.checkout is None:
            raise Invalid("A plan or an apply needs the checkout, or a saved plan.")
        settled = ownership.settle(
            standing, asked.checkout, targets=targets, destroy=asked.destroy, takes=takes
        )
        if self.plan is None:
            return settled
        planned = AddressSet.parse(self.plan.run.scope)
        extra = [address for address in planned if not settled.wanted.covers(address)]
        standing.require(dispute for address in extra for dispute in standing.trespasses(address))
        return replace(settled, scope=planned, wanted=settled.wanted | extra)

    def ask_for_locks(self) -> None:
        self.run.scope, self.run.uses = self.settlement.scope.texts(), self.settlement.uses.texts()


def start(terms: Terms) -> None:
    """The run's turn has come: take its claims, and record what it is given."""
    txn, run, settled = terms.txn, terms.run, terms.settlement
    project, reading = run.project, run.mode == "read"
    record = msgspec.json.decode(terms.plan.record, type=PlanRecord) if terms.plan else None
    if run.mode == "apply":
        conflicts.require_unblocked(txn, project.name)
    if terms.plan:
        plans.require_fresh(txn, terms.plan.run)
    published, notes = shares.read(
        txn, project, settled.uses, required=not reading, destroy=terms.asked.destroy
    )
    notes += _warnings(terms)
    preserved = [str(address) for address in leftovers.outside(settled.scope, terms.standing.mine, txn.file)]
    if run.mode in ("plan", "apply"):
        notes += shares.unregistered(txn, project, terms.checkout, settled.scope)
        conflicts.close_withdrawn(txn, run.party, ["overlap", "unowned"])
    if run.writes:
        notes += _take(terms)
    if terms.plan and record:
        plans.enforce(txn, run, record, terms.plan.run)
    # The whole scope, since a `moved` or `removed` block can take away a share that is no longer declared.
    exports = shares.exports(txn, terms.checkout, settled.scope) if run.mode in ("plan", "apply") else []

    run.status, run.started_at, run.waiting_for = "running", txn.now, []
    run.waited = max(0.0, (txn.now - run.created_at).total_seconds())
    run.serial = terms.plan.run.serial if terms.plan else project.serial
    run.base_version = txn.state.version
    run.exports = [export_name(export.address) for export in exports]
    run.shares_read = shares.digests(txn, published)
    declared_roots = AddressSet.parse(terms.checkout.declared).roots
    grant = Grant(
        scope=run.scope,
        lineage=project.lineage,
        needs_targets=settled.needs_targets,
        others=[
            Claim(str(address), owner.project, owner.repo)
            for address, owner in terms.standing.owners.items()
            if owner.project != project.name and address.root in declared_roots
        ],
        shares=published,
        exports=exports,
        preserved=preserved,
        tombstones=[str(each) for each in terms.standing.tombstones if settled.scope.overlapping(each)],
        providers=_providers(txn, settled.scope),
        notes=notes,
        plan=protocol.lowered(record, 1),
    )
    run.grant = msgspec.json.encode(grant)


def _take(terms: Terms) -> list[str]:
    txn, run, settled = terms.txn, terms.run, terms.settlement
    project = run.project
    leases.supersede(txn, leases.locks_of(run))
    project.repo, project.warning = run.repo or project.repo, ""
    # Recorded before the apply, so that a share cannot be destroyed under a consumer that then crashes.
    project.uses = sorted({*project.uses, *run.uses})
    sweeps.prune_before_claiming(txn, terms.standing, settled.wanted)
    notes = claims.take(txn, project, settled.wanted, reserve=False, run=run.id)
    notes += shares.grant(txn, project, terms.checkout, settled.scope, explicit=False)
    targets, takes = list(map(parse, terms.asked.targets)), list(map(parse, terms.asked.takes))
    if run.mode == "apply":
        moves = [(parse(move.source), parse(move.to)) for move in terms.checkout.moved]
        vacated = ownership.vacated(moves, settled.scope)
    else:
        if not terms.asked.allow_dependents:
            refilled = AddressSet(takes).roots  # a move inside a module takes nothing from it
            shares.require_unused(txn, [at for at in targets if at.is_root_call or at.root not in refilled])
        vacated = ownership.vacated(zip(targets, takes, strict=False), settled.scope) if takes else targets
    run.vacates = [str(address) for address in vacated if txn.file.holds(address)]
    txn.audit("run.started", run.command, project=project.name, run=run.id)
    return notes


def _warnings(terms: Terms) -> list[str]:
    project = terms.run.project
    notes = [project.warning] if project.warning else []
    if project.outputs_stale and terms.run.mode == "read":
        notes.append("The root outputs may be out of date. A full `polystate apply` brings them up to date.")
    if terms.run.mode in ("plan", "apply"):
        notes += shares.undeclared(terms.checkout)
        notes += [
            f"{entry.address} has a deposed object, which may still be running. An apply destroys it."
            for entry in terms.txn.file.within(terms.settlement.scope).values()
            if entry.deposed
        ]
    return notes


def _providers(txn: Txn, scope: AddressSet) -> list[BoundProvider]:
    bound: dict[str, BoundProvider] = {}
    for entry in slices.served(txn.file, scope).values():
        if entry.is_live and entry.provider not in bound:
            bound[entry.provider] = BoundProvider(
                entry.provider, str(entry.address), entry.provider_per_instance
            )
    return list(bound.values())
