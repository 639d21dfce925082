"""Pages on what is happening and what has happened: runs, the audit trail and jobs."""

from datetime import UTC, datetime

from flask import Blueprint, request

from polystate_coordinator.console import frame
from polystate_coordinator.services.base import audit, jobs, pulse
from polystate_coordinator.services.runs import runs
from polystate_coordinator.web import current_stack
from polystate_core.errors import Invalid
from polystate_core.listings import JobFilter, RunFilter

pages = Blueprint("activity", __name__)


@pages.get("/states/<state>/runs")
def run_listing(state: str) -> str:
    stack, state_id = current_stack(), frame.find_state(state)
    asked = frame.page_filter(RunFilter, active=False)
    active = runs.listing(stack, state_id, RunFilter(limit=10000, project=asked.project, active=True))
    return frame.render(
        "runs",
        state,
        project=asked.project,
        active=active[::-1],  # in the order of the queue
        runs=frame.newest_first(runs.listing(stack, state_id, asked), "number"),
    )


@pages.get("/audit")
@pages.get("/states/<state>/audit")
def trail(state: str | None = None) -> str | tuple[str, int]:
    if state:
        frame.find_state(state)
    try:
        asked = frame.page_filter(audit.Search, state=state, since=_moment("since"), until=_moment("until"))
        found = audit.search(current_stack(), asked)
    except Invalid as problem:
        return frame.render("audit", state, problem=problem), problem.status
    return frame.render("audit", state, events=frame.newest_first(found, "id"))


def _moment(name: str) -> datetime | None:
    if not (text := request.args.get(name, "").strip()):
        return None
    try:
        moment = datetime.fromisoformat(text)
        # A browser's date field carries no zone, and its label says UTC.
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Invalid(f"`{name}` is not a time.", "Write it like 2031-05-17T09:30.") from None


@pages.get("/jobs")
def job_listing() -> str:
    failing = request.args.get("show") != "all"
    found = jobs.listing(current_stack(), frame.page_filter(JobFilter, failing=failing))
    trouble = pulse.trouble_with_workers(current_stack())
    return frame.render("jobs", failing=failing, trouble=trouble, jobs=frame.newest_first(found, "id"))
