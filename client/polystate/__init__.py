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
    from polystate.checkouts import Adopted, Checkouts, Unsettled
    from polystate.coordinator import Coordinator
    from polystate.filters import AuditFilters, HistoryFilters, JobFilters, RunFilters
    from polystate.manifest import Manifest
    from polystate.options import Keywords, Options
    from polystate.project import Project
    from polystate.results import Applied, Plan, TerraformFailed
    from polystate_core.addresses import Address, Step
    from polystate_core.adoption import AddressRow
    from polystate_core.findings import Finding, Report
    from polystate_core.listings import (
        Assignment,
        Blocker,
        CheckRow,
        ConflictRow,
        DriftRow,
        EventRow,
        Forgetting,
        Identity,
        IssuedToken,
        JobRow,
        LeftoverRow,
        Mending,
        NewState,
        NewToken,
        OwnerRow,
        Party,
        PreviewRow,
        ProjectRow,
        Restore,
        Retirement,
        RunRow,
        StateRow,
        Sweep,
        TokenRow,
        VersionRow,
    )
    from polystate_core.logins import BindingRow, NewBinding
    from polystate_core.plans.parsed import Change
    from polystate_core.rules.environments import Environment
    from polystate_core.webhooks import IssuedWebhook, NewWebhook, WebhookRow
    from polystate_core.wire import Changes, OutputChange

__all__ = [
    "Address",
    "AddressRow",
    "Adopted",
    "Applied",
    "Assignment",
    "AuditFilters",
    "BindingRow",
    "Blocker",
    "Change",
    "Changes",
    "CheckRow",
    "Checkouts",
    "ConflictRow",
    "Coordinator",
    "DriftRow",
    "Environment",
    "EventRow",
    "Finding",
    "Forgetting",
    "HistoryFilters",
    "Identity",
    "IssuedToken",
    "IssuedWebhook",
    "JobFilters",
    "JobRow",
    "Keywords",
    "LeftoverRow",
    "Locked",
    "Manifest",
    "Mending",
    "NewBinding",
    "NewState",
    "NewToken",
    "NewWebhook",
    "Options",
    "OutputChange",
    "OwnerRow",
    "Party",
    "Plan",
    "PolystateError",
    "PreviewRow",
    "Project",
    "ProjectRow",
    "Refused",
    "Report",
    "Restore",
    "Retirement",
    "RunFilters",
    "RunRow",
    "StalePlan",
    "StateRow",
    "Step",
    "Sweep",
    "TerraformFailed",
    "TokenRow",
    "Unsettled",
    "VersionRow",
    "WebhookRow",
]

# Imported on first use, so that a listing command loads none of what a run needs. The cheapest come first.
_HOMES = (
    "polystate_core.addresses",
    "polystate_core.adoption",
    "polystate_core.findings",
    "polystate_core.listings",
    "polystate_core.logins",
    "polystate_core.plans.parsed",
    "polystate_core.rules.environments",
    "polystate_core.webhooks",
    "polystate_core.wire",
    "polystate.filters",
    "polystate.manifest",
    "polystate.options",
    "polystate.results",
    "polystate.coordinator",
    "polystate.project",
    "polystate.checkouts",
)


def __getattr__(name: str) -> object:
    for home in _HOMES if name in __all__ else ():
        found = getattr(import_module(home), name, None)
        if getattr(found, "__module__", None) == home:
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
