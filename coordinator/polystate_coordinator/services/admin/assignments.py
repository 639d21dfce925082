"""An admin's giving addresses to a project."""

from collections.abc import Iterator

from polystate_coordinator.records import Forgotten, Project
from polystate_coordinator.services.base.transactions import Txn, changing
from polystate_coordinator.services.history import shared_file
from polystate_coordinator.services.ownership import (
    claims,
    conflict_facts,
    gate,
    leases,
    projects,
    shares,
    tombstones,
)
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet, did_you_mean, parse, parse_claim
from polystate_core.errors import Invalid
from polystate_core.listings import Assignment, Forgetting
from polystate_core.rules import gate as gate_rules
from polystate_core.wire import Changes, Release
from polystate_core.wording import NOTHING_CHANGED


def assign(stack: Stack, state_id: int, actor: str, asked: Assignment, shown: str | None = None) -> Changes:
    """`shown` is the fingerprint of a dry run's notes."""
    addresses, name = addresses_of(stack, asked), asked.project
    shared_file.sync(stack, state_id)
    consent = gate_rules.consent(
        allow_dependents=asked.allow_dependents, allow_duplicates=asked.allow_duplicates
    )
    with changing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        leases.require_free(txn, [claims.checked(txn, address) for address in addresses])
        is_new, notes = not txn.rows(Project, Project.name == name), list[str]()
        if is_new and asked.more and name in txn.tfstate.groups:
            raise Invalid(
                f"{name} is an address, and no project.", f"{NOTHING_CHANGED}\nName the project last."
            )
        with gate.judging(txn, consent, notes):
            project = projects.ensure(txn, name)
            was_retired, owned = project.retired, list(filter(claims.of(txn, project).covers, addresses))
            notes += [f"{name} owns {at} already." for at in owned]
            effects = list(_side_effects(txn, project, AddressSet(at for at in addresses if at not in owned)))
            notes += claims.take(txn, project, addresses, reserve=True, why=asked.note) + effects
        if is_new:
            notes.append(f"Project {name} is new. If that is a slip, assign it again to the right one.")
        elif was_retired and not project.retired:
            notes.append(f"Project {name} was retired, and is in use again.")
        for address in (each for each in addresses if not txn.tfstate.live(each)):
            place = f"at {address}" if asked.more else "there"
            nearest = did_you_mean(str(address), txn.tfstate.groups)
            notes.append(f"The state holds nothing {place} yet. {nearest}".strip())
        notes += lift_tombstones(txn, name, addresses)
        gate_rules.require_as_shown(notes, shown)
        unrecorded = ["Nothing changes hands, so the note is not recorded."] * bool(
            asked.note and owned == addresses
        )
        return Changes(notes + unrecorded)


def ending_offers(txn: Txn, addresses: AddressSet, taker: Project | None = None) -> list[str]:
    return [
        f"The offer of {offer.address} to {offer.recipient} ends"
        + ("." if addresses.covers(parse(offer.address)) else " for that part.")
        for offer in claims.offers_within(txn, addresses, taker)
        if not (taker and taker.name == offer.recipient)
    ]


def _side_effects(txn: Txn, project: Project, new: AddressSet) -> Iterator[str]:
    """Those that need no consent."""
    yield from ending_offers(txn, new, project)
    for row in txn.rows(Forgotten):
        for address in new.overlapping(forgotten := parse(row.address)):
            yield f"{address if forgotten.contains(address) else forgotten} was forgotten. Now no sweep drops it."
    for _, run, scope in conflict_facts.kept_writes(txn):
        if run.project is not project and new.overlaps(scope):
            yield f"The kept write of run {run.id} blocks {project.name}'s applies until it is recovered."
    once_shared = [at for at in project.former_grants if new.covers(parse(at))]
    for text in sorted({*once_shared} - shares.find(txn, once_shared).keys()):
        yield f"The share of {text} has ended. To publish it again, {project.name} runs: polystate apply"


def lift_tombstones(txn: Txn, project: str, assigned: list[Address]) -> list[str]:
    addresses = AddressSet(assigned)

    def is_meant(tombstone: Address) -> bool:
        """What was forgotten inside a module stays so when the module changes hands."""
        return bool(addresses.under(tombstone)) or (
            addresses.covers(tombstone) and txn.tfstate.holds(tombstone)
        )

    return tombstones.lift(txn, project, addresses.roots, is_meant)


def addresses_of(stack: Stack, asked: Assignment | Forgetting | Release) -> list[Address]:
    claims.check_addresses(stack, 1 + len(asked.more))
    return list(dict.fromkeys(map(parse_claim, [asked.address, *asked.more])))
