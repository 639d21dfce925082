"""Putting back one project's part, or what one sweep pruned, as a new version."""

import msgspec

from polystate_coordinator.records import Conflict, Project, Version
from polystate_coordinator.services import (
    claims,
    conflicts,
    leases,
    ledger,
    outputs,
    projects,
    shared_file,
    tombstones,
    versions,
)
from polystate_coordinator.services.transactions import Txn, changing
from polystate_coordinator.stack import Stack
from polystate_core import jsontext, ownership, patches
from polystate_core.addresses import AddressSet
from polystate_core.errors import Invalid, NotFound, StalePlan, WrongMoment
from polystate_core.listings import Restore
from polystate_core.ownership import NOTHING_CHANGED
from polystate_core.patches import Patch
from polystate_core.slices import Private
from polystate_core.statefile import Entry
from polystate_core.wire import Changes


def restore(stack: Stack, state_id: int, actor: str, asked: Restore) -> Changes:
    if not (bool(asked.project) == bool(asked.version) != bool(asked.undo)):
        raise Invalid("Name a project and a version, or else the version of a sweep to undo.")
    shared_file.settle(stack, state_id)
    with (changing if asked.dry_run else shared_file.editing)(stack, state_id, actor) as txn:
        if asked.project and asked.version:
            return _rewind(txn, projects.find(txn, asked.project), _version(txn, asked.version), asked)
        assert asked.undo
        return _undo(txn, _version(txn, asked.undo), dry_run=asked.dry_run)


def _version(txn: Txn, number: int) -> Version:
    for version in txn.rows(Version, Version.number == number):
        return version
    raise NotFound(f"State {txn.state.name} has no version {number}.", "`polystate history` lists them.")


def _now(txn: Txn, key: str) -> bytes | None:
    entry = txn.file.groups.get(patches.address_of(key).root, {}).get(key)
    return entry.raw if entry else None


def _undo(txn: Txn, sweep: Version, *, dry_run: bool) -> Changes:
    if sweep.kind != "sweep":
        raise Invalid(
            f"Version {sweep.number} was not written by a sweep.",
            "To take back a project's write, give --project and --version.",
        )
    [(_, pruned)] = ledger.patches_of(txn.stack, [sweep])
    patch, owners = Patch(), claims.owners(txn)
    claimed = AddressSet(owners)
    for key, (before, _) in pruned.entries.items():
        if (present := _now(txn, key)) is None:
            claim = claimed.covering(patches.address_of(key))
            if claim and before and not Entry.parse(before).is_husk:
                raise WrongMoment(
                    f"Since that sweep {owners[claim]} has claimed {claim}, and it would get what comes back.",
                    f"{NOTHING_CHANGED}\nHave it release the address. Then undo the sweep, and assign what is there.",
                )
            patch.entries[key] = None, before
        elif not jsontext.same(present, before):
            raise WrongMoment(
                f"{patches.address_of(key)} has been written since that sweep, and undoing it would replace that.",
                NOTHING_CHANGED,
            )
    if not patch.entries:
        return Changes(["All that the sweep pruned is back already."], version=txn.state.version)
    notes = ["Forgotten objects come back unowned: assign them. Husks and orphan data are pruned again."]
    if dry_run:
        return versions.as_changes(patches.summarise(patch.entries), txn.state.version, notes)
    touched = AddressSet(map(patches.address_of, patch.entries))
    leases.require_free(txn, touched)
    claims.unforget(txn, touched)
    summary = versions.record(txn, "restore", patch)
    return versions.as_changes(
        summary, txn.state.version, [*notes, f"Written as version {txn.state.version}."]
    )


def _rewind(txn: Txn, project: Project, target: Version, asked: Restore) -> Changes:
    later = txn.rows(Version, Version.number > target.number, Version.concerns(project.name))
    if asked.previewed_at and any(version.number > asked.previewed_at for version in later):
        raise StalePlan(
            f"{project.name}'s part has changed since the preview.", f"{NOTHING_CHANGED}\nTry again."
        )
    patch, private, notes = _earlier_part(txn, project, later)
    if private.differs(project.private):
        notes.append("Its root outputs and root data sources go back too.")
    elif not (patch.entries or notes):
        notes.append(f"{project.name}'s part is as it was at version {target.number}.")
    if asked.dry_run:
        return versions.as_changes(patches.summarise(patch.entries), txn.state.version, notes)

    leases.require_free(txn, map(patches.address_of, patch.entries), project.name)
    returning = [patches.address_of(key) for key, (_, after) in patch.entries.items() if after]
    standing = claims.standing(txn, project, map(str, returning), may_adopt=False)
    notes += claims.take(
        txn, project, ownership.settle_editing(standing, [], returning).wanted, reserve=False
    )
    tombstones.lift(txn, AddressSet(returning), project.name)
    summary = patches.Summary()
    if outputs.replace(txn, project, private, patch) or patch.entries:
        summary = versions.record(txn, "restore", patch, project=project)
        notes.append(
            f"Written as version {txn.state.version}. Plan {project.name} to compare it with what runs."
        )
    undone = (
        Conflict.kind == "outside-write",
        Conflict.project == project.name,
        Conflict.version > target.number,
    )
    conflicts.close(txn, conflicts.open_ones(txn, *undone), f"Restored to version {target.number}.")
    return versions.as_changes(summary, txn.state.version, notes)


def _earlier_part(txn: Txn, project: Project, later: list[Version]) -> tuple[Patch, Private, list[str]]:
    """What takes back the `later` versions, as far as they touched what is still the project's to change."""
    earlier: dict[str, bytes | None] = {}
    written_by_it: set[str] = set()
    private = project.private
    for version, patch in ledger.patches_of(txn.stack, reversed(later)):
        earlier |= {key: before for key, (before, _) in patch.entries.items()}
        written_by_it.update(patch.entries if version.project == project.name else ())
        if packed := patch.private_before.get(project.name):
            private = msgspec.msgpack.decode(packed, type=Private)
    mine, claimed = claims.of(txn, project), AddressSet(claims.owners(txn))
    patch, notes = Patch(), []
    for key, was in earlier.items():
        address, present = patches.address_of(key), _now(txn, key)
        if jsontext.same(was, present):
            continue
        # A claim lapses when its objects are destroyed, so an empty place may be taken again.
        vacant = key in written_by_it and present is None and not claimed.covers(address)
        if mine.covers(address) or vacant:
            patch.entries[key] = present, was
        elif key in written_by_it:
            notes.append(f"{address} is no longer {project.name}'s, and stays as it is.")
    if notes:
        # What it moved may be among what has left it, and two projects must not manage one object.
        moved = tombstones.addresses_of(txn)
        for key in [key for key in patch.entries if moved.covers(patches.address_of(key))]:
            del patch.entries[key]
            notes.append(f"{patches.address_of(key)} was moved away or forgotten, and does not come back.")
    return patch, private, notes
