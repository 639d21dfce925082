"""Putting back one project's part, or what one sweep pruned, as a new version."""

from datetime import datetime

from sqlalchemy import func, select

from polystate_coordinator.records import Conflict, Event, Project, Version
from polystate_coordinator.services.admin import lost_writes
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn, reading
from polystate_coordinator.services.history import shared_file, versions
from polystate_coordinator.services.ownership import claims, conflicts, gate, leases, outputs, projects, uses
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Invalid, NotFound, StalePlan
from polystate_core.listings import Restore
from polystate_core.merging import rewinding
from polystate_core.merging.rewinding import Later, Since
from polystate_core.rules import gate as gate_rules
from polystate_core.rules import scopes
from polystate_core.rules.conflicts import Cause
from polystate_core.rules.gate import Kind
from polystate_core.state import patches
from polystate_core.state.loading import faults, files
from polystate_core.state.patches import Patch, Summary
from polystate_core.wire import Changes
from polystate_core.wording import NOTHING_CHANGED


def restore(stack: Stack, state_id: int, actor: str, asked: Restore) -> Changes:
    if not (bool(asked.project) == bool(asked.version) != bool(asked.undo)):
        raise Invalid("Name a project and a version, or else the version of a sweep to undo.")
    consent = gate_rules.consent(
        Kind.DROP, allow_dependents=asked.allow_dependents, allow_duplicates=asked.allow_duplicates
    )  # the preview names what it drops
    with reading(stack, state_id, contents=False) as txn:
        needed = (
            _later(txn, asked.project, asked.version or 0) if asked.project else [_version(txn, asked.undo)]
        )
    fetched = ledger.fetch(stack, needed)
    with shared_file.editing(stack, state_id, actor, dry_run=asked.dry_run) as txn:
        txn.fetched = fetched
        notes, before, current = list[str](), txn.state.version, txn.tfstate
        with gate.judging(txn, consent, notes) as facts:
            if asked.project and asked.version:
                facts.newer = claims.altered(txn, Version.number > asked.version)
                summary = _rewind(txn, projects.find(txn, asked.project), asked, facts.newer, notes)
            elif losses := lost_writes.reported(txn, undone := _version(txn, asked.undo)):
                facts.newer = claims.altered(txn, Version.number >= undone.number)
                summary = lost_writes.bring_back(txn, undone, losses, notes)
            else:
                facts.newer = claims.altered(txn, Version.at >= _forgotten_at(txn, undone))
                summary = _undo(txn, undone, notes)
        faults.refuse(files.added(current, txn.tfstate), "The restored state", "Restore another version.")
        if txn.state.version > before and not asked.dry_run:
            then = f" Plan {asked.project} to compare it with what runs." if asked.project else ""
            notes.append(f"Written as version {txn.state.version}.{then}")
        return versions.as_changes(txn, summary, before, notes)


def _version(txn: Txn, number: int | None) -> Version:
    for version in txn.rows(Version, Version.number == number):
        return version
    raise NotFound(f"State {txn.state.name} has no version {number}.", "`polystate history` lists them.")


def _later(txn: Txn, project: str, number: int) -> list[Version]:
    """Also the outside writes to what the project has been given since."""
    roots = {at.root for at, owner in claims.owners(txn).items() if owner.project == project}
    found = txn.rows(
        Version, Version.number > number, Version.concerns(project) | (Version.kind == "outside")
    )
    return [each for each in found if project in each.projects or not roots.isdisjoint(each.roots)]


def _forgotten_at(txn: Txn, sweep: Version) -> datetime:
    """From then on, what the sweep pruned may have been imported somewhere else."""
    given_up = select(Event.root, Event.at).where(
        Event.state == txn.state.name, Event.kind == "claim.forgotten"
    )
    roots = set(sweep.roots)
    return min([sweep.at, *(at for root, at in txn.db.execute(given_up) if root in roots)])


def _undo(txn: Txn, sweep: Version, notes: list[str]) -> Summary:
    if sweep.kind != "sweep":
        raise Invalid(
            f"Version {sweep.number} was not written by a sweep, nor by an older copy of the shared file.",
            "To take back a project's write, give --project and --version.",
        )
    [(_, pruned)] = txn.patches_of([sweep])
    patch = rewinding.unprune(txn.tfstate, pruned, claims.owners(txn))
    if not patch.entries:
        notes.append("All that the sweep pruned is back already.")
        return Summary()
    notes.append("Forgotten objects come back unowned: assign them. Husks and orphan data are pruned again.")
    touched = AddressSet(map(patches.address_of, patch.entries))
    leases.require_free(txn, touched)
    claims.unforget(txn, touched)
    return versions.record(txn, "restore", patch)


def _rewind(txn: Txn, project: Project, asked: Restore, altered: AddressSet, notes: list[str]) -> Summary:
    target = _version(txn, asked.version)
    later = _later(txn, project.name, target.number)
    if asked.previewed_at and any(version.number > asked.previewed_at for version in later):
        raise StalePlan(
            f"{project.name}'s part has changed since the preview.", f"{NOTHING_CHANGED}\nTry again."
        )
    changes = (
        Later(patch, is_own=version.project == project.name, is_outside=version.kind == "outside")
        for version, patch in txn.patches_of(reversed(later))
    )
    since = Since.of(project.name, changes, ledger.moves_since(txn.db, txn.state.id, target.number), altered)
    private = since.private or project.private
    mine, claimed = claims.of(txn, project), AddressSet(claims.owners(txn))
    entries, staying = rewinding.rewind(
        project.name, txn.tfstate, since, mine, claimed, trust_ids=not asked.allow_duplicates
    )
    notes += staying
    if private.differs(project.private):
        notes.append("Its root outputs and root data sources go back too.")
    elif not (entries or notes):
        notes.append(f"{project.name}'s part is as it was at version {target.number}.")

    leases.require_free(txn, map(patches.address_of, entries), project.name)
    returning = [patches.address_of(key) for key, (before, after) in entries.items() if after and not before]
    view = claims.view(txn, project, map(str, returning), may_adopt=False)
    taken = claims.take(txn, project, scopes.scope_for_editing(view, [], returning).wanted, reserve=False)
    notes += [] if txn.dry_run else taken
    patch, summary = Patch(entries), Summary()
    if outputs.replace(txn, project, private, patch) or patch.entries:
        summary = versions.record(txn, "restore", patch, project=project)
        uses.doubt(project, _published_since(txn, project, target))
    conflicts.close(txn, _undone(txn, project, target, later, patch), f"Restored to version {target.number}.")
    return summary


def _undone(
    txn: Txn, project: Project, target: Version, later: list[Version], restored: Patch
) -> list[Conflict]:
    """The conflicts on outside writes of which nothing is left."""
    bypassing = list(txn.patches_of(each for each in later if each.kind == "outside"))
    found = []
    for conflict in conflicts.closable(txn, Cause.RESTORED, Conflict.version > target.number):
        written = (patch for version, patch in bypassing if version.number >= conflict.version)
        keys, left = rewinding.remains(txn.tfstate, written, parse(conflict.address))
        is_concerned = conflict.project == project.name or not keys.isdisjoint(restored.entries)
        if is_concerned and left <= restored.entries.keys():
            found.append(conflict)
    return found


def _published_since(txn: Txn, project: Project, target: Version) -> set[str]:
    """The shares that have changed since the project's last write up to that version."""
    written = select(func.max(Version.at)).filter_by(
        state_id=txn.state.id, project=project.name, kind="write"
    )
    since = txn.db.scalar(written.where(Version.number <= target.number)) or txn.state.created_at
    published = select(Event.address).filter_by(state=txn.state.name, kind="share.changed")
    return set(filter(None, txn.db.scalars(published.where(Event.at > since))))
