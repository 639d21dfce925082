"""Changes of ownership outside a run: registering, releasing, forgetting and retiring."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import delete, update

from polystate_coordinator.records import Binding, Conflict, Forgotten, Offer, Project, Run, Token
from polystate_coordinator.services.access import revocations, tokens
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.services.admin import assignments
from polystate_coordinator.services.base import jobs
from polystate_coordinator.services.base.transactions import Txn, changing
from polystate_coordinator.services.history import orphan_data, shared_file, versions
from polystate_coordinator.services.ownership import (
    claims,
    conflicts,
    ejections,
    gate,
    leases,
    outputs,
    projects,
    publishing,
    shares,
    tombstones,
    uses,
)
from polystate_coordinator.services.ownership.published import Outputs
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet, did_you_mean, parse
from polystate_core.errors import Invalid, NotFound, Refused
from polystate_core.listings import Forgetting, Party, Retirement
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import leftovers, scopes
from polystate_core.rules import runs as run_rules
from polystate_core.rules.conflicts import Cause
from polystate_core.rules.gate import Kind
from polystate_core.rules.ownership import by_owner
from polystate_core.state.patches import Patch
from polystate_core.state.slices import Private
from polystate_core.wire import Changes, Registration, Release
from polystate_core.wording import NOTHING_CHANGED, shell_word


def register(stack: Stack, state_id: int, caller: Caller, name: str, asked: Registration) -> Changes:
    origin, checkout = asked.origin.without_credentials(), asked.checkout
    asker = Party(name, origin.repo, origin.branch, origin.commit, origin.ci_url)
    claims.check_request(stack, name, checkout)
    with _asking(stack, state_id, caller, asker, dry_run=asked.dry_run) as txn:
        project = projects.ensure(txn, name)
        view = claims.view(txn, project, [], may_adopt=caller.role == "admin", checkout=checkout)
        computed = scopes.compute_scope(view, checkout, revive=True)
        claims.check_count(stack, name, len(computed.wanted))
        leases.require_free(txn, [each for each in computed.wanted if not view.mine.covers(each)], name)
        consent = gate_rules.consent(
            allow_dependents=asked.allow_dependents
            or claims.offered_with_consent(txn, project, computed.wanted),
            allow_duplicates=asked.allow_duplicates,
        )
        notes: list[str] = []
        with gate.judging(txn, consent, notes) as facts:
            facts.losses = list(shares.secrets_lost(txn, project, checkout, computed.scope))
            project.repo, project.declared = origin.repo or project.repo, computed.declared.texts()
            notes += _register_uses(txn, project, view.mine, computed.uses, asked.reads)
            orphan_data.prune_before_claiming(txn, view, computed.wanted)
            notes += claims.take(txn, project, computed.wanted, reserve=True)
            claims.remember_spent(txn, project, checkout)
            if any(map(txn.tfstate.live, computed.scope)):
                uses.presume_current(project, Outputs(txn))
            is_declared = scopes.declares(checkout, computed.wanted, asked.inside)
            notes += tombstones.lift(txn, name, computed.wanted.roots, is_declared)
            notes += shares.grant(txn, project, checkout, computed.scope, explicit=True)
            notes += claims.lapse(txn, project, computed.wanted, reserved_too=True)
        conflicts.close_passed(txn, asker, Cause.REQUEST_PASSED)
        txn.audit("project.registered", project=name)
        return Changes(
            (notes or [f"Project {name} is registered as it stands."]) + shares.undeclared(checkout)
        )


@contextmanager
def _asking(stack: Stack, state_id: int, caller: Caller, asker: Party, *, dry_run: bool) -> Iterator[Txn]:
    shared_file.sync(stack, state_id)
    with (
        conflicts.recording_refusals(stack, state_id, caller.actor, asker, dry_run=dry_run),
        changing(stack, state_id, caller.actor, dry_run=dry_run) as txn,
    ):
        yield txn


def _register_uses(
    txn: Txn, project: Project, mine: AddressSet, used: AddressSet, reads: uses.Reads
) -> list[str]:
    """A checkout that does not name a share says nothing of what the live objects are built on."""
    named = uses.as_read(shares.usable(txn, project, used), reads)
    (uses.add if any(map(txn.tfstate.live, mine)) else uses.replace)(project, named, {})
    lingering = [at for at in project.uses if at not in named]
    return [f"{project.name} counts as using {at} until it applies in full without it." for at in lingering]


def release(
    stack: Stack,
    state_id: int,
    caller: Caller,
    name: str,
    asked: Release,
    shown: str | None = None,
    why: str = "",
) -> Changes:
    addresses = assignments.addresses_of(stack, asked)
    _one_fate(asked.to, asked.forget)
    with _asking(stack, state_id, caller, Party(name), dry_run=asked.dry_run) as txn:
        project = projects.find(txn, name)
        view = claims.view(txn, project, map(str, addresses), may_adopt=False)
        parts = AddressSet(part for address in addresses for part in view.own_part(address)).outermost()
        for address in (each for each in addresses if not view.own_part(each)):
            view.require(each for each in view.trespasses(address) if each.owner)
            nearest = did_you_mean(str(address), view.mine.texts())
            raise Refused(f"Project {name} does not own {address}.", nearest + NOTHING_CHANGED)
        notes: list[str] = []
        with gate.judging(txn, _consent(asked.forget, asked.allow_dependents), notes) as facts:
            if not asked.to:
                notes += _give_up(txn, parts, forget=asked.forget, why=why)
            else:
                notes += [
                    note
                    for part in parts
                    for note in _offer(txn, project, part, asked.to, asked.allow_dependents)
                ]
                # A share goes with its module, and ends when that is split.
                facts.ended_shares = [
                    parse(part.root) for part in parts if asked.to != name and not part.is_root_call
                ]
        notes = list(dict.fromkeys(notes))
        gate_rules.require_as_shown(notes, shown)
        return Changes(notes)


def _consent(forget: bool, allow_dependents: bool) -> set[Kind]:
    return gate_rules.consent(*([Kind.DROP] if forget else []), allow_dependents=allow_dependents)


def _one_fate(to: str | None, forget: bool) -> None:
    if to and forget:
        raise Invalid("--to hands objects over and --forget drops them. Give one of the two.")


def _offer(txn: Txn, project: Project, address: Address, recipient: str, allow_dependents: bool) -> list[str]:
    own = txn.rows(Offer, Offer.project_id == project.id)
    replaced = [offer for offer in own if address.overlaps(parse(offer.address))]
    for offer in replaced:
        txn.db.delete(offer)
    others = [recipient, *(offer.recipient for offer in replaced)]
    if recipient == project.name:
        txn.audit("offer.withdrawn", project=project.name, address=address, others=others)
        return [f"{address} is offered to nobody."]
    made = Offer(state_id=txn.state.id, project_id=project.id, address=str(address), recipient=recipient)
    made.allow_dependents = allow_dependents
    txn.db.add(made)
    txn.audit("offer.made", f"To {recipient}.", project=project.name, address=address, others=others)
    notes = [
        f"{address} is offered to {recipient}. "
        f"It passes when {recipient} registers or applies a checkout that declares it."
    ]
    if not txn.rows(Project, Project.name == recipient):
        notes.append(
            f"There is no project {recipient} yet. If that is a slip, release it again to the right one."
        )
    return notes


def _give_up(txn: Txn, parts: list[Address], *, forget: bool, why: str = "") -> list[str]:
    leases.require_free(txn, parts)
    if forget:
        _require_whole(txn, parts)
    addresses = AddressSet(parts)
    offers = assignments.ending_offers(txn, addresses)
    owners = claims.owners(txn, addresses.roots)
    losers = claims.cut_out(txn, addresses)
    publishing.follow_claims(txn, addresses.roots)
    notes = []
    for part in parts:
        loser = next(iter(losers.get(part, ())), None)
        if forget and txn.tfstate.within([part]):
            for address, owner in by_owner(part, owners, txn.tfstate).items():
                if not txn.rows(Forgotten, Forgotten.address == str(address)):
                    txn.db.add(Forgotten(state_id=txn.state.id, address=str(address), project=owner))
            tombstones.place(txn, [(part, loser)])
            notes.append(
                f"{part} is forgotten. After the grace period a sweep drops it from the state and leaves the "
                "infrastructure running. Until then `admin assign` takes it back, and so does `polystate register` "
                "in a checkout that declares it."
            )
        elif txn.tfstate.live(part):
            notes.append(
                f"{part} is released. Its objects stay in the state, unowned, until an admin assigns them."
            )
        else:
            notes.append(f"{part} is released.")
        txn.audit(
            "claim.forgotten" if forget else "claim.released",
            why and f"Note: {why}",
            project=loser,
            address=part,
            others=losers.get(part, ()),
        )
    if forget:
        notes += leftovers.spared(txn.tfstate, addresses, txn.state.name)
        conflicts.close_forgotten(txn, addresses)
    jobs.enqueue(txn, "sweep")
    return notes + offers


def _require_whole(txn: Txn, parts: list[Address]) -> None:
    """The owner's next plan would ask for the whole module again, and destroy the part."""
    owners = claims.owners(txn, {part.root for part in parts})
    for part in parts:
        claim = AddressSet(owners).covering(part)
        if claim and claim != part:
            declared = projects.find(txn, owners[claim].project).declared
            if declared is None or AddressSet.parse(declared).covers(part):
                raise Refused(
                    f"{part} is a part of {claim}, which {owners[claim]} still declares.",
                    f"{NOTHING_CHANGED}\nTo forget that part alone, its owner writes a `removed` block, or runs: "
                    f"polystate state rm {shell_word(part)}",
                )


def forget(stack: Stack, state_id: int, actor: str, asked: Forgetting) -> Changes:
    addresses = assignments.addresses_of(stack, asked)
    shared_file.sync(stack, state_id)
    with changing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        for address in (each for each in addresses if not txn.tfstate.within([each])):
            raise NotFound(
                f"State {txn.state.name} holds nothing at {address}.",
                did_you_mean(str(address), txn.tfstate.groups) + NOTHING_CHANGED,
            )
        notes: list[str] = []
        with gate.judging(txn, _consent(True, asked.allow_dependents), notes):
            notes += _give_up(txn, AddressSet(addresses).outermost(), forget=True)
        return Changes(notes)


def retire(stack: Stack, state_id: int, actor: str, name: str, asked: Retirement) -> Changes:
    _one_fate(asked.to, asked.forget)
    if asked.to == name:
        raise Invalid(f"Project {name} cannot be retired to itself.")
    with shared_file.editing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        project = projects.find(txn, name)
        mine = claims.of(txn, project).outermost()
        leases.require_free(txn, mine, name)
        notes, patch = list[str](), Patch()
        consent = _consent(asked.forget, asked.allow_dependents)
        with gate.judging(txn, consent if asked.to else {*consent, Kind.EJECTED}, notes):
            if asked.to:
                notes += claims.take(txn, projects.find(txn, asked.to), mine, reserve=True)
            else:
                notes += _give_up(txn, mine, forget=asked.forget)
            if outputs.replace(txn, project, Private(), patch):
                versions.record(txn, "retire", patch, project=project)
            project.retired, project.declared = True, None
            uses.replace(project, {}, {})
        ejections.end(project)
        _end_access(txn, project)
        asking = conflicts.closable(txn, Cause.PROJECT_RETIRED, Conflict.project == name)
        conflicts.close(txn, asking, f"{name} was retired.")
        txn.audit("project.retired", project=name, others=[asked.to] if asked.to else [])
        return Changes([*notes, f"Project {name} is retired, and its tokens and CI logins no longer work."])


def _end_access(txn: Txn, project: Project) -> None:
    state = txn.state.name
    tokens.revoke_where(txn.db, txn.actor, Token.state == state, Token.project == project.name)
    bindings = txn.db.scalars(
        delete(Binding).filter_by(state=state, project=project.name).returning(Binding)
    ).all()
    txn.after_commit.append(lambda: revocations.mark(txn.stack, bindings))
    for offer in txn.rows(Offer, Offer.recipient == project.name):
        txn.db.delete(offer)
    # Also those of tokens that cover other projects too, and so are not revoked.
    unfinished = Run.status.in_((*run_rules.ACTIVE, *run_rules.LOST))
    txn.db.execute(update(Run).where(Run.project_id == project.id, unfinished).values(superseded=True))
    for run in txn.rows(Run, Run.project_id == project.id, Run.status == "waiting"):
        leases.end(txn, run, "cancelled")
