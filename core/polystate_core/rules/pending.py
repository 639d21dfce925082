"""The order in which projects follow a change of the shares that they use."""

from collections.abc import Sequence

from msgspec.structs import replace

from polystate_core.graphs import reachable
from polystate_core.listings import OwnerRow, ProjectRow


def in_order(projects: Sequence[ProjectRow], claims: Sequence[OwnerRow] = ()) -> list[ProjectRow]:
    """Those that need a plan, each after all that it builds on, even by way of projects that need none.

    Where `projects` are only some of a state's, `claims` tell what lies between them.
    """
    owners = {claim: row.name for row in projects for claim in row.claims}
    suppliers = {row.name: {owners[at] for at in row.uses if at in owners} for row in projects}
    for claim in claims:
        suppliers.setdefault(claim.project, set())
        for user in claim.used_by:
            suppliers.setdefault(user, set()).add(claim.project)
    upstream = {name: reachable(name, suppliers) for name in suppliers}
    pending = [
        replace(row, cycle=cycle if len(cycle) > 1 else [])
        for row in projects
        if row.needs_plan
        for cycle in [sorted(other for other in upstream[row.name] if row.name in upstream[other])]
    ]
    # A project has more upstream than any that it builds on, unless both are in one cycle.
    return sorted(pending, key=lambda row: (len(upstream[row.name]), row.cycle, row.name))
