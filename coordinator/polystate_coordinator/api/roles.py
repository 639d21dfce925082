"""Who may call a route."""

from enum import Enum

from polystate_coordinator.services.access.access import Caller
from polystate_core.errors import Refused
from polystate_core.wording import NOTHING_CHANGED


class Allowed(Enum):
    ANYONE = "no token"
    ANY_TOKEN = "any token"
    STATE = "an admin's or an auditor's token, or that of one of this state's projects"
    AUDITOR = "an admin's or an auditor's token"
    PLAN = "an admin's token, or this project's plan or apply token"
    APPLY = "an admin's token, or this project's apply token"
    ADMIN = "an admin's token"
    RUN = "the run's own credential"


def require(allowed: Allowed, caller: Caller, state: str | None, project: str | None) -> None:
    """Checked before anything is looked up, so a refusal does not tell what exists."""
    in_state = state is not None and caller.coverage.has_state(state)
    in_project = in_state and project is not None and caller.coverage.has_project(project)
    passes = {
        Allowed.ANY_TOKEN: True,
        Allowed.STATE: caller.role == "auditor" or in_state,
        Allowed.AUDITOR: caller.role == "auditor",
        Allowed.PLAN: in_project,
        Allowed.APPLY: in_project and caller.role == "apply",
    }
    if caller.role != "admin" and not passes.get(allowed):
        held = "" if caller.sees_all else f" for {caller.coverage}"
        asked = f" (project {project} in state {state})" if project else f" (state {state})" if state else ""
        raise Refused(
            f"This token has the {caller.role} role{held}.",
            f"{NOTHING_CHANGED}\nThe request needs {allowed.value}{asked}.",
        )
