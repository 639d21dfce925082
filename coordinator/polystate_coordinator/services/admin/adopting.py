"""Adopting several checkouts in one transaction. The core proposes, and this records."""

from msgspec.structs import replace

from polystate_coordinator.records import Forgotten, Project, Share, Tombstone
from polystate_coordinator.services.admin import assignments
from polystate_coordinator.services.base.transactions import Txn, changing
from polystate_coordinator.services.history import shared_file
from polystate_coordinator.services.ownership import claims, gate, leases, projects, shares, uses
from polystate_coordinator.services.ownership.published import Outputs
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.adoption import Adoption, Candidate, ManifestKeys, Proposal
from polystate_core.errors import Refused
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import scopes
from polystate_core.rules.adoption.identity import Known
from polystate_core.rules.adoption.proposals import Records, Settlement, propose
from polystate_core.rules.blocks import owned_blocks


def adopt(stack: Stack, state_id: int, actor: str, asked: Adoption) -> Proposal:
    mentioned = [
        *asked.owners,
        *(text for each in asked.candidates for text in scopes.mentions(each.checkout)),
    ]
    claims.check_addresses(stack, len(mentioned))
    shared_file.sync(stack, state_id)
    with changing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        gate.require_open(txn)
        for text in mentioned:
            claims.checked(txn, parse(text))
        settlement = propose(_records(txn), asked)
        proposal = settlement.proposal
        if proposal.obstacles:
            return proposal
        leases.require_free(txn, settlement.claims)
        consent = gate_rules.consent(
            allow_dependents=asked.allow_dependents, allow_duplicates=asked.allow_duplicates
        )
        with gate.judging(txn, consent, proposal.notes):
            proposal.notes += _assign(txn, settlement)
            _grant(txn, settlement)
            for candidate in asked.candidates:
                _enrol(txn, candidate, proposal.manifests[candidate.project])
        return proposal


def _records(txn: Txn) -> Records:
    shared, active = txn.rows(Share), txn.rows(Project, ~Project.retired)
    return Records(
        txn.tfstate,
        {address: owner.project for address, owner in claims.owners(txn).items()},
        [project.name for project in active],
        AddressSet.parse(
            [*(r.address for r in txn.rows(Forgotten)), *(r.address for r in txn.rows(Tombstone))]
        ),
        {share.address: share.grants for share in shared},
        {share.address for share in shared if share.published and not share.withdrawn},
        {project.name: Known(project.repo, project.declared) for project in active},
    )


def _assign(txn: Txn, settlement: Settlement) -> list[str]:
    by_project: dict[str, list[Address]] = {}
    for address, name in settlement.claims.items():
        by_project.setdefault(name, []).append(address)
    notes = []
    for name, addresses in by_project.items():
        claims.take(txn, projects.ensure(txn, name), addresses, reserve=True)
        notes += assignments.lift_tombstones(txn, name, addresses)
    return notes


def _grant(txn: Txn, settlement: Settlement) -> None:
    for address, grants in settlement.grants.items():
        shares.record(txn, projects.find(txn, settlement.owners[address]), address, grants)


def _enrol(txn: Txn, candidate: Candidate, keys: ManifestKeys) -> None:
    """Refuses a checkout whose first plan would be refused. From now on the gate protects what it uses."""
    project, declared = projects.ensure(txn, candidate.project), candidate.checkout.declared
    owns = owned_blocks(declared, keys.uses, keys.owns, keys.skips)
    checkout = replace(candidate.checkout, uses=keys.uses, owns=owns, shares=keys.shares)
    view = claims.view(txn, project, [], may_adopt=False, checkout=checkout)
    try:
        computed = scopes.compute_scope(view, checkout, revive=True)
    except Refused as refusal:
        raise Refused(f"{project.name} could not run: {refusal.message}", refusal.remedy) from None
    project.repo = project.repo or candidate.repo
    if project.declared is None:
        project.declared = computed.declared.texts()
        txn.audit("project.registered", project=project.name)
    new = [address for address in shares.usable(txn, project, computed.uses) if address not in project.uses]
    if new and any(map(txn.tfstate.live, view.mine)):
        uses.add(project, uses.as_read(new, candidate.reads), {})
        uses.presume_current(project, Outputs(txn))
