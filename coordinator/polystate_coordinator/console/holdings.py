"""A state's listings, joined into what each project holds."""

from collections import Counter
from dataclasses import dataclass, field

from polystate_coordinator.console import treemap
from polystate_core.listings import ConflictRow, LeftoverRow, OwnerRow, ProjectRow
from polystate_core.shares import may_use

_ASPECT = 2.6  # of the map in a desktop window


@dataclass
class Use:
    address: str
    claim: OwnerRow | None  # None where no one project owns the module any more
    reads: list[str]
    status: str
    is_pending: bool

    @property
    def is_lost(self) -> bool:
        return self.status in ("no longer shared", "not shared")


@dataclass
class Holding:
    name: str
    row: ProjectRow | None = None  # None for a project that the viewer knows only from the claims
    conflicts: int = 0
    claims: list[OwnerRow] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    consumers: list[str] = field(default_factory=list)

    @property
    def repo(self) -> str:
        return next((each.repo for each in (self.row, *self.claims) if each), "")

    @property
    def objects(self) -> int:
        return sum(claim.objects for claim in self.claims)

    @property
    def shares(self) -> list[OwnerRow]:
        return [claim for claim in self.claims if claim.share or claim.used_by]

    @property
    def suppliers(self) -> list[str]:
        return sorted({use.claim.project for use in self.uses if use.claim} - {self.name})

    @property
    def needs_plan(self) -> bool:
        return any(use.is_pending for use in self.uses) or bool(self.row and self.row.needs_plan)

    @property
    def has_lost_a_share(self) -> bool:
        return any(use.status == "no longer shared" for use in self.uses)


@dataclass
class Tile:
    holding: Holding | None  # None for what nobody owns
    objects: int
    box: treemap.Box


def join(projects: list[ProjectRow], claims: list[OwnerRow], conflicts: list[ConflictRow]) -> list[Holding]:
    """The viewer's own first, and among them the largest."""
    involved = Counter(name for conflict in conflicts for name in set(conflict.projects))
    by_name = {row.name: Holding(row.name, row, involved[row.name]) for row in projects}
    for claim in claims:
        by_name.setdefault(claim.project, Holding(claim.project)).claims.append(claim)
        for name in claim.used_by:
            status = claim.share if claim.share and may_use(name, claim.shared_with) else "no longer shared"
            use = Use(claim.address, claim, claim.reads[name], status, name in claim.needs_plan)
            by_name.setdefault(name, Holding(name)).uses.append(use)
    by_address = {claim.address: claim for claim in claims}
    for row in projects:
        uses = by_name[row.name].uses
        for address in sorted({*row.uses} - {use.address for use in uses}):
            status = "no longer shared" if address in row.lost_shares else "not shared"
            uses.append(Use(address, by_address.get(address), row.reads[address], status, is_pending=False))
    for name in sorted(by_name):
        for supplier in by_name[name].suppliers:
            by_name[supplier].consumers.append(name)
    return sorted(by_name.values(), key=lambda holding: (not holding.row, -holding.objects, holding.name))


def unowned_objects(leftovers: list[LeftoverRow]) -> int:
    return sum(leftover.objects for leftover in leftovers if leftover.kind == "unowned")


def tiles(holdings: list[Holding], unowned: int) -> list[Tile]:
    parts: list[tuple[Holding | None, int]] = [*((each, each.objects) for each in holdings), (None, unowned)]
    parts = sorted((part for part in parts if part[1]), key=lambda part: -part[1])
    boxes = treemap.layout([objects for _, objects in parts], _ASPECT)
    return [Tile(holding, objects, box) for (holding, objects), box in zip(parts, boxes, strict=True)]
