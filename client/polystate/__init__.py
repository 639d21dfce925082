"""Plan and apply one project of a shared Terraform state.

from polystate import Project

project = Project.load("infra/proxy")
plan = project.plan()
if plan.has_changes:
    project.apply(plan)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from polystate_core.errors import Locked, PolystateError, Refused, StalePlan

if TYPE_CHECKING:
    from polystate.coordinator import Coordinator
    from polystate.options import Options
    from polystate.project import Project
    from polystate.results import Applied, Plan, TerraformFailed

__all__ = [
    "Applied",
    "Coordinator",
    "Locked",
    "Options",
    "Plan",
    "PolystateError",
    "Project",
    "Refused",
    "StalePlan",
    "TerraformFailed",
]

# Imported on first use, so that a listing command loads none of what a run needs.
_HOMES = {
    "Applied": "results",
    "Coordinator": "coordinator",
    "Options": "options",
    "Plan": "results",
    "Project": "project",
    "TerraformFailed": "results",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
