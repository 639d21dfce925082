"""Which modules are shared with whom, and who uses them."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from sqlalchemy import select

from polystate_coordinator.records import Forgotten, Project, Reliance, Share
from polystate_coordinator.services.base.transactions import Txn
from polystate_core import shares
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.rules.outputs import Loss, Reader, lost_output
from polystate_core.wire import Checkout, Export, RunRequest


def find(txn: Txn, addresses: Iterable[str]) -> dict[str, Share]:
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
        before = recorded[address].grants if address in recorded else []
        if address not in recorded:
            allowed = grants if explicit else project.former_grants.get(address, grants)
            grants = [each for each in grants if each in allowed]
            txn.db.add(Share(state_id=txn.state.id, project=project, address=address, grants=grants))
        elif explicit and recorded[address].grants != grants:
            recorded[address].grants = grants
        else:
            continue
        notes.append(f"{address} is shared with {', '.join(grants) or 'nobody'}.")
        others = _regranted(txn, address, before, grants)
        txn.audit("share.granted", notes[-1], project=project.name, address=address, others=others)
        if grants != asked[address]:
            notes.append(
                "Those are the grants that it had before. To give the manifest's, run: polystate register"
            )
    for address, share in recorded.items():
        # The row stays, with no grant, so that an old branch's apply cannot share it again.
        if explicit and share.grants and address not in asked and scope.covers(parse(address)):
            others, share.grants = _regranted(txn, address, share.grants, []), []
            notes.append(f"{address} is no longer shared.")
            txn.audit("share.revoked", project=project.name, address=address, others=others)
    return notes


def record(txn: Txn, project: Project, address: str, grants: list[str]) -> None:
    """For an admin, who needs no checkout of the owner."""
    share = find(txn, [address]).get(address)
    others = _regranted(txn, address, share.grants if share else [], grants)
    if share is None:
        txn.db.add(Share(state_id=txn.state.id, project=project, address=address, grants=grants))
    elif share.grants == grants:
        return
    else:
        share.grants = grants
    words = f"{address} is shared with {', '.join(grants) or 'nobody'}."
    txn.audit("share.granted", words, project=project.name, address=address, others=others)


def _regranted(txn: Txn, address: str, before: list[str], after: list[str]) -> list[str]:
    """The projects that gain or lose a grant: those that are named, and the users among everyone."""
    changed = {*before} ^ {*after}
    users = dependents(txn, address) if shares.EVERYONE in changed else []
    return sorted({*changed, *users} - {shares.EVERYONE})


def secrets_lost(txn: Txn, project: Project, checkout: Checkout, scope: AddressSet) -> Iterator[Loss]:
    """What the manifest's grants would take from readers that they no longer name, and leave to "*"."""
    recorded = of(txn, project)
    for address, grants in _asked(checkout, scope).items():
        share = recorded.get(address)
        if share and shares.EVERYONE in grants and (unnamed := {*share.grants} - {*grants}):
            published, bereft = share.outputs, [each for each in readers(txn, share) if each.name in unnamed]
            for name in sorted(published.sensitive if published else ()):
                if names := [each.name for each in bereft if each.reads(name)]:
                    yield lost_output(address, name, names)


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
        for address in sorted({*find(txn, scope.roots), *_asked(checkout, scope)})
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
        for name, row in _unowned(txn, forgotten):
            for address in standing.keys() & row.uses:
                users[address].append(name)
    return {parse(address): names for address, names in users.items()}


def _unowned(txn: Txn, forgotten: AddressSet) -> Iterator[tuple[str, Reliance]]:
    for row in txn.rows(Reliance):
        if any(not forgotten.covers(entry.address) for entry in txn.tfstate.live(parse(row.address))):
            yield f"the unowned {row.address}", row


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

    return [module for module in map(parse, find(txn, taken.roots)) if is_emptied(module)]


def destroyed_with_no_object(txn: Txn, asked: RunRequest, scope: AddressSet) -> list[Address]:
    """A plan shows no deletion for a module that has only outputs, so the command alone tells that it goes."""
    if not asked.destroy:
        return []
    reach = AddressSet.parse(asked.targets) if asked.targets else scope
    modules = (parse(at) for at, share in find(txn, scope.roots).items() if share.published)
    return [at for at in modules if scope.covers(at) and reach.overlapping(at) and not txn.tfstate.live(at)]


def usable(txn: Txn, project: Project, uses: AddressSet) -> list[str]:
    """Without those it has no grant for: naming one must not stop its owner from destroying it."""
    barred = {
        at for at, share in find(txn, uses.texts()).items() if not shares.may_use(project.name, share.grants)
    }
    return [address for address in uses.texts() if address in project.uses or address not in barred]


def readers(txn: Txn, share: Share) -> list[Reader]:
    """The projects that use a share and still may. Objects with no owner count too."""
    query = select(Project.name, Project.uses, Project.reads).where(Project.state_id == txn.state.id)
    found = [
        Reader(name, reads.get(share.address, [shares.ALL]), name in share.grants)
        for name, uses, reads in txn.db.execute(
            query.where(Project.id != share.project_id).order_by(Project.name)
        )
        if share.address in uses and shares.may_use(name, share.grants)
    ]
    forgotten = AddressSet.parse(row.address for row in txn.rows(Forgotten))
    return found + [
        Reader(name, row.reads.get(share.address, [shares.ALL]), is_named=True)
        for name, row in _unowned(txn, forgotten)
        if share.address in row.uses
    ]
