"""Pages on conflicts, and the two things an admin can change here: assigning and resolving."""

from flask import Blueprint, redirect, request, url_for
from werkzeug import Response

from polystate_coordinator.console import frame, session
from polystate_coordinator.services.admin import owners, transfers
from polystate_coordinator.services.ownership import conflicts
from polystate_coordinator.services.runs import recovery
from polystate_coordinator.web import current_stack
from polystate_core.errors import NotFound
from polystate_core.listings import Assignment, ConflictFilter, OwnerFilter, Resolution
from polystate_core.rules.gate import Kind, NeedsConsent

pages = Blueprint("conflicts", __name__)

_ONE = "/states/<state>/conflicts/<int(min=1, max=999999999999999):number>"
_CONSENTS = {
    Kind.DEPENDENTS: ("allow_dependents", "Take the share away all the same (--allow-dependents)"),
    Kind.DUPLICATE: ("allow_duplicates", "They are two objects (--allow-duplicates)"),
}


@pages.get("/states/<state>/conflicts")
def listing(state: str) -> str:
    asked = frame.page_filter(ConflictFilter)
    found = conflicts.listing(current_stack(), frame.find_state(state), asked)
    return frame.render("conflicts", state, status=asked.status, conflicts=frame.newest_first(found, "id"))


@pages.get(_ONE)
def one(state: str, number: int) -> str:
    asked = ConflictFilter(limit=1, before=number + 1, status="all")
    for conflict in conflicts.listing(current_stack(), frame.find_state(state), asked):
        if conflict.id == number:
            return frame.render("conflict", state, conflict=conflict)
    raise NotFound(f"State {state} has no conflict {number}.")


@pages.post(_ONE)
def resolve(state: str, number: int) -> Response:
    actor, asked = session.admin(), frame.fields(Resolution, request.form)
    recovery.resolve(current_stack(), frame.find_state(state), actor, number, asked.note)
    return redirect(url_for(".one", state=state, number=number), 303)


@pages.get("/states/<state>/assign")
def confirm_assignment(state: str) -> str:
    session.admin()
    asked = frame.fields(OwnerFilter, request.args, address=request.args.get("address", ""))
    return _assignment_form(state, asked, request.args.get("project"))


def _assignment_form(
    state: str, asked: OwnerFilter, project: str | None, refusal: NeedsConsent | None = None
) -> str:
    stack, state_id = current_stack(), frame.find_state(state)
    # A consent that was given stays on the form when the gate asks for another.
    consents = {
        name: label
        for kind, (name, label) in _CONSENTS.items()
        if refusal and (kind in refusal.kinds or name in request.form)
    }
    return frame.render(
        "assign",
        state,
        address=asked.address,
        claims=owners.listing(stack, state_id, asked),
        projects=[each.name for each in owners.projects(stack, state_id) if not each.retired],
        chosen=project,
        refusal=refusal,
        consents=consents,
    )


@pages.post("/states/<state>/assign")
def assign(state: str) -> Response | tuple[str, int]:
    actor, asked = session.admin(), frame.fields(Assignment, request.form, dry_run=False)
    try:
        transfers.assign(current_stack(), frame.find_state(state), actor, asked)
    except NeedsConsent as refusal:
        return _assignment_form(state, OwnerFilter(asked.address), asked.project, refusal), refusal.status
    page = url_for("console.ownership.project", state=state, name=asked.project, assigned=asked.address)
    return redirect(page, 303)
