"""Merging a kept write with all that has happened since its run was served."""

from collections.abc import Mapping
from functools import partial

from polystate_coordinator.records import Run
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.history import versions
from polystate_coordinator.services.ownership import claims, leases, outputs
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.errors import Refused, WrongMoment
from polystate_core.rules import moves
from polystate_core.state import objects, patches, slices
from polystate_core.state.patches import Patch, Summary
from polystate_core.state.slices import Side
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wording import NOTHING_CHANGED, shell_word


class Merge:
    """Both what the run was served and what it wrote are first taken through the moves made since."""

    def __init__(self, txn: Txn, run: Run, file: StateFile, *, is_admin: bool) -> None:
        self._txn, self._run, self._is_admin = txn, run, is_admin
        scope = AddressSet.parse(run.scope)
        self._write = slices.sort_upload(file, scope, run.project.private, run.exports)
        # A file of another lineage says nothing about the objects that it lacks.
        self._is_related = file.lineage == run.project.lineage
        follow = partial(moves.follow, ledger.moves_since(txn.db, run.state_id, run.base_version))
        self._base = objects.relocated(_as_served(txn, run, scope) if self._is_related else {}, follow)
        written = objects.relocated(self._write.entries, follow)
        self._kept = written | slices.served(file, AddressSet(self._write.strays))
        self._scope = scope | [entry.address for entry in (*self._base.values(), *written.values())]
        region = self._scope | self._write.strays
        self._current = slices.served(txn.tfstate, region)
        self._view = claims.view(txn, run.project, region.texts(), may_adopt=is_admin)

    @property
    def destroyed(self) -> AddressSet:
        """Where the state still has the object that the run was served, its going is the run's doing."""
        served = set(objects.held_in(self._base.values()))
        return AddressSet(each.address for each in objects.held_in(self._current.values()) if each in served)

    def patch(self, given: Mapping[str, Side], caller: str, altered: AddressSet | None) -> Patch:
        """`altered` is what has changed since the run was served; None for a file that came too late."""
        choices = {parse(text): side for text, side in given.items()}
        given_up = AddressSet(address for address, side in choices.items() if side == "current")
        kept = dict(self._kept)
        for key in patches.entry_changes(self._base, self._kept):
            address = patches.address_of(key)
            if not (whose := self._objection(address, caller, altered)):
                continue
            if address.kind == "managed" and not given_up.covers(address):
                raise Refused(
                    f"The write changes {address}, which {whose}.",
                    f"{NOTHING_CHANGED}\nTo recover all the rest, add: --take-current {shell_word(address)}"
                    + ("\nTo merge that too, use an admin's token." if self._scope.covers(address) else ""),
                )
            kept.pop(key, None)
            kept |= {key: self._base[key]} if key in self._base else {}
        merged = slices.recover(self._base, kept, self._current, choices)
        if merged.undecided:
            both = f"Run {self._run.id} and a later writer both changed:"
            raise WrongMoment(
                "\n  ".join([both, *map(str, merged.undecided[:50])]),
                f"{NOTHING_CHANGED}\nChoose for each, or for a module around them, with --take-kept ADDRESS or "
                "--take-current ADDRESS.",
            )
        return Patch(patches.entry_changes(self._current, merged.entries))

    def _objection(self, address: Address, caller: str, altered: AddressSet | None) -> str:
        """A run's scope was its own when it wrote, so its changes stand there unless the new owner has made others."""
        view = self._view
        claim = view.claims.covering(address)
        owner = view.owners[claim] if claim else None
        untouched = altered is not None and not altered.covers(address)
        if self._scope.covers(address) and (
            self._is_admin or untouched or (owner and owner.project == caller)
        ):
            return ""
        is_free = view.mine.covers(address) or not any(view.disputes(address))
        if is_free and caller == view.project:
            return ""
        return f"belongs to {owner}" if owner else "nobody owns"

    def record(self, patch: Patch, notes: list[str]) -> Summary:
        txn, run, project, view = self._txn, self._run, self._run.project, self._view
        touched = [patches.address_of(key) for key in patch.entries]
        leases.require_free(txn, touched, project.name)
        free = [
            at for at in touched if at.kind == "managed" and not (project.retired or any(view.disputes(at)))
        ]
        taken = claims.take(txn, project, [at for at in free if not view.forgotten.covers(at)], reserve=False)
        notes += [] if txn.dry_run else taken
        overtaken = any(
            each.project == project.name for each in ledger.since(txn.db, run.state_id, run.base_version)
        )
        if overtaken or project.retired or not self._is_related:
            project.outputs_stale = not project.retired
            notes.append("The root outputs were left as they are. The next apply brings them up to date.")
        else:
            outputs.replace(txn, project, self._write.private, patch)
        return versions.record(txn, "recover", patch, project=project, run=run)


def _as_served(txn: Txn, run: Run, scope: AddressSet) -> dict[str, Entry]:
    """The run's scope as it last saw it: the state now, with every later patch taken back."""
    file = txn.tfstate
    later = [
        v for v in ledger.since(txn.db, run.state_id, run.base_version) if not scope.roots.isdisjoint(v.roots)
    ]
    for version, patch in ledger.patches_of(txn.stack, reversed(later)):
        undo = Patch({key: (after, before) for key, (before, after) in patch.entries.items()})
        file = patches.apply(file, undo, version.number - 1)
    return slices.served(file, scope)
