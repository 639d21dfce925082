"""Recording who owns what. The rules on who may ask are in `polystate_core.rules.ownership`."""

from collections.abc import Collection, Iterable

from sqlalchemy import ColumnElement, func, or_, select

from polystate_coordinator.records import Claim, Event, Forgotten, Offer, Project, Reliance, Version
from polystate_coordinator.services.base.transactions import MOST_LISTED, Txn
from polystate_coordinator.services.ownership import conflicts, leases, publishing, shares, tombstones, uses
from polystate_coordinator.services.ownership.published import Outputs
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.errors import TooLarge, TooMany
from polystate_core.rules.ownership import Owner, OwnershipView, remainder
from polystate_core.rules.scopes import fewest_claims, mentions
from polystate_core.wire import Checkout

_EMPTYING = ("claim.lapsed", "tombstone.set")


def owners(
    txn: Txn, roots: Collection[str] | None = None, also: Project | None = None
) -> dict[Address, Owner]:
    """Every claim, or those under `roots` together with all of project `also`."""
    query = select(Claim.address, Project.name, Project.repo).join(Claim.project)
    query = query.where(Claim.state_id == txn.state.id)
    if roots is not None and len(roots) < MOST_LISTED:
        query = query.where(or_(Claim.root.in_(roots), Claim.project_id == (also.id if also else None)))
    return {parse(address): Owner(name, repo) for address, name, repo in txn.db.execute(query)}


def of(txn: Txn, project: Project) -> AddressSet:
    return AddressSet.parse(txn.db.scalars(select(Claim.address).where(Claim.project_id == project.id)))


def declared(txn: Txn, project: Project) -> list[Address]:
    """What it declared at its last apply, and still owns. A checkout with less is of another branch."""
    return list(filter(of(txn, project).covers, map(parse, project.declared or [])))


def view(
    txn: Txn, project: Project, mentioned: Iterable[str], *, may_adopt: bool, checkout: Checkout | None = None
) -> OwnershipView:
    mentioned = [*mentioned, *(mentions(checkout) if checkout else [])]
    addresses = [checked(txn, parse(text)) for text in mentioned]
    offers = select(Project.name, Offer.address).join(Offer, Offer.project_id == Project.id)
    offered: dict[str, list[str]] = {}
    for giver, address in txn.db.execute(
        offers.where(Offer.state_id == txn.state.id, Offer.recipient == project.name)
    ):
        offered.setdefault(giver, []).append(address)
    roots = {address.root for address in addresses}
    found = owners(txn, roots, project)
    roots |= {address.root for address, owner in found.items() if owner.project == project.name}
    return OwnershipView(
        project.name,
        txn.tfstate,
        found,
        offered={giver: AddressSet.parse(texts) for giver, texts in offered.items()},
        forgotten=AddressSet.parse(
            row.address for row in txn.rows(Forgotten, Forgotten.project == project.name)
        ),
        tombstones=tombstones.binding(txn, project.name, roots),
        may_adopt=may_adopt,
        former=_former(txn, project, checkout) if checkout else {},
    )


def _former(txn: Txn, project: Project, checkout: Checkout) -> dict[Address, bool]:
    """What the project has claimed where its `moved` and `removed` blocks start, and if it left that empty."""
    roots = {parse(text).root for text in (*checkout.removed, *(move.source for move in checkout.moved))}
    if not roots:
        return {}
    query = select(Event.address, Event.kind).where(
        Event.state == txn.state.name,
        Event.project == project.name,
        Event.kind.in_(("claim.taken", "claim.transferred", *_EMPTYING)),
        *([Event.root.in_(roots)] if len(roots) < MOST_LISTED else []),
    )
    claimed = {parse(at): kind in _EMPTYING for at, kind in txn.db.execute(query.order_by(Event.id)) if at}
    return claimed | dict.fromkeys(map(parse, project.spent), True)


def remember_spent(txn: Txn, project: Project, checkout: Checkout) -> None:
    """A block that has passed once must go on passing when another project takes the name that it starts from."""
    named = {*project.spent, *checkout.removed, *(move.source for move in checkout.moved)}
    if named:
        mine = of(txn, project)
        project.spent = sorted(text for text in named if not mine.overlapping(parse(text)))


def checked(txn: Txn, address: Address) -> Address:
    limit = txn.stack.settings.max_address_depth
    if len(address.steps) > limit:
        raise TooLarge(
            f"An address under {address.root} is nested more than {limit} levels deep.",
            "An admin can raise POLYSTATE_MAX_ADDRESS_DEPTH.",
        )
    return address


def check_request(stack: Stack, project: str, checkout: Checkout | None, more: Collection[str] = ()) -> None:
    """Before any address is read, since reading them is what takes the time and the memory."""
    checkout = checkout or Checkout()
    check_count(stack, project, fewest_claims(checkout))
    check_addresses(stack, len(mentions(checkout)) + len(checkout.shares) + len(more))


def check_addresses(stack: Stack, count: int) -> None:
    if count > (limit := stack.settings.max_addresses):
        raise TooMany(
            f"The request names {count} addresses, past the limit of {limit}.",
            "Group resources into modules, or have an admin raise POLYSTATE_MAX_ADDRESSES.",
        )


def check_count(stack: Stack, project: str, count: int) -> None:
    if count > (limit := stack.settings.max_claims):
        raise TooMany(
            f"Project {project} would have {count} claims, past the limit of {limit}.",
            "Group resources into modules, or have an admin raise POLYSTATE_MAX_CLAIMS.",
        )


def take(
    txn: Txn,
    project: Project,
    wanted: Iterable[Address],
    *,
    reserve: bool,
    run: str | None = None,
    why: str = "",
) -> list[str]:
    """Make `wanted` the project's, whoever holds it now. Returns what changed, in words."""
    mine = of(txn, project)
    new = AddressSet(AddressSet(address for address in wanted if not mine.covers(address)).outermost())
    if not new:
        return []
    gains = [address for address in new if any(not mine.covers(e.address) for e in txn.tfstate.live(address))]
    with conflicts.closing_claimed(txn, project.name, new):
        notes = _hand_over(txn, project, new, reserve, run, why and f" Note: {why}")
    if gains:
        project.mark_changed(f"{txn.actor}, by claiming {gains[0]}")
    project.retired = False
    unforget(txn, new)
    _inherit_uses(txn, project, new)
    publishing.follow_claims(txn, new.roots)
    check_count(
        txn.stack,
        project.name,
        txn.db.scalar(select(func.count()).where(Claim.project_id == project.id)) or 0,
    )
    return notes


def _hand_over(
    txn: Txn, project: Project, new: AddressSet, reserve: bool, run: str | None, why: str
) -> list[str]:
    givers, notes = cut_out(txn, new, keeping=project), []
    users = {at: shares.dependents(txn, at) for at in shares.find(txn, {each.root for each in givers})}
    for address in new:
        empty = not txn.tfstate.live(address)
        txn.db.add(_claim(txn, project, address, reserved=reserve and empty))
        giver = ", ".join(givers.get(address, ()))
        notes.append(f"{project.name} now owns {address}{f', taken over from {giver}' if giver else ''}.")
        kind = "claim.transferred" if giver else "claim.taken"
        txn.audit(
            kind,
            notes[-1] + why,
            project=project.name,
            address=address,
            run=run,
            others=[*givers.get(address, ()), *users.get(address.root, ())],
        )
    return notes


def _inherit_uses(txn: Txn, project: Project, new: AddressSet) -> None:
    """It counts as using whatever those objects may be built on, until it applies them in full."""
    for row in txn.rows(Reliance):
        if new.overlapping(parse(row.address)):
            uses.inherit(project, Outputs(txn), row)
            txn.db.delete(row)
            for rest in remainder(parse(row.address), new, txn.tfstate):
                txn.db.add(uses.reliance(row, str(rest)))


def altered(txn: Txn, versions: ColumnElement[bool]) -> AddressSet:
    """The entries whose live objects those versions changed."""
    query = select(Version.altered).where(Version.state_id == txn.state.id, versions)
    return AddressSet.parse({text for texts in txn.db.scalars(query) for text in texts})


def _claim(txn: Txn, project: Project, address: Address, **more: object) -> Claim:
    return Claim(state_id=txn.state.id, project=project, address=str(address), root=address.root, **more)


def offered_with_consent(txn: Txn, project: Project, wanted: AddressSet) -> bool:
    """Whether the project is taking an offer whose maker allowed it to end a share."""
    offers = txn.rows(Offer, Offer.recipient == project.name, Offer.allow_dependents.is_(True))
    return wanted.overlaps(parse(offer.address) for offer in offers)


def offers_within(txn: Txn, addresses: AddressSet, keeping: Project | None) -> list[Offer]:
    """Those that end, in part or whole, when the addresses leave their owners."""
    found = (offer for offer in txn.rows(Offer) if addresses.overlapping(parse(offer.address)))
    return [offer for offer in found if not (keeping and offer.project_id == keeping.id)]


def cut_out(txn: Txn, addresses: AddressSet, keeping: Project | None = None) -> dict[Address, list[str]]:
    """End every claim and offer on `addresses`; a wider claim keeps the rest. Returns who lost what."""
    lost: dict[Address, list[str]] = {}
    bereft: set[Project] = set()
    for claim in txn.rows_under(Claim, addresses.roots):
        if not (taken := addresses.overlapping(parse(claim.address))):
            continue
        txn.db.delete(claim)
        for rest in remainder(parse(claim.address), addresses, txn.tfstate):
            txn.db.add(_claim(txn, claim.project, rest, since=claim.since))
        if claim.project is not keeping:
            lost |= {each: sorted({*lost.get(each, ()), claim.project.name}) for each in taken}
            parts = [parse(claim.address) if each.contains(parse(claim.address)) else each for each in taken]
            for part in filter(txn.tfstate.live, parts):
                claim.project.mark_changed(f"{txn.actor}, by taking {part} from it")
                if claim.project.uses:
                    bereft.add(claim.project)
                    txn.db.add(uses.reliance(claim.project, str(part)))
    for project in bereft:
        if not any(map(txn.tfstate.live, of(txn, project))):
            uses.replace(project, {}, {})
    for offer in offers_within(txn, addresses, keeping):
        txn.db.delete(offer)
        for rest in remainder(parse(offer.address), addresses, txn.tfstate):
            kept = {
                name: getattr(offer, name)
                for name in ("state_id", "project_id", "recipient", "allow_dependents")
            }
            txn.db.add(Offer(address=str(rest), **kept))
        if not (keeping and keeping.name == offer.recipient):
            maker = txn.db.get_one(Project, offer.project_id).name
            txn.audit("offer.withdrawn", project=maker, address=offer.address, others=[offer.recipient])
    if lost:
        # The only run that can hold them now is the one that is taking them.
        leases.supersede_writers_of(txn, lost, running_too=False)
    return lost


def unforget(txn: Txn, addresses: AddressSet) -> None:
    """Withdraw the consent to drop these, so that no later sweep prunes them."""
    for row in txn.rows(Forgotten):
        if addresses.overlapping(parse(row.address)):
            txn.db.delete(row)
            for rest in remainder(parse(row.address), addresses, txn.tfstate):
                txn.db.add(
                    Forgotten(state_id=row.state_id, address=str(rest), project=row.project, since=row.since)
                )


def lapse(txn: Txn, project: Project, asked: Iterable[Address], *, reserved_too: bool = False) -> list[str]:
    """End the claims that are empty, and neither declared nor `asked` for by the manifest."""
    if project.declared is None:
        return []
    wanted, shared = AddressSet.parse(project.declared) | asked, shares.of(txn, project)
    lapsed = []
    for claim in txn.rows(Claim, Claim.project_id == project.id):
        address, share = parse(claim.address), shared.get(claim.address)
        if txn.tfstate.live(address):
            claim.reserved = False
            continue
        # A module with outputs and no resources is empty all its life.
        in_use = share and share.published and not share.withdrawn
        if not wanted.overlapping(address) and (reserved_too or not (claim.reserved or in_use)):
            lapsed.append(address)
            txn.audit("claim.lapsed", project=project.name, address=address)
    if lapsed:
        cut_out(txn, AddressSet(lapsed))
        publishing.follow_claims(txn, {address.root for address in lapsed})
    return [f"{address} is empty and no longer declared, so its claim has lapsed." for address in lapsed]
