"""Reading one project's part straight from the storage, with no coordinator and no database. It writes nothing."""

from collections.abc import Iterator, Mapping

import msgspec

from polystate_coordinator.services.base import mirror, parts, unput
from polystate_coordinator.services.base.parts import Part
from polystate_coordinator.settings import Settings
from polystate_coordinator.stack import shared_key
from polystate_coordinator.storage import Blob, Missing
from polystate_coordinator.storage.backends import Backends
from polystate_core.addresses import AddressSet, did_you_mean, parse
from polystate_core.errors import BrokenState, NotFound, Refused
from polystate_core.listings import NewState
from polystate_core.merging.ejected import Parting
from polystate_core.rules import leftovers, outputs, scopes
from polystate_core.rules.ownership import Owner, OwnershipView
from polystate_core.shares import ALL, Published, may_use
from polystate_core.state import slices, statefile
from polystate_core.state.slices import Private
from polystate_core.state.statefile import StateFile
from polystate_core.wire import Checkout
from polystate_core.wording import NOTHING_CHANGED


def parting(place: str, state: str, project: str, checkout: Checkout, reads: dict[str, list[str]]) -> Parting:
    """`place` is the storage's URL, or the coordinator's data folder. The state has every root output."""
    backends = Backends(Settings(storage_url=place) if "://" in place else Settings(data_dir=place))
    storage = backends.own_storage()
    head = mirror.find(storage, state).head
    if head is None:
        raise NotFound(
            f"{place} holds no mirror of state {state}.",
            f"{NOTHING_CHANGED}\nGive the coordinator's POLYSTATE_STORAGE_URL, or its data folder if it has none. "
            "That is not the place of an adopted file.",
        )
    found = mirror.load(storage, head, "Put it back from a backup, or wait for the coordinator.")
    mine = _project(found, state, project)
    shared = Blob(storage, shared_key(state))
    if head.location:
        backend = backends.for_url(head.location)
        shared = backend.file(head.location, backend.inspect(head.location, NewState(state))[1])
    lacking = unput.newest(storage, unput.lists(storage, state, head.lineage))
    file, left_out = unput.roll_forward(storage, _read(shared, state, head.lineage), lacking)

    view = _view(found, project, file)
    computed = scopes.compute_scope(view, checkout)
    cut = slices.cut(
        file, computed.scope, Private(dict(file.outputs)), exports=(), lineage=mine.lineage, serial=1
    )
    given = {at: _published(found, project, at, reads.get(at, [ALL])) for at in computed.uses.texts()}
    preserved = list(map(str, leftovers.outside(computed.scope, view.mine, file)))
    notes = [
        f"Ownership and shared outputs are as of {head.at:%Y-%m-%d %H:%M} UTC.",
        *left_out,
        *_doubts(found, project),
    ]
    return Parting(statefile.parse(cut), given, computed.needs_targets, preserved, notes)


def _project(found: Mapping[str, Part], state: str, name: str) -> parts.Project:
    project = found.get(name, Part()).project
    if project is None:
        raise NotFound(f"State {state} has no project {name}.", did_you_mean(name, found) + NOTHING_CHANGED)
    if project.ejection:
        raise Refused(
            f"Project {name} was ejected by {project.ejected_by}, so the storage lacks its latest changes.",
            f"{NOTHING_CHANGED}\nMake the fix in the folder that has its state.",
        )
    return project


def _read(shared: Blob, state: str, lineage: str) -> StateFile:
    try:
        file = statefile.parse(shared.get()[0])
    except Missing:
        file = None
    if file is None or file.lineage != lineage:
        raise BrokenState(
            f"The shared file of state {state} is missing, or is another state's.",
            f"{NOTHING_CHANGED}\nPut it back from a backup, or wait for the coordinator.",
        )
    return file


def _view(found: Mapping[str, Part], project: str, file: StateFile) -> OwnershipView:
    """With no offers: only the coordinator can hand anything over."""
    stones = (each for part in found.values() for each in part.tombstones if project not in each.lifted_for)
    return OwnershipView(
        project,
        file,
        {
            parse(claim.address): Owner(name, part.project.repo if part.project else "")
            for name, part in found.items()
            for claim in part.claims
        },
        forgotten=AddressSet.parse(each.address for each in found[project].forgotten),
        tombstones=AddressSet.parse(each.address for each in stones),
        former=dict.fromkeys(map(parse, _spent(found[project])), True),
    )


def _spent(part: Part) -> list[str]:
    return part.project.spent if part.project else []


def _published(found: Mapping[str, Part], project: str, address: str, reads: list[str]) -> Published:
    for share in (each for part in found.values() for each in part.shares if each.address == address):
        if share.published and not share.withdrawn and may_use(project, share.grants):
            whole = msgspec.json.decode(share.published, type=Published)
            seen = outputs.seen(whole, is_named=project in share.grants)
            return seen if ALL in reads else seen.only({*reads})
    raise Refused(
        f"{address} is under `uses`, but no outputs of it are published for {project}.",
        f"{NOTHING_CHANGED}\nUse the commit that was last applied.",
    )


def _doubts(found: Mapping[str, Part], project: str) -> Iterator[str]:
    part = found[project]
    uses = part.project.uses if part.project else []
    for share in (each for other in found.values() for each in other.shares):
        if share.stale and share.address in uses:
            yield f"The outputs of {share.address} may be out of date. Check them before you apply."
    for kept in part.kept:
        yield (
            f"Run {kept.run_id} has a write kept aside, as {kept.key} in the storage. "
            "This state lacks what it created, so do not apply a plan that creates that again."
        )
    for outside in part.outside:
        yield f"{outside.address} was changed outside polystate, and no admin has accepted that yet."
