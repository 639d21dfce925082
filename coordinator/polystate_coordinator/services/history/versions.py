"""Recording a change to a state. This is the commit point: the shared file is put afterwards."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import undefer_group

from polystate_coordinator.cache import Cached
from polystate_coordinator.records import Project, Run, UnstoredPatch, Version
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import claims, drift, leases, publishing, tombstones
from polystate_core.addresses import Address, AddressSet
from polystate_core.listings import HistoryFilter, VersionRow
from polystate_core.rules import moves
from polystate_core.rules.moves import Trace
from polystate_core.state import generations, patches
from polystate_core.state.patches import Patch, Summary
from polystate_core.state.statefile import Entry
from polystate_core.wire import Changes

_MOST_MOVE_EVENTS = 200  # for one version, whose own record has them all


def record(
    txn: Txn,
    kind: str,
    patch: Patch,
    *,
    project: Project | None = None,
    run: Run | None = None,
    given_up: Iterable[tuple[str, Address]] = (),
) -> Summary:
    """`given_up` are the addresses in it that a project has forgotten, which no claim tells any more."""
    state, before = txn.state, txn.tfstate
    patch = generations.guarded(before, patch)
    summary = patches.summarise(patch.entries)
    touched = [patches.address_of(key) for key in patch.entries]
    key = f"{state.blobs}patches/{uuid.uuid4().hex}"
    # The patch also holds what it replaces, so it is all that a restore needs.
    if not txn.dry_run:
        txn.unstored.append(UnstoredPatch(key=key, state_id=state.id, data=msgspec.msgpack.encode(patch)))
        txn.db.add(txn.unstored[-1])
    if state.flushed == state.version and not patch.touches_file:
        state.flushed += 1
    state.version += 1
    txn.contents = Cached(patches.apply(before, patch, state.version), key)

    roots = sorted({address.root for address in touched})
    owned = {} if kind == "write" else by_owner(txn, touched)
    concerned = {*owned, *([project.name] if project else [])}
    for name, address in given_up:
        owned.setdefault(name, []).append(address)
    trace = _trace(txn, kind, patch, run) if summary.altered else Trace()
    recorded = {**trace.instances, **trace.wholes}
    txn.db.add(
        Version(
            state_id=state.id,
            number=state.version,
            key=key,
            kind=kind,
            actor=txn.actor,
            project=project and project.name,
            run_id=run and run.id,
            repo=run.repo if run else "",
            commit=run.commit if run else "",
            projects=sorted({*concerned, *owned}),
            claims={name: list(map(str, its)) for name, its in owned.items()},
            roots=roots,
            altered=[str(address) for address in summary.altered],
            added=summary.added,
            changed=summary.changed,
            removed=summary.removed,
            moved={str(source): str(to) for source, to in recorded.items() if to},
            forgotten=[str(source) for source, to in recorded.items() if not to],
        )
    )
    by = run.label if run else f"{txn.actor} ({kind}, version {state.version})"
    if kind == "write" and project and run:
        project.mark_changed(by, at_least=run.serial)
    else:
        changed = {*by_owner(txn, summary.altered), *([project.name] if project else [])}
        for owner in txn.rows(Project, Project.name.in_(changed)):
            owner.mark_changed(by)
        leases.supersede_writers_of(txn, summary.altered, running_too=True)
    altered = {address.root for address in summary.altered}
    publishing.follow_write(txn, before, altered, concerned, by)
    drift.follow_write(txn, altered, recorded)
    writer, run_id = project.name if project else None, run.id if run else None
    by_root = defaultdict(list)
    for name, its_claims in owned.items():
        for claim in its_claims:
            by_root[claim.root].append(name)
    for root in roots or [""]:
        txn.audit(
            f"state.{kind}",
            f"Version {state.version}.",
            project=writer,
            address=root or None,
            run=run_id,
            others=by_root[root],
        )
    _follow(txn, trace, summary, run_id)
    return summary


def _trace(txn: Txn, kind: str, patch: Patch, run: Run | None) -> Trace:
    before, after = (
        [Entry.parse(raw) for raw in side if raw] for side in zip(*patch.entries.values(), strict=True)
    )
    expected = moves.read(run.moves, run.forgets) if run else {}
    may_destroy = run.mode == "apply" or bool(run.asked.ejection) if run else kind == "outside"
    return moves.trace(before, after, txn.tfstate, expected, may_destroy=may_destroy)


def _follow(txn: Txn, trace: Trace, summary: Summary, run: str | None) -> None:
    """Tombstones and the audit trail follow what the version really did."""
    if not (trace.wholes or summary.added):
        return
    owners = claims.owners(txn, {address.root for address in summary.altered})
    claimed = AddressSet(owners)

    def owner_of(address: Address) -> str | None:
        return next((owners[claim].project for claim in claimed.overlapping(address)), None)

    for source, to in islice(trace.wholes.items(), _MOST_MOVE_EVENTS):
        kind, detail = ("object.moved", f"{source} is now {to}.") if to else ("object.forgotten", "")
        heir = owner_of(to) if to else None
        txn.audit(
            kind,
            detail,
            project=owner_of(source),
            address=source,
            run=run,
            others=[heir] if heir else [],
            moved_to=to,
        )
    for project in filter(None, dict.fromkeys(map(owner_of, summary.altered))):
        tombstones.follow_arrivals(
            txn, project, AddressSet(at for at in summary.altered if owner_of(at) == project)
        )
    if vacated := moves.deserving_tombstones(trace.vacated, claimed):
        tombstones.place(txn, ((address, owner_of(address)) for address in vacated), txn.state.version)


def by_owner(txn: Txn, addresses: Iterable[Address]) -> dict[str, list[Address]]:
    """The claims that hold these addresses, by project."""
    listed = list(addresses)
    owners = claims.owners(txn, {address.root for address in listed})
    found: dict[str, list[Address]] = {}
    for claim in dict.fromkeys(map(AddressSet(owners).covering, listed)):
        if claim:
            found.setdefault(owners[claim].project, []).append(claim)
    return found


def as_changes(txn: Txn, summary: Summary, before: int, notes: Iterable[str]) -> Changes:
    """A dry run names the version that it started from."""
    version = before if txn.dry_run else txn.state.version
    return Changes(list(notes), summary.added, summary.changed, summary.removed, version)


def history(txn: Txn, asked: HistoryFilter, projects: Collection[str] | None) -> list[VersionRow]:
    query = select(Version).where(Version.state_id == txn.state.id).order_by(Version.number.desc())
    if asked.before:
        query = query.where(Version.number < asked.before)
    if projects is not None:
        query = query.where(Version.concerns(*projects))
    found = txn.db.scalars(query.options(undefer_group("addresses")).limit(asked.limit))
    return [
        VersionRow(
            v.number,
            v.at,
            v.kind,
            v.actor,
            v.project,
            v.run_id,
            v.repo,
            v.commit,
            v.added,
            v.changed,
            v.removed,
            v.expired,
            v.moved,
            v.forgotten,
        )
        for v in found
    ]
