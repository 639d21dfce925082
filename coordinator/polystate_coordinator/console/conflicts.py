"""Pages on conflicts, and resolving one."""

from flask import Blueprint, g, redirect, request, url_for
from werkzeug import Response

from polystate_coordinator.console import frame, session
from polystate_coordinator.services.runs import recovery
from polystate_coordinator.web import current_stack
from polystate_core.errors import Invalid, NotFound, Refused, WrongMoment
from polystate_core.listings import ConflictFilter, Resolution
from polystate_core.rules import conflicts as rules

pages = Blueprint("conflicts", __name__)

_ONE = "/states/<state>/conflicts/<int(min=1, max=999999999999999):number>"


@pages.get("/states/<state>/conflicts")
def listing(state: str) -> str:
    asked = frame.page_filter(ConflictFilter)
    found = frame.newest_first(frame.view(state).conflicts(asked), "id")
    return frame.render("conflicts", state, rules=rules, asked=asked, conflicts=found)


@pages.get(_ONE)
def one(state: str, number: int, **context: object) -> str:
    for conflict in frame.view(state).conflicts(ConflictFilter(limit=1, before=number + 1, status="all")):
        if conflict.id == number:
            return frame.render("conflict", state, rules=rules, conflict=conflict, **context)
    raise NotFound(
        f"State {state} has no conflict {number}{'' if session.viewer().sees_all else ' of your projects'}."
    )


@pages.post(_ONE)
def resolve(state: str, number: int) -> Response | tuple[str, int]:
    actor, state_id = session.admin().actor, frame.find_state(state)
    try:
        note = frame.fields(Resolution, request.form).note
        recovery.resolve(current_stack(), state_id, actor, number, note, request.form.get("shown", ""))
    except (Invalid, Refused, WrongMoment) as refusal:
        return one(state, number, refusal=refusal, note=g.typed_note), refusal.status
    return redirect(url_for(".one", state=state, number=number), 303)
