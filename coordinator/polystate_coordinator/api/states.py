"""Routes on a state as a whole: its listings, and what admins do to it.

A listing that a project's token may ask for, other than the owners, comes from `call.view`.
"""

from polystate_coordinator.api.roles import Allowed
from polystate_coordinator.api.routing import Call, Routes
from polystate_coordinator.services.admin import (
    adopting,
    assignments,
    checkup,
    mending,
    owners,
    restore,
    sweeps,
    transfers,
)
from polystate_coordinator.services.base import jobs
from polystate_coordinator.services.history import shared_file, states
from polystate_coordinator.services.runs import recovery, runs
from polystate_core import listings as rows
from polystate_core.adoption import Adoption, Proposal
from polystate_core.findings import Report
from polystate_core.wire import Changes

routes = Routes()

_STATE = "/v1/states/{state}"


@routes.add("GET", "/v1/states", Allowed.AUDITOR)
def list_states(call: Call) -> list[rows.StateRow]:
    """List the states."""
    return states.listing(call.stack)


@routes.add("POST", "/v1/states", Allowed.ADMIN)
def create_state(call: Call, asked: rows.NewState) -> rows.StateRow:
    """Create an empty state, or adopt one where it is."""
    return mending.create(call.stack, call.actor, asked)


@routes.add("POST", f"{_STATE}/settings", Allowed.ADMIN)
def set_state(call: Call, asked: rows.StateChange) -> rows.StateRow:
    """Set whether a write is answered only once the shared file holds it."""
    return states.change(call.stack, call.state_id, call.actor, asked)


@routes.add("PUT", f"{_STATE}/file", Allowed.ADMIN)
def import_state(call: Call, state: str, data: bytes) -> rows.StateRow:
    """Create a state from a file. An existing state is never replaced."""
    return mending.create(call.stack, call.actor, rows.NewState(state), data)


@routes.add("GET", f"{_STATE}/file", Allowed.ADMIN)
def pull_state(call: Call) -> bytes:
    """Read the shared file, secrets included."""
    return shared_file.pull(call.stack, call.state_id, call.actor)


@routes.add("POST", f"{_STATE}/rebuild", Allowed.ADMIN)
def rebuild_state(call: Call) -> Changes:
    """Write a lost or damaged shared file again from its history."""
    return Changes(shared_file.rebuild(call.stack, call.state_id, call.actor))


@routes.add("POST", f"{_STATE}/mend", Allowed.ADMIN)
def mend_state(call: Call, asked: rows.Mending) -> Changes:
    """Bring the records and the storage together again, after one of them was restored from a backup."""
    return mending.mend(call.stack, call.state_id, call.actor, asked)


@routes.add("POST", f"{_STATE}/finish-adoption", Allowed.ADMIN)
def finish_adoption(call: Call) -> rows.StateRow:
    """Declare that no repo writes the state with plain Terraform any more."""
    return states.finish_adoption(call.stack, call.state_id, call.actor)


@routes.add("GET", f"{_STATE}/owners", Allowed.STATE)
def list_owners(call: Call, asked: rows.OwnerFilter) -> list[rows.OwnerRow]:
    """List the claims, or those around one address."""
    shared_file.look(call.stack, call.state_id)
    return owners.listing(call.stack, call.state_id, asked)


@routes.add("GET", f"{_STATE}/projects", Allowed.STATE)
def list_projects(call: Call) -> list[rows.ProjectRow]:
    """List the projects."""
    return call.view.projects()


@routes.add("GET", f"{_STATE}/drift", Allowed.STATE)
def list_drift(call: Call) -> list[rows.DriftRow]:
    """List what each project's plans found changed outside Terraform, and when they looked."""
    return call.view.drift()


@routes.add("GET", f"{_STATE}/conflicts", Allowed.STATE)
def list_conflicts(call: Call, asked: rows.ConflictFilter) -> list[rows.ConflictRow]:
    """List conflicts, newest first."""
    shared_file.look(call.stack, call.state_id)
    return call.view.conflicts(asked)


@routes.add("POST", f"{_STATE}/conflicts/{{number}}/resolve", Allowed.ADMIN)
def resolve_conflict(call: Call, number: int, asked: rows.Resolution) -> rows.ConflictRow:
    """Close a conflict and leave the state as it is."""
    return recovery.resolve(call.stack, call.state_id, call.actor, number, asked.note)


@routes.add("GET", f"{_STATE}/leftovers", Allowed.STATE)
def list_leftovers(call: Call) -> list[rows.LeftoverRow]:
    """List the leftovers, with their verdicts."""
    return call.view.leftovers()


@routes.add("GET", f"{_STATE}/sweep", Allowed.AUDITOR)
def preview_sweep(call: Call) -> rows.Sweep:
    """Show what a sweep would prune now."""
    return sweeps.preview(call.stack, call.state_id)


@routes.add("POST", f"{_STATE}/sweep", Allowed.ADMIN)
def request_sweep(call: Call) -> rows.JobRow:
    """Queue a sweep."""
    return jobs.request_sweep(call.stack, call.state_id, call.actor)


@routes.add("GET", f"{_STATE}/history", Allowed.STATE)
def list_versions(call: Call, asked: rows.HistoryFilter) -> list[rows.VersionRow]:
    """List versions, newest first."""
    return call.view.history(asked)


@routes.add("POST", f"{_STATE}/restore", Allowed.ADMIN)
def restore_part(call: Call, asked: rows.Restore) -> Changes:
    """Return one project's part to a version, or undo one sweep."""
    return restore.restore(call.stack, call.state_id, call.actor, asked)


@routes.add("GET", f"{_STATE}/doctor", Allowed.AUDITOR)
def examine_state(call: Call) -> Report:
    """Examine the shared file for damage."""
    return checkup.examine(call.stack, call.state_id)


@routes.add("GET", f"{_STATE}/runs", Allowed.STATE)
def list_runs(call: Call, asked: rows.RunFilter) -> list[rows.RunRow]:
    """List runs, newest first."""
    return call.view.runs(asked)


@routes.add("POST", f"{_STATE}/runs/{{run}}/unlock", Allowed.ADMIN)
def unlock_run(call: Call, run: str) -> rows.RunRow:
    """End a run and free its locks."""
    return runs.unlock(call.stack, call.state_id, call.actor, run)


@routes.add("POST", f"{_STATE}/adopt", Allowed.ADMIN)
def adopt(call: Call, asked: Adoption) -> Proposal:
    """Give several checkouts what they declare, in one step, unless something is contested."""
    return adopting.adopt(call.stack, call.state_id, call.actor, asked)


@routes.add("POST", f"{_STATE}/assign", Allowed.ADMIN)
def assign(call: Call, asked: rows.Assignment) -> Changes:
    """Give addresses to a project."""
    return assignments.assign(call.stack, call.state_id, call.actor, asked)


@routes.add("POST", f"{_STATE}/forget", Allowed.ADMIN)
def forget(call: Call, asked: rows.Forgetting) -> Changes:
    """Have addresses dropped from the state after the grace period."""
    return transfers.forget(call.stack, call.state_id, call.actor, asked)


@routes.add("POST", f"{_STATE}/projects/{{project}}/retire", Allowed.ADMIN)
def retire(call: Call, project: str, asked: rows.Retirement) -> Changes:
    """End a project whose repo is gone."""
    return transfers.retire(call.stack, call.state_id, call.actor, project, asked)
