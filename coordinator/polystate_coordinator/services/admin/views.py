"""A state's listings, as one caller may see them. The API and the console get them nowhere else.

A plan or an apply token sees its own projects. Of the others it sees only what `owners` shows to every token.
"""

from collections.abc import Callable, Collection
from functools import cache

from msgspec.structs import replace
from sqlalchemy import select

from polystate_coordinator.records import Claim, Project, Token, Version
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.services.admin import owners, sweeps
from polystate_coordinator.services.base.transactions import SYSTEM, Txn, reading
from polystate_coordinator.services.history import outside, versions
from polystate_coordinator.services.ownership import claims, conflict_rows
from polystate_coordinator.services.ownership import drift as drifts
from polystate_coordinator.services.runs import run_rows
from polystate_coordinator.stack import Stack
from polystate_core import listings as rows
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Refused
from polystate_core.listings import Party

_A_PLAIN_REPO = "a repo that uses plain Terraform"


class View:
    def __init__(self, stack: Stack, state_id: int, caller: Caller) -> None:
        self._stack, self._state_id, self._caller = stack, state_id, caller

    def _is_own(self, project: str | None) -> bool:
        return self._caller.sees_project(project) if project else self._caller.sees_all

    def _names(self, txn: Txn, asked: str | None) -> Collection[str] | None:
        """The projects to list, or None for all."""
        if self._caller.sees_all and not asked:
            return None
        if asked and not self._is_own(asked):
            raise Refused(
                f"Your token does not cover project {asked}.", f"It covers {self._caller.coverage}."
            )
        names = [asked] if asked else txn.db.scalars(select(Project.name).filter_by(state_id=txn.state.id))
        return set(filter(self._is_own, names))

    def projects(self) -> list[rows.ProjectRow]:
        return [row for row in owners.projects(self._stack, self._state_id) if self._is_own(row.name)]

    def drift(self) -> list[rows.DriftRow]:
        return [row for row in drifts.listing(self._stack, self._state_id) if self._is_own(row.project)]

    def leftovers(self) -> list[rows.LeftoverRow]:
        return [row for row in sweeps.leftovers(self._stack, self._state_id) if self._is_own(row.owner)]

    def runs(self, asked: rows.RunFilter) -> list[rows.RunRow]:
        with reading(self._stack, self._state_id, contents=False) as txn:
            found = run_rows.listing(txn, asked, self._names(txn, asked.project))
        return found if self._caller.sees_all else list(map(self._own_run, found))

    def _own_run(self, row: rows.RunRow) -> rows.RunRow:
        row.consumers = [each for each in row.consumers if each.is_project and self._is_own(each.project)]
        for index, blocker in enumerate(row.blockers):
            if not self._is_own(blocker.project):
                blocker.run = blocker.actor = ""
                row.waiting_for[index] = f"{blocker.project}, {blocker.status}"
        if row.waiting_for and not row.blockers:
            row.waiting_for = [_A_PLAIN_REPO]  # the lock's own words name its holder
        return row

    def history(self, asked: rows.HistoryFilter) -> list[rows.VersionRow]:
        with reading(self._stack, self._state_id, contents=False) as txn:
            found = versions.history(txn, asked, self._names(txn, asked.project))
            if self._caller.sees_all:
                return found
            return list(map(self._own_parts(txn, found), found))

    def _own_parts(
        self, txn: Txn, found: list[rows.VersionRow]
    ) -> Callable[[rows.VersionRow], rows.VersionRow]:
        """Judged by who owned what at each version, or today if that was not recorded."""
        mixed = Version.number.in_([row.version for row in found if not self._is_own(row.project)])
        then = dict(
            txn.db.execute(
                select(Version.number, Version.claims).where(Version.state_id == txn.state.id, mixed)
            ).all()
        )
        today = [str(at) for at, owner in claims.owners(txn).items() if self._is_own(owner.project)]
        actor = self._actors(txn)

        def own_part(row: rows.VersionRow) -> rows.VersionRow:
            if self._is_own(row.project):
                return row
            own = [at for name, its in then[row.version].items() if self._is_own(name) for at in its]
            return _own_part(row, AddressSet.parse(own or today), actor(row.actor))

        return own_part

    def conflicts(self, asked: rows.ConflictFilter) -> list[rows.ConflictRow]:
        with reading(self._stack, self._state_id, contents=False) as txn:
            found = conflict_rows.listing(txn, asked, self._names(txn, asked.project))
            if self._caller.sees_all or not found:
                return found
            query = select(Project.name, Project.repo).filter_by(state_id=txn.state.id)
            repos = dict(txn.db.execute(query.where(Project.id.in_(select(Claim.project_id)))).all())
            actor = self._actors(txn)
            for row in found:
                row.sides = [
                    side if self._is_own(side.project) else Party(side.project, repos.get(side.project, ""))
                    for side in row.sides
                ]
                row.branches = [each for each in row.branches if self._is_own(each.project)]
                row.resolved_by = row.resolved_by and actor(row.resolved_by)
            return found

    def _actors(self, txn: Txn) -> Callable[[str], str]:
        """Hides those who may have acted for another project."""

        @cache
        def shown(actor: str) -> str:
            token = txn.db.get(Token, actor.rpartition("#")[2])
            is_known = actor in (SYSTEM, outside.ACTOR, "admin", self._caller.actor) or (
                token and (token.role == "admin" or (token.project and self._is_own(token.project)))
            )
            return actor if is_known else "another token"

        return shown


def _own_part(row: rows.VersionRow, own: AddressSet, actor: str) -> rows.VersionRow:
    """Of a version that is not one project's alone, such as a sweep's."""

    def kept(addresses: Collection[str]) -> list[str]:
        return [text for text in addresses if own.covers(parse(text.removesuffix(" (deposed)")))]

    lists = {name: kept(getattr(row, name)) for name in ("added", "changed", "removed", "forgotten")}
    moved = {source: to for source, to in row.moved.items() if len(kept([source, to])) == 2}
    return replace(row, actor=actor, project=None, run=None, repo="", commit="", moved=moved, **lists)
