"""Ending a mismatch: taking ownership and published shares back from the mirror, or keeping the records'."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime

from msgspec.structs import asdict

from polystate_coordinator.records import (
    Claim,
    Conflict,
    Forgotten,
    Offer,
    Project,
    Reliance,
    Share,
    Tombstone,
    Upload,
)
from polystate_coordinator.services.base import jobs, mirror, parts
from polystate_coordinator.services.base.parts import Part
from polystate_coordinator.services.base.transactions import Txn, changing, reading
from polystate_coordinator.services.history import retention, shared_file, states
from polystate_coordinator.services.ownership import (
    claims,
    conflict_facts,
    conflicts,
    gate,
    leases,
    projects,
    shares,
)
from polystate_coordinator.services.runs import lost_runs, recovery, runs, writes
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.errors import BrokenState, WrongMoment
from polystate_core.listings import Mending, NewState, StateRow
from polystate_core.rules.gate import Kind
from polystate_core.wire import Changes
from polystate_core.wording import NOTHING_CHANGED

_SETTLED = "It was settled after the backup that the database was restored from."


def create(stack: Stack, actor: str, asked: NewState, source: bytes | None = None) -> StateRow:
    """A state that the storage remembers comes back with all that its mirror holds."""
    if relocked := states.add_lock(stack, actor, asked):
        return relocked
    head = mirror.find(stack.storage, asked.name).head
    created = states.create(stack, actor, asked, source, head)
    if head is None:
        return created
    mend(stack, states.find(stack, asked.name), actor, Mending())
    return next(row for row in states.listing(stack) if row.name == asked.name)


def mend(stack: Stack, state_id: int, actor: str, asked: Mending) -> Changes:
    shared_file.sync(stack, state_id, whole=True)
    with reading(stack, state_id, contents=False) as txn:
        state, is_needed = txn.state, bool(txn.state.behind or missed_writes(txn))
    head = mirror.find(stack.storage, state.name).head
    if not (head and is_needed):
        return Changes(
            [f"The records and the storage of state {state.name} agree: there is nothing to mend."]
        )
    is_taken = state.behind == "records" and head.lineage == state.lineage and not asked.keep_records
    found = mirror.load(stack.storage, head) if is_taken else {}
    with changing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        if txn.state.behind != state.behind:
            raise WrongMoment(f"State {state.name} has just been mended.", NOTHING_CHANGED)
        txn.state.behind, txn.state.mended_at = "", txn.now
        source = "are taken from the storage's mirror" if is_taken else "stay as the records have them"
        notes = [f"Ownership and published shares {source}."]
        if head.has_more_locks(state):
            txn.state.lock_file |= head.lock_file
            txn.state.lock_table = state.lock_table or head.lock_table
            notes.append("The lock that was added since the backup is taken again.")
        if is_taken:
            txn.state.adopting = head.adopting
            # All of it was judged when it was first done.
            with gate.judging(txn, set(Kind), []):
                notes += _take(txn, found, head.at)
        missed = missed_writes(txn)
        conflicts.close(txn, missed, "It was written after the backup that the database was restored from.")
        notes += [f"What was written to {each.address} since the backup is accepted." for each in missed]
        if state.behind:
            mirror.accept(txn.db, state_id, head)
        txn.audit("state.mended", notes[0])
        jobs.enqueue(txn, "sweep")
    if not asked.dry_run:
        shared_file.sync(stack, state_id, whole=True)
        shared_file.release_forgotten_lock(stack, state_id)
        retention.snapshot(stack, state_id)  # an older storage lacks patches
    return Changes(notes, version=state.version)


def missed_writes(txn: Txn) -> list[Conflict]:
    return conflicts.open_ones(txn, Conflict.kind == "outside-write", Conflict.subject == parts.OUR_OWN)


def _take(txn: Txn, found: Mapping[str, Part], since: datetime) -> Iterator[str]:
    _require_one_owner_each(found)
    before = {address: owner.project for address, owner in claims.owners(txn).items()}
    had = parts.read(txn.db, txn.state.id, {*found, *parts.names(txn.db, txn.state.id)})
    with ExitStack() as closing:
        for name, part in found.items():
            closing.enter_context(
                conflicts.closing_claimed(txn, name, AddressSet.parse(each.address for each in part.claims))
            )
        for name, was in had.items():
            if was != (part := found.get(name, Part())):
                _replace(txn, name, part)
                yield from _differences(name, was, part)
                yield from _follow_conflicts(txn, name, was, part, since)
    after = {address: owner.project for address, owner in claims.owners(txn).items()}
    changed = [address for address, project in before.items() if after.get(address) != project]
    leases.supersede_writers_of(txn, changed, running_too=True)
    for project in txn.rows(Project):
        project.outputs_stale = not project.retired


def _require_one_owner_each(found: Mapping[str, Part]) -> None:
    """A coordinator that keeps no mirror may have handed over what only the new owner's part then shows."""
    owners: dict[Address, set[str]] = {}
    for name, part in found.items():
        for claim in part.claims:
            owners.setdefault(parse(claim.address), set()).add(name)
    for address in owners:
        if len(names := {name for at in address.enclosing() for name in owners.get(at, ())}) > 1:
            raise BrokenState(
                f"The mirror gives {address} to {' and '.join(sorted(names))}, so it cannot be trusted.",
                f"{NOTHING_CHANGED}\nRun this again with --keep-records, and assign what has changed hands since.",
            )


def _follow_conflicts(txn: Txn, name: str, was: Part, now: Part, since: datetime) -> Iterator[str]:
    """Those that stop a project's applies. What is newer than the mirror came after the restore, and stays."""
    for kept in (each for each in now.kept if each not in was.kept):
        run = lost_runs.find_or_make(txn, kept.run_id, projects.find(txn, name))
        txn.db.add(Upload(state_id=txn.state.id, run=run, status="kept", **asdict(kept)))
        writes.report_kept(txn, run, kept.reason)
        yield f"Run {run.id} of {name} has a write kept aside. In its repo, run: polystate recover {run.id}"
    for run_id in {each.run_id for each in was.kept} - {each.run_id for each in now.kept}:
        if not txn.rows(Upload, Upload.run_id == run_id, Upload.created_at > since):
            recovery.close(
                txn, runs.find(txn, run_id), "resolved", _SETTLED
            )  # which keeps it, in case that was all
            yield f"The kept write of run {run_id} was settled after the backup."
    opened = conflicts.open_ones(txn, Conflict.kind == "outside-write", Conflict.project == name)
    standing = {(each.address, each.subject) for each in now.outside}
    settled = (each for each in opened if each.first_seen < since and each.subject != parts.OUR_OWN)
    conflicts.close(txn, [each for each in settled if (each.address, each.subject) not in standing], _SETTLED)
    known = {(each.address, each.subject) for each in opened}
    for lost in (each for each in now.outside if (each.address, each.subject) not in known):
        told = lost.detail.partition(" Undoing")[0]
        detail = f"From before a restore, whose versions are lost: {told} Plan, and import what is missing."
        sides, subject = [conflict_facts.party_of(txn, name)], f"before a restore {lost.subject}"
        conflicts.report(
            txn,
            "outside-write",
            lost.address,
            project=name,
            subject=subject,
            sides=sides,
            detail=detail,
            commands=[],
        )
        yield f"The conflict on an outside write to {lost.address} is open again."


def _replace(txn: Txn, name: str, part: Part) -> None:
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
        mine = {"state_id": state_id, "project_id": project.id}
        old += [*txn.rows(Claim, Claim.project_id == project.id), *shares.of(txn, project).values()]
        old += txn.rows(Offer, Offer.project_id == project.id)
        new += [Claim(root=parse(each.address).root, **mine, **asdict(each)) for each in part.claims]
        new += [Offer(**mine, **asdict(each)) for each in part.offers]
        new += [Share(**mine, **asdict(each)) for each in part.shares]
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
    known = [(each.address, each.grants, each.published) for each in was.shares]
    for share in (each for each in now.shares if (each.address, each.grants, each.published) not in known):
        yield f"{share.address} is shared with {', '.join(share.grants) or 'nobody'}, as it was last published."
    if now.project and now.project.retired and not (was.project and was.project.retired):
        yield f"{name} is retired."
    if (is_out := bool(now.project and now.project.ejection)) != bool(was.project and was.project.ejection):
        yield f"{name} is {'' if is_out else 'no longer '}ejected."
