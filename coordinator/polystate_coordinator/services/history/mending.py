"""Ending a mismatch: taking ownership and published shares back from the mirror, or keeping the records'."""

from collections.abc import Iterator, Mapping

from msgspec.structs import asdict
from sqlalchemy import func, select

from polystate_coordinator.records import (
    Claim,
    Conflict,
    Event,
    Forgotten,
    Offer,
    Project,
    Reliance,
    Share,
    Sighting,
    Tombstone,
    Upload,
    Version,
)
from polystate_coordinator.services.base import jobs, mirror, parts
from polystate_coordinator.services.base.parts import Part
from polystate_coordinator.services.base.transactions import Txn, changing, reading
from polystate_coordinator.services.history import retention, shared_file
from polystate_coordinator.services.ownership import claims, conflicts, gate, leases, projects, shares
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import WrongMoment
from polystate_core.listings import Mending
from polystate_core.rules.gate import Kind
from polystate_core.wire import Changes
from polystate_core.wording import NOTHING_CHANGED


def mend(stack: Stack, state_id: int, actor: str, asked: Mending) -> Changes:
    shared_file.sync(stack, state_id)
    with reading(stack, state_id, contents=False) as txn:
        state = txn.state
    head = mirror.find(stack, state.name).head
    if not (head and state.behind):
        return Changes(
            [f"The records and the storage of state {state.name} agree: there is nothing to mend."]
        )
    is_taken = state.behind == "records" and head.lineage == state.lineage and not asked.keep_records
    found = mirror.load(stack, head) if is_taken else {}
    notes = list(_rescue(stack, state_id, found, dry_run=asked.dry_run))
    with changing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        if not txn.state.behind:
            raise WrongMoment(f"State {state.name} has just been mended.", NOTHING_CHANGED)
        txn.state.behind = ""
        if is_taken:
            txn.state.adopting = head.adopting
            # All of it was judged when it was first done.
            with gate.judging(txn, set(Kind), []):
                notes = [*_take(txn, found), *notes]
        source = "are taken from the storage's mirror" if is_taken else "stay as the records have them"
        notes.insert(0, f"Ownership and published shares {source}.")
        mirror.accept(txn.db, state_id, head)
        txn.audit("state.mended", notes[0])
        jobs.enqueue(txn, "sweep")
    if not asked.dry_run:
        shared_file.sync(stack, state_id)
        retention.snapshot(stack, state_id)  # an older storage lacks patches
    return Changes(notes, version=state.version)


def _rescue(stack: Stack, state_id: int, found: Mapping[str, Part], *, dry_run: bool) -> Iterator[str]:
    """The run of such a write is lost with its records, so nothing can merge it, and retention would remove it."""
    with reading(stack, state_id, contents=False) as txn:
        known = {upload.key for upload in txn.rows(Upload, Upload.status == "kept")}
    for name, part in found.items():
        for kept in (each for each in part.kept if each.key not in known and stack.storage.tag(each.key)):
            aside = f"states/{txn.state.name}/replaced/run-{kept.run_id}-{kept.key.rpartition('/')[2]}"
            if not dry_run:
                stack.storage.put(aside, stack.storage.get(kept.key)[0])
            yield (
                f"Run {kept.run_id} of {name} had a write kept aside, which may be the only record of live "
                f"objects. It is kept in the storage as {aside}: import what it holds and the state lacks."
            )


def _take(txn: Txn, found: Mapping[str, Part]) -> Iterator[str]:
    before = {address: owner.project for address, owner in claims.owners(txn).items()}
    # Read first, since a share may have moved to a part that is written earlier.
    flags = {row.address: (row.published, row.stale, row.altered_by) for row in txn.rows(Share)}
    for name in sorted({*found, *parts.names(txn.db, txn.state.id)}):
        was, part = parts.read(txn.db, txn.state.id, name), found.get(name, Part())
        if was != part:
            _replace(txn, name, part, flags)
            yield from _differences(name, was, part)
    after = {address: owner.project for address, owner in claims.owners(txn).items()}
    changed = [address for address, project in before.items() if after.get(address) != project]
    leases.supersede_writers_of(txn, changed, running_too=True)
    for name in set(after.values()):
        conflicts.close_claimed(txn, name, AddressSet(at for at, owner in after.items() if owner == name))
    for sighting in txn.rows(Sighting):  # grace periods begin again
        txn.db.delete(sighting)
    yield from _accept_later_writes(txn)


def _replace(txn: Txn, name: str, part: Part, flags: Mapping[str, tuple[bytes | None, bool, str]]) -> None:
    state_id, whose = txn.state.id, name or None
    tombstones = txn.rows(Tombstone, Tombstone.project == whose)
    old: list[object] = [*tombstones, *txn.rows(Forgotten, Forgotten.project == whose)]
    versions = {row.address: row.version for row in tombstones}
    new: list[object] = [
        Forgotten(state_id=state_id, project=whose, **asdict(each)) for each in part.forgotten
    ]
    for stone in part.tombstones:
        root, version = parse(stone.address).root, versions.get(stone.address)
        new.append(Tombstone(state_id=state_id, project=whose, root=root, version=version, **asdict(stone)))
    if not name:
        old += txn.rows(Reliance)
        new += [Reliance(state_id=state_id, **asdict(each)) for each in part.reliances]
    elif part.project or txn.rows(Project, Project.name == name):
        project = projects.ensure(txn, name)
        for field, value in asdict(part.project or parts.Project(lineage=project.lineage)).items():
            setattr(project, field, value)
        project.mark_changed(f"{txn.actor}, by mending the state")
        project.outputs_stale = not project.retired
        mine = {"state_id": state_id, "project_id": project.id}
        old += [*txn.rows(Claim, Claim.project_id == project.id), *shares.of(txn, project).values()]
        old += txn.rows(Offer, Offer.project_id == project.id)
        new += [Claim(root=parse(each.address).root, **mine, **asdict(each)) for each in part.claims]
        new += [Offer(**mine, **asdict(each)) for each in part.offers]
        for share in part.shares:
            published, stale, altered_by = flags.get(share.address, (None, False, ""))
            # Values that were published since are newer than what made the old ones stale.
            flagged = {"stale": stale, "altered_by": altered_by} if published == share.published else {}
            new.append(Share(**mine, **flagged, **asdict(share)))
    for row in old:
        txn.db.delete(row)
    txn.db.add_all(new)
    txn.db.flush()


def _differences(name: str, was: Part, now: Part) -> Iterator[str]:
    def gained(field: str, old: Part, new: Part) -> list[str]:
        return sorted(
            {each.address for each in getattr(new, field)} - {each.address for each in getattr(old, field)}
        )

    yield from (f"{name} owns {address} again." for address in gained("claims", was, now))
    yield from (f"{name} no longer owns {address}." for address in gained("claims", now, was))
    yield from (f"{address} is forgotten." for address in gained("forgotten", was, now))
    yield from (f"{address} is no longer forgotten." for address in gained("forgotten", now, was))
    yield from (
        f"{each.address} is on offer to {each.recipient}." for each in now.offers if each not in was.offers
    )
    for share in (each for each in now.shares if each not in was.shares):
        yield f"{share.address} is shared with {', '.join(share.grants) or 'nobody'}, as it was last published."
    if now.project and now.project.retired and not (was.project and was.project.retired):
        yield f"{name} is retired."


def _accept_later_writes(txn: Txn) -> Iterator[str]:
    """The writes that the records missed were taken for an outside writer's."""
    noticed = select(func.max(Event.at)).filter_by(state=txn.state.name, kind="state.mismatched")
    since = txn.db.scalar(noticed) or txn.now
    # One of them may really have been, and then somebody still manages those objects.
    claims.unforget(txn, claims.altered(txn, (Version.kind == "outside") & (Version.at >= since)))
    opened = conflicts.open_ones(txn, Conflict.kind == "outside-write", Conflict.first_seen >= since)
    conflicts.close(txn, opened, "It was written after the backup that the records were restored from.")
    yield from (f"What was written to {each.address} since the backup is accepted." for each in opened)
