"""Pages on what is happening and what has happened: runs and the audit trail."""

from flask import Blueprint, request

from polystate_coordinator.console import frame, session
from polystate_coordinator.services.base import audit
from polystate_coordinator.web import current_stack
from polystate_core.errors import Invalid, NotFound, TooLarge
from polystate_core.listings import RunFilter
from polystate_core.rules import events

pages = Blueprint("activity", __name__)


@pages.get("/states/<state>/runs")
def run_listing(state: str) -> str:
    view, asked = frame.view(state), frame.page_filter(RunFilter, active=False)
    active = view.runs(RunFilter(limit=10000, project=asked.project, active=True))
    return frame.render(
        "runs",
        state,
        project=asked.project,
        active=frame.numbered(active[::-1]),  # in the order of the queue
        runs=frame.newest_first(view.runs(asked), "number"),
    )


@pages.get("/states/<state>/runs/<run>")
def run(state: str, run: str) -> str:
    found = frame.view(state).runs(frame.fields(RunFilter, {}, id=run))
    if not session.viewer().sees_all:
        return frame.render("run", state, id=run, runs=found)
    told = audit.search(current_stack(), frame.page_filter(audit.Search, state=state, run=run))
    if not (found or told):
        raise NotFound(f"State {state} has no run {run}.", "Old runs are not kept.")
    return frame.render("run", state, id=run, runs=found, events=frame.newest_first(told, "id"))


@pages.get("/audit")
@pages.get("/states/<state>/audit")
def trail(state: str | None = None) -> tuple[str, int]:
    session.require_auditor()
    if state:
        frame.find_state(state)
    kinds = [*events.FAMILIES, *events.KINDS]
    try:
        since, until = _period("since"), _period("until")
        asked = frame.page_filter(
            audit.Search, state=state, since=since and since.start, until=until and until.end
        )
        found = audit.search(current_stack(), asked)
    except (Invalid, TooLarge) as problem:
        return frame.render("audit", state, kinds=kinds, problem=problem), problem.status
    return frame.render("audit", state, kinds=kinds, events=frame.newest_first(found, "id")), 200


def _period(name: str) -> events.Period | None:
    if not (text := request.args.get(name, "").strip()):
        return None
    try:
        return events.period(
            text, is_local=False
        )  # a browser's date field carries no zone, and its label says UTC
    except (ValueError, OverflowError):
        raise Invalid(f"`{name}` is not a time.", "Write it like 2031-05-17T09:30.") from None
