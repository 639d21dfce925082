"""A state's listings, joined into what each project holds."""

from collections import Counter
from dataclasses import dataclass, field

from polystate_coordinator.console import treemap
from polystate_core.listings import ConflictRow, LeftoverRow, OwnerRow, ProjectRow

_ASPECT = 2.6  # of the map in a desktop window


@dataclass
class Holding:
    project: ProjectRow
    conflicts: int
    claims: list[OwnerRow] = field(default_factory=list)
    used: list[OwnerRow] = field(default_factory=list)

    @property
    def objects(self) -> int:
        return sum(claim.objects for claim in self.claims)

    @property
    def shares(self) -> list[OwnerRow]:
        return [claim for claim in self.claims if claim.share]

    @property
    def suppliers(self) -> list[str]:
        return sorted({share.project for share in self.used})

    @property
    def consumers(self) -> list[str]:
        return sorted({name for claim in self.claims for name in claim.used_by})


@dataclass
class Tile:
    holding: Holding | None  # None for what nobody owns
    objects: int
    box: treemap.Box


def join(projects: list[ProjectRow], claims: list[OwnerRow], conflicts: list[ConflictRow]) -> list[Holding]:
    """Largest first."""
    involved = Counter(name for conflict in conflicts for name in set(conflict.projects))
    by_name = {project.name: Holding(project, involved[project.name]) for project in projects}
    for claim in claims:
        by_name[claim.project].claims.append(claim)
        for name in claim.used_by:
            by_name[name].used.append(claim)
    return sorted(by_name.values(), key=lambda holding: (-holding.objects, holding.project.name))


def unowned_objects(leftovers: list[LeftoverRow]) -> int:
    return sum(leftover.objects for leftover in leftovers if leftover.kind == "unowned")


def tiles(holdings: list[Holding], unowned: int) -> list[Tile]:
    parts: list[tuple[Holding | None, int]] = [*((each, each.objects) for each in holdings), (None, unowned)]
    parts = sorted((part for part in parts if part[1]), key=lambda part: -part[1])
    boxes = treemap.layout([objects for _, objects in parts], _ASPECT)
    return [Tile(holding, objects, box) for (holding, objects), box in zip(parts, boxes, strict=True)]
