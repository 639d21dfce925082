"""The page on background jobs, and retrying or dismissing one."""

from flask import Blueprint, request

from polystate_coordinator.console import frame, session
from polystate_coordinator.services.base import jobs, pulse
from polystate_coordinator.web import current_stack
from polystate_core.errors import WrongMoment
from polystate_core.listings import JobFilter, JobRow

pages = Blueprint("jobs", __name__)

_ONE = "/jobs/<int(min=1, max=999999999999999):number>"


@pages.get("/jobs")
def listing() -> str:
    session.require_auditor()
    failing = request.args.get("show") != "all"
    found = jobs.listing(current_stack(), frame.page_filter(JobFilter, failing=failing))
    return _page(found, failing=failing)


@pages.get(_ONE)
def one(number: int) -> str:
    session.require_auditor()
    return _page([jobs.get(current_stack(), number)], number=number)


@pages.post(_ONE)
def settle(number: int) -> tuple[str, int]:
    stack, dismisses = current_stack(), "dismiss" in request.form
    act = jobs.dismiss if dismisses else jobs.retry
    try:
        job = act(stack, session.admin().actor, number, request.form.get("shown", ""))
    except WrongMoment as refusal:
        return _page([jobs.get(stack, number)], number=number, refusal=refusal), refusal.status
    return _page(
        [job],
        number=number,
        done="It is dismissed, and so cancelled." if dismisses else "It is queued again.",
    ), 200


def _page(found: list[JobRow], **context: object) -> str:
    trouble = pulse.trouble_with_workers(current_stack())
    return frame.render("jobs", None, trouble=trouble, jobs=frame.newest_first(found, "id"), **context)
