"""Merging a kept write, or an errored.tfstate, against the slice that its run was served."""

from collections.abc import Mapping

from polystate_coordinator.records import Conflict, Run, Upload
from polystate_coordinator.services import (
    claims,
    conflicts,
    leases,
    ledger,
    outputs,
    runs,
    shared_file,
    tombstones,
    versions,
    writes,
)
from polystate_coordinator.services.access import Caller
from polystate_coordinator.services.transactions import Txn, changing, reading
from polystate_coordinator.stack import Stack
from polystate_core import patches, slices, statefile
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.errors import Invalid, NotFound, Refused, WrongMoment
from polystate_core.ownership import NOTHING_CHANGED, Standing, shell_word
from polystate_core.patches import Patch
from polystate_core.slices import Side
from polystate_core.statefile import Entry
from polystate_core.wire import Changes, Recovery


def keep(stack: Stack, state_id: int, caller: Caller, project: str, run_id: str, data: bytes) -> Changes:
    """Take in an errored.tfstate. Terraform writes one only as it exits, so the run is over."""
    with reading(stack, state_id, contents=False) as txn:
        run = runs.find(txn, run_id, project)
    stored = writes.store(stack, run, data)
    if stored.file.lineage != run.project.lineage:
        raise Invalid(f"That file is not a state of project {project}: its lineage differs.", NOTHING_CHANGED)
    with changing(stack, state_id, caller.actor) as txn:
        run = txn.db.get_one(Run, run.number)
        if run.status in (*leases.ACTIVE, "abandoned"):
            leases.end(txn, run, "failed")
        if not stored.repeat_of(txn, run):
            writes.keep_aside(
                txn, run, stored, "Terraform could not upload it, and left it as errored.tfstate"
            )
    return Changes()


def recover(
    stack: Stack, state_id: int, caller: Caller, project: str, run_id: str, asked: Recovery
) -> Changes:
    shared_file.settle(stack, state_id)
    with (changing if asked.dry_run or asked.discard else shared_file.editing)(
        stack, state_id, caller.actor
    ) as txn:
        run = runs.find(txn, run_id, project)
        uploads = txn.rows(Upload, Upload.run_id == run.id)
        kept = [upload for upload in uploads if upload.status == "kept"]
        if not uploads:
            raise NotFound(
                f"Run {run.id} uploaded nothing.", "If it left an errored.tfstate, name that with --file."
            )
        if not kept:
            return Changes([f"Run {run.id} has no kept write: there is nothing left to recover."])
        # A run's writes build on each other, so the newest holds them all.
        newest = max(kept, key=lambda upload: (upload.serial, upload.id))
        if asked.discard:
            changes = Changes(
                [f"The write of run {run.id} {'would be' if asked.dry_run else 'was'} discarded."]
            )
        else:
            changes = _merge(txn, run, newest, asked, may_adopt=caller.role == "admin")
        if not asked.dry_run:
            _close(txn, run, kept, "discarded" if asked.discard else "recovered")
        return changes


def _close(txn: Txn, run: Run, kept: list[Upload], how: str) -> None:
    for upload in kept:
        upload.status = how
    run.superseded = True
    leases.withdraw_warning(run)
    txn.audit(f"write.{how}", project=run.project.name, run=run.id)
    blocking = conflicts.open_ones(txn, Conflict.kind == "kept-write", Conflict.subject == run.id)
    conflicts.close(txn, blocking, f"The write was {how}.")


def _merge(txn: Txn, run: Run, upload: Upload, asked: Recovery, *, may_adopt: bool) -> Changes:
    assert upload.key is not None, "retention never removes a kept write"
    project, scope = run.project, AddressSet.parse(run.scope)
    file = statefile.parse(txn.stack.storage.get(upload.key)[0])
    write = slices.sort_upload(file, scope, project.private, run.exports)
    region = scope | write.strays
    is_related = file.lineage == project.lineage
    # A file of another lineage says nothing about the objects that it lacks.
    base = _as_served(txn, run) if is_related else {}
    choices = {parse(text): side for text, side in asked.choices.items()}
    standing = claims.standing(txn, project, region.texts(), may_adopt=may_adopt)
    kept = _own_changes(standing, base, slices.served(file, region), choices)
    current = slices.served(txn.file, region)
    merged = slices.recover(base, kept, current, choices)
    if merged.undecided:
        raise WrongMoment(
            "\n  ".join([f"Run {run.id} and a later writer both changed:", *map(str, merged.undecided[:50])]),
            f"{NOTHING_CHANGED}\nChoose for each, or for a module around them, with --take-kept ADDRESS or "
            "--take-current ADDRESS.",
        )
    patch = Patch(patches.entry_changes(current, merged.entries))
    if asked.dry_run:
        return versions.as_changes(patches.summarise(patch.entries), txn.state.version)
    touched = [patches.address_of(key) for key in patch.entries]
    leases.require_free(txn, touched, project.name)
    notes = claims.take(txn, project, [each for each in touched if each.kind == "managed"], reserve=False)
    overtaken = any(
        each.project == project.name for each in ledger.since(txn.db, run.state_id, run.base_version)
    )
    if overtaken or not is_related:
        project.outputs_stale = True
        notes.append("The root outputs were left as they are. The next apply brings them up to date.")
    else:
        outputs.replace(txn, project, write.private, patch)
    summary = versions.record(txn, "recover", patch, project=project, run=run)
    tombstones.follow_write(txn, run)
    return versions.as_changes(summary, txn.state.version, notes)


def _as_served(txn: Txn, run: Run) -> dict[str, Entry]:
    """The run's scope as it last saw it: the state now, with every later patch taken back."""
    scope, file = AddressSet.parse(run.scope), txn.file
    later = [
        v for v in ledger.since(txn.db, run.state_id, run.base_version) if not scope.roots.isdisjoint(v.roots)
    ]
    for version, patch in ledger.patches_of(txn.stack, reversed(later)):
        undo = Patch({key: (after, before) for key, (before, after) in patch.entries.items()})
        file = patches.apply(file, undo, version.number - 1)
    return slices.served(file, scope)


def _own_changes(
    standing: Standing, base: Mapping[str, Entry], kept: dict[str, Entry], choices: Mapping[Address, Side]
) -> dict[str, Entry]:
    """The kept entries, less any change to what the project does not own and cannot claim."""
    given_up = AddressSet(address for address, side in choices.items() if side == "current")
    for key in patches.entry_changes(base, kept):
        address = patches.address_of(key)
        dispute = next(standing.disputes(address), None)
        if standing.mine.covers(address) or not dispute:
            continue
        if address.kind == "managed" and not given_up.covers(address):
            whose = f"belongs to {dispute.owner}" if dispute.owner else "nobody owns"
            raise Refused(
                f"The write changes {address}, which {whose}.",
                f"{NOTHING_CHANGED}\nTo recover all the rest, add: --take-current {shell_word(address)}",
            )
        if key in base:
            kept[key] = base[key]
        else:
            del kept[key]
    return kept
