"""Working out what a run may touch, and handing it over when its turn comes."""

from dataclasses import replace

import msgspec

from polystate_coordinator.records import Plan, Run
from polystate_coordinator.services import claims, conflicts, gate, leases, plans, shares, sweeps
from polystate_coordinator.services.transactions import Txn
from polystate_core import gate as gate_rules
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

    def require_unblocked(self) -> None:
        if self.run.mode == "apply":
            conflicts.require_unblocked(self.txn, self.run.project.name, self.settlement.scope)


def start(terms: Terms) -> None:
    """The run's turn has come: record what it is given."""
    txn, run, settled = terms.txn, terms.run, terms.settlement
    project, reading = run.project, run.mode == "read"
    record = msgspec.json.decode(terms.plan.record, type=PlanRecord) if terms.plan else None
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
    if record and record.destroy:
        run.command = "destroy"
    if run.writes:
        leases.supersede(txn, leases.locks_of(run))
        txn.audit("run.started", run.command, project=project.name, run=run.id)
    if run.mode == "edit":
        _check_edit(terms)
    elif run.writes and (record or not run.asked.records_plan):
        notes += clear(txn, run, record, terms)
    # The whole scope, since a `moved` or `removed` block can take away a share that is no longer declared.
    exports = (
        shares.exports(txn, project, terms.checkout, settled.scope) if run.mode in ("plan", "apply") else []
    )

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
        plan=protocol.stripped(record, 1),
    )
    run.grant = msgspec.json.encode(grant)


def clear(txn: Txn, run: Run, plan: PlanRecord | None, terms: Terms | None = None) -> list[str]:
    """Judge a plan, and have a run that is to apply it take its claims. A share may have gained users since."""
    terms = terms or Terms(txn, run)
    asked, scope, notes = terms.asked, AddressSet.parse(run.scope), list[str]()
    given: list[RunRequest | PlanRecord] = [run.asked, *([plan] if plan else [])]
    consent = gate_rules.consent(
        allow_dependents=any(each.allow_dependents for each in given)
        or claims.offered_with_consent(txn, run.project, scope),
        allow_duplicates=any(each.allow_duplicates for each in given),
    )
    with gate.judging(txn, consent, notes, scope.roots) as facts:
        if run.writes and not run.claimed:
            notes += take_claims(terms)
        if plan:
            ended = [*map(parse, plan.destroys_shares), *shares.destroyed_with_no_object(txn, asked, scope)]
            # A plan to destroy names an object only by the address that it is first moved to.
            ended += [parse(move.source.root) for move in terms.settlement.moves if asked.destroy]
            facts.ended_shares, facts.leaving = ended, AddressSet.parse([*plan.forgets, *plan.deletes])
            facts.imports = {parse(address): digest for address, digest in plan.imports.items()}
            _note_intent(run, plan, terms.checkout)
    return notes


def _note_intent(run: Run, plan: PlanRecord, checkout: Checkout) -> None:
    removed = AddressSet.parse(checkout.removed)
    forgets = {str(removed.covering(address) or address) for address in map(parse, plan.forgets)}
    moves = {str(parse(source)): str(parse(to)) for source, to in plan.moves.items()}
    if run.writes:
        run.forgets, run.moves = sorted(forgets), run.moves | moves


def _check_edit(terms: Terms) -> None:
    """Its upload is judged too, but by then Terraform has reported success."""
    txn, run, asked = terms.txn, terms.run, terms.asked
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


def take_claims(terms: Terms) -> list[str]:
    txn, run, settled = terms.txn, terms.run, terms.settlement
    project, run.claimed = run.project, True
    project.repo, project.warning = run.repo or project.repo, ""
    # Recorded before the apply, so that a share cannot be destroyed under a consumer that then crashes.
    project.uses = sorted({*project.uses, *run.uses})
    run.moves = run.moves | {
        str(move.source): str(move.to) for move in settled.moves if move.source != move.to
    }
    sweeps.prune_before_claiming(txn, terms.standing, settled.wanted)
    notes = claims.take(txn, project, settled.wanted, reserve=False, run=run.id)
    claims.remember_spent(txn, project, terms.checkout)
    return notes + shares.grant(txn, project, terms.checkout, settled.scope, explicit=False)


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
