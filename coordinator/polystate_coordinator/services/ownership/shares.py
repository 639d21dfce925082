"""Granting, publishing and reading shares."""

from collections.abc import Collection, Iterable, Mapping

import msgspec
from sqlalchemy import select

from polystate_coordinator.records import Claim, Project, Reliance, Run, Share
from polystate_coordinator.services.base.transactions import Txn
from polystate_core import shares
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.errors import Refused
from polystate_core.shares import Published
from polystate_core.wire import Checkout, Export, RunRequest
from polystate_core.wording import NOTHING_CHANGED


def _at(txn: Txn, addresses: Iterable[str]) -> dict[str, Share]:
    wanted = [address for address in addresses if address.startswith("module.")]  # nothing else is shared
    return {share.address: share for share in txn.rows(Share, Share.address.in_(wanted))} if wanted else {}


def of(txn: Txn, project: Project) -> dict[str, Share]:
    return {share.address: share for share in txn.rows(Share, Share.project_id == project.id)}


def _asked(checkout: Checkout, scope: AddressSet) -> dict[str, list[str]]:
    asked = {parse(text): sorted(set(grants)) for text, grants in checkout.shares.items()}
    return {str(address): grants for address, grants in asked.items() if scope.covers(address)}


def undeclared(checkout: Checkout) -> list[str]:
    """Notes on what the manifest names and the code lacks."""
    blocks = AddressSet.parse(checkout.declared).roots
    listed = {"`uses`": checkout.uses, "[shares]": list(checkout.shares)}
    return [
        f"{address} is under {key}, but the root module has no such block."
        for key, texts in listed.items()
        for address in map(parse, texts)
        if address.root not in blocks
    ]


def unregistered(txn: Txn, project: Project, checkout: Checkout, scope: AddressSet) -> list[str]:
    """Notes on where the manifest and the recorded grants differ."""
    asked = _asked(checkout, scope)
    return [
        f"polystate.toml and the coordinator differ on who may use {address}. It stays shared with "
        f"{', '.join(share.grants) or 'nobody'} until you run: polystate register"
        for address, share in of(txn, project).items()
        if scope.covers(parse(address)) and asked.get(address) != share.grants
    ]


def grant(txn: Txn, project: Project, checkout: Checkout, scope: AddressSet, *, explicit: bool) -> list[str]:
    """An apply takes only a module's first grant: an old branch must not undo who may read it."""
    asked, recorded = _asked(checkout, scope), of(txn, project)
    notes = []
    for address, grants in asked.items():
        if address not in recorded:
            allowed = grants if explicit else project.former_grants.get(address, grants)
            grants = [each for each in grants if each in allowed]
            txn.db.add(Share(state_id=txn.state.id, project=project, address=address, grants=grants))
        elif explicit and recorded[address].grants != grants:
            recorded[address].grants = grants
        else:
            continue
        notes.append(f"{address} is shared with {', '.join(grants) or 'nobody'}.")
        txn.audit("share.granted", notes[-1], project=project.name, address=address)
        if grants != asked[address]:
            notes.append(
                "Those are the grants that it had before. To give the manifest's, run: polystate register"
            )
    for address, share in recorded.items():
        # The row stays, with no grant, so that an old branch's apply cannot share it again.
        if explicit and share.grants and address not in asked and scope.covers(parse(address)):
            share.grants = []
            notes.append(f"{address} is no longer shared.")
            txn.audit("share.revoked", project=project.name, address=address)
    return notes


def dependents(txn: Txn, address: str) -> list[str]:
    return sorted(project.name for project in txn.rows(Project) if address in project.uses)


def exports(txn: Txn, project: Project, checkout: Checkout, scope: AddressSet) -> list[Export]:
    """Whoever holds them now: a plan may be for a module that is only on offer."""
    return [
        Export(
            address,
            [name for name in dependents(txn, address) if name != project.name],
            sum(entry.size for entry in txn.tfstate.live(parse(address))),
        )
        for address in sorted({*_at(txn, scope.roots), *_asked(checkout, scope)})
        if scope.covers(parse(address))
    ]


def in_use(txn: Txn, roots: Collection[str] | None, forgotten: AddressSet) -> dict[Address, list[str]]:
    """The shares that are not withdrawn, each with the projects and the unowned objects that may be built on it."""
    query = select(Share.address, Share.project_id).where(Share.state_id == txn.state.id, ~Share.withdrawn)
    standing = {at: owner for at, owner in txn.db.execute(query) if roots is None or at in roots}
    users: dict[str, list[str]] = {address: [] for address in standing}
    if standing:
        everyone = select(Project.id, Project.name, Project.uses).where(Project.state_id == txn.state.id)
        for number, name, uses in txn.db.execute(everyone.order_by(Project.name)):
            for address in (each for each in uses if standing.get(each, number) != number):
                users[address].append(name)
        for row in txn.rows(Reliance):
            if any(not forgotten.covers(entry.address) for entry in txn.tfstate.live(parse(row.address))):
                for address in standing.keys() & row.uses:
                    users[address].append(f"the unowned {row.address}")
    return {parse(address): names for address, names in users.items()}


def grants_of(txn: Txn, in_use: Mapping[Address, list[str]]) -> dict[Address, list[str]]:
    used = [str(address) for address, users in in_use.items() if users]
    query = select(Share.address, Share.grants).where(Share.state_id == txn.state.id, Share.address.in_(used))
    return {parse(address): grants for address, grants in txn.db.execute(query)} if used else {}


def emptied(txn: Txn, addresses: Iterable[Address]) -> list[Address]:
    """The shared modules that would have no object left without these."""
    taken = AddressSet(addresses)

    def is_emptied(module: Address) -> bool:
        objects = [e.address.with_key(each.key) for e in txn.tfstate.live(module) for each in e.objects()]
        return all(map(taken.covers, objects or [module]))

    return [module for module in map(parse, _at(txn, taken.roots)) if is_emptied(module)]


def destroyed_with_no_object(txn: Txn, asked: RunRequest, scope: AddressSet) -> list[Address]:
    """A plan shows no deletion for a module that has only outputs, so the command alone tells that it goes."""
    if not asked.destroy:
        return []
    reach = AddressSet.parse(asked.targets) if asked.targets else scope
    modules = (parse(at) for at, share in _at(txn, scope.roots).items() if share.published)
    return [at for at in modules if scope.covers(at) and reach.overlapping(at) and not txn.tfstate.live(at)]


def usable(txn: Txn, project: Project, uses: AddressSet) -> list[str]:
    """Without those it has no grant for: naming one must not stop its owner from destroying it."""
    barred = {
        at for at, share in _at(txn, uses.texts()).items() if not shares.may_use(project.name, share.grants)
    }
    return [address for address in uses.texts() if address in project.uses or address not in barred]


def seen_by(project: str, share: Share | None) -> Published | None:
    if share is None or share.published is None or not shares.may_use(project, share.grants):
        return None
    return shares.seen_by(project, msgspec.json.decode(share.published, type=Published), share.grants)


def read(
    txn: Txn, project: Project, uses: AddressSet, *, required: bool, destroy: bool
) -> tuple[dict[str, Published | None], list[str]]:
    """The outputs of the modules that a run uses, and notes on them."""
    recorded = _at(txn, uses.texts())
    found: dict[str, Published | None] = {}
    notes = []
    for address in uses.texts():
        share = recorded.get(address)
        # A consumer can still destroy what it built on a module that is gone.
        published = None if share and share.withdrawn and not destroy else seen_by(project.name, share)
        found[address] = published
        if not (share and published):
            refusal = _unavailable(txn, project.name, address, share)
            if required:
                raise refusal
            notes.append(refusal.message)
            continue
        if share.stale:
            notes.append(
                f"The outputs of {address} may be out of date: it has changed since {share.project.name} "
                f"last applied it in full. A full apply of {share.project.name} publishes them again."
            )
        if published.withheld:
            notes.append(
                f"{address} withholds its sensitive outputs ({', '.join(published.withheld)}) until "
                f"{share.project.name} lists {project.name} by name under [shares]."
            )
    return found, notes


def _unavailable(txn: Txn, project: str, address: str, share: Share | None) -> Refused:
    owner = next((claim.project for claim in txn.rows(Claim, Claim.root == address)), None)
    if owner is None:
        problem = f"{address} is under `uses`, but no project owns it."
        remedy = "Its owner must list it under [shares] and apply. To own it here, remove it from `uses`."
    elif share is None or not shares.may_use(project, share.grants):
        problem = f"{address} belongs to {owner.as_owner}, which does not share it with {project}."
        remedy = (
            f'{owner.name} adds "{project}" to "{address}" under [shares] in its polystate.toml, '
            f"then runs: polystate {'register' if share else 'apply'}"
        )
    else:
        what = "destroyed" if share.withdrawn else "not published"
        problem = f"{address} belongs to {owner.as_owner}, which has {what} it."
        remedy = f"{owner.name} publishes its outputs by running: polystate apply"
    return Refused(problem, f"{NOTHING_CHANGED}\n{remedy}")


def changed_since(txn: Txn, project: str, digests: dict[str, str]) -> list[str]:
    """In words, each share that this project would now read differently."""
    recorded = _at(txn, digests)
    changes = (change_to(project, address, recorded.get(address), read) for address, read in digests.items())
    return [change for change in changes if change]


def change_to(project: str, address: str, share: Share | None, digest: str) -> str | None:
    published = seen_by(project, share)
    if share is None or published is None:
        return f"{address} is no longer shared with {project}"
    if _digest(share, published) != digest:
        return f"the outputs of {address} were changed by {share.changed_by}"
    return None


def digests(txn: Txn, read: Mapping[str, Published | None]) -> dict[str, str]:
    recorded = _at(txn, read)
    return {address: _digest(recorded[address], each) for address, each in read.items() if each}


def _digest(share: Share, published: Published) -> str:
    return f"{published.digest}{' withdrawn' if share.withdrawn else ''}"


def flag(txn: Txn, roots: Iterable[str], by: str, *, objects: bool) -> None:
    """Mark these shares stale until a full apply. With `objects`, withdraw those that have none left."""
    for address, share in _at(txn, roots).items():
        share.stale = True
        if objects and txn.tfstate.live(parse(address)):
            share.withdrawn = False
        elif objects and share.published and not share.withdrawn:
            share.withdrawn, share.changed_by = True, by
            _announce(txn, share, "Withdrawn: the module was destroyed.")


def publish(txn: Txn, run: Run, addresses: Iterable[str]) -> None:
    trusted = [address for address in addresses if shares.export_name(address) in run.exports]
    for address, share in _at(txn, trusted).items():
        raw = run.project.private.outputs.get(shares.export_name(address))
        previous = msgspec.json.decode(share.published, type=Published) if share.published else None
        published = shares.read_export(raw, previous) if raw else None
        if published is None or share.project_id != run.project_id:
            continue
        if published != previous or share.withdrawn:
            share.published, share.changed_by = msgspec.json.encode(published), run.label
            _announce(txn, share, "New outputs were published.", run.id)
        share.stale = share.withdrawn = False


def _announce(txn: Txn, share: Share, what: str, run: str | None = None) -> None:
    users = dependents(txn, share.address)
    detail = f"{what} Used by {', '.join(users)}." if users else what
    txn.audit("share.changed", detail, project=share.project.name, address=share.address, run=run)


def follow_claims(txn: Txn, roots: Iterable[str]) -> None:
    """A share goes with its module, and ends when no one project owns all of it."""
    txn.db.flush()
    for address, share in _at(txn, roots).items():
        claim = next(iter(txn.rows(Claim, Claim.root == address, Claim.address == address)), None)
        if claim:
            share.project = claim.project
        else:
            _announce(txn, share, "Withdrawn: no project owns the whole module.")
            share.project.former_grants = {**share.project.former_grants, address: share.grants}
            txn.db.delete(share)
