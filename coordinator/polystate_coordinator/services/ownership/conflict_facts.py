"""Describing a conflict. An open one is told from who owns and offers what today."""

from collections.abc import Sequence
from functools import cache, partial

import msgspec
from sqlalchemy import select

from polystate_coordinator.records import Claim, Conflict, Offer, Project, Run, Version
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import MOST_LISTED, Txn
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.listings import ConflictRow, Party
from polystate_core.rules import conflicts as rules
from polystate_core.rules import moves
from polystate_core.rules.conflicts import KINDS, Standing
from polystate_core.rules.ownership import remainder


def party_of(txn: Txn, name: str) -> Party:
    """A project as its last writing run showed it."""
    project = select(Project.id).filter_by(state_id=txn.state.id, name=name).scalar_subquery()
    query = select(Run).where(Run.project_id == project, Run.writes)
    if run := txn.db.scalars(query.order_by(Run.number.desc()).limit(1)).first():
        return run.party
    return Party(name, next((each.repo for each in txn.rows(Project, Project.name == name)), ""))


def kept_writes(txn: Txn) -> list[tuple[Conflict, Run, AddressSet]]:
    """Each with its run, and where that run's scope is now."""
    query = select(Conflict, Run).join(Run, Run.id == Conflict.subject).order_by(Conflict.id)
    found = query.where(
        Conflict.state_id == txn.state.id, Conflict.status == "open", Conflict.kind == "kept-write"
    )
    return [
        (
            conflict,
            run,
            moves.spread(
                ledger.moves_since(txn.db, run.state_id, run.base_version), AddressSet.parse(run.scope)
            ),
        )
        for conflict, run in txn.db.execute(found).all()
    ]


def how_to_resolve(txn: Txn, conflict: Conflict) -> str:
    return f"polystate admin resolve {conflict.id} --state {txn.state.name} --note TEXT"


class Today:
    """The claims and offers around these conflicts, as they are when it is made."""

    def __init__(self, txn: Txn, found: Sequence[Conflict]) -> None:
        open_ones = [each for each in found if each.status == "open"]
        kept = kept_writes(txn) if any(each.run for each in open_ones) else []
        roots = {root for _, _, scope in kept for root in scope.roots} | {
            parse(each.address).root for each in open_ones if each.address and KINDS[each.kind].has_address
        }
        claims = select(Claim.address, Project.name).join(Claim.project).where(Claim.state_id == txn.state.id)
        claims = claims.where(Claim.root.in_(roots)) if len(roots) < MOST_LISTED else claims
        self._txn, self._party = txn, cache(partial(party_of, txn))
        self._bypassed = cache(self._changed_outside)
        self._owners = {parse(at): name for at, name in txn.db.execute(claims)} if roots else {}
        self._claims = AddressSet(self._owners)
        self._offers = [(each.recipient, each.address) for each in txn.rows(Offer)] if roots else []
        self._kept = {conflict.id: (run, scope) for conflict, run, scope in kept}

    def standing(self, conflict: Conflict) -> Standing:
        address, file = parse(conflict.address), self._txn.tfstate
        unclaimed = [] if self._claims.covers(address) else remainder(address, self._claims, file)
        return Standing(
            self._others(address, conflict.project),
            AddressSet.parse(at for recipient, at in self._offers if recipient == conflict.project),
            list(filter(file.live, unclaimed)),
        )

    def _others(self, address: Address, project: str | None) -> dict[Address, str]:
        return {
            address if claim.contains(address) else claim: owner
            for claim in self._claims.overlapping(address)
            if (owner := self._owners[claim]) != project
        }

    def row(self, conflict: Conflict) -> ConflictRow:
        fields = {
            name: getattr(conflict, name) for name in ConflictRow.__struct_fields__ if hasattr(conflict, name)
        }
        row = msgspec.convert(fields | {"projects": [], "commands": [], "branches": []}, ConflictRow)
        if conflict.status == "open":
            row.commands = conflict.commands
            self._update(row, conflict)
            row.commands = [*row.commands, how_to_resolve(self._txn, conflict)]
        else:
            row.detail = rules.as_history(row.detail)
        row.projects = [side.project for side in row.sides]
        return row

    def _update(self, row: ConflictRow, conflict: Conflict) -> None:
        state = self._txn.state.name
        if conflict.id in self._kept:
            self._kept_write(row, *self._kept[conflict.id])
        elif conflict.kind == "output-clash":
            row.commands = [rules.way_to_end_clash([side.project for side in row.sides])]
        elif conflict.kind == "outside-write" and conflict.project:
            self._outside_write(row, conflict, conflict.project)
        elif KINDS[conflict.kind].asker_did and conflict.project:
            self._request(row, conflict, conflict.project, parse(conflict.address))
        elif conflict.kind == "unowned" and (unowned := self.standing(conflict).unowned):
            row.detail, row.commands = rules.unowned_in_words(unowned), rules.ways_to_own(state, unowned)

    def _request(self, row: ConflictRow, conflict: Conflict, asker: str, address: Address) -> None:
        today = self.standing(conflict)
        row.detail = rules.request_in_words(conflict.kind, asker, address, today)
        row.offered = today.is_offered
        row.commands = rules.ways_to_end(conflict.kind, self._txn.state.name, asker, address, today)
        row.sides = [row.sides[0], *map(self._party, dict.fromkeys(today.owners.values()))]
        row.branches = [row.sides[0], *msgspec.convert(conflict.branches, list[Party])]

    def _kept_write(self, row: ConflictRow, run: Run, scope: AddressSet) -> None:
        heirs = [heir for at in scope for heir in self._others(at, run.project.name).values()]
        self._add_heirs(row, heirs)
        if heirs and run.project.retired:
            row.commands = [f"polystate recover {run.id}  # in {heirs[0]}'s repo"]

    def _outside_write(self, row: ConflictRow, conflict: Conflict, project: str) -> None:
        address, owners = parse(conflict.address), dict[Address, str | None]()
        for changed in self._bypassed(conflict.version).under(address):
            part = self._claims.covering(changed) or self._claims.widest_apart(changed)
            owners[address if part.contains(address) else part] = self._owners.get(part)
        heirs = [name for name in owners.values() if name and name != project]
        self._add_heirs(row, heirs)
        if not conflict.subject:
            row.commands = [rules.way_to_restore(self._txn.state.name, project, conflict.version, owners)]
            row.detail += " A restore also takes back all that its project has written since." * bool(heirs)

    def _changed_outside(self, since: int) -> AddressSet:
        query = select(Version.altered).filter_by(state_id=self._txn.state.id, kind="outside")
        return AddressSet.parse(
            {at for each in self._txn.db.scalars(query.where(Version.number >= since)) for at in each}
        )

    def _add_heirs(self, row: ConflictRow, heirs: list[str]) -> None:
        if names := sorted({*heirs}):
            row.sides += map(self._party, names)
            row.detail += f" What it changed has since passed to {', '.join(names)}."
