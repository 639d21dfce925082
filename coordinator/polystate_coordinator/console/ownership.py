"""Pages on who owns and uses what: the states, a state's map, a project, the uses, drift and the leftovers."""

from collections import Counter

from flask import Blueprint, redirect, request, url_for
from werkzeug import Response

from polystate_coordinator.console import finding, frame, holdings, lanes, session
from polystate_coordinator.console.holdings import Holding
from polystate_coordinator.services.admin import owners
from polystate_coordinator.web import current_stack
from polystate_core.addresses import did_you_mean
from polystate_core.errors import NotFound
from polystate_core.graphs import reachable
from polystate_core.listings import ConflictFilter, HistoryFilter, OwnerFilter, RunFilter

pages = Blueprint("ownership", __name__)

_PROJECTS_PER_PAGE = 200
_RECENT_RUNS = 5


@pages.get("/")
def home() -> str | Response:
    found = frame.visible_states()
    if len(found) == 1:
        return redirect(url_for(".overview", state=found[0].name))
    return frame.render("states")


def _holdings(state: str) -> list[Holding]:
    view, claims = frame.view(state), owners.listing(current_stack(), frame.find_state(state), OwnerFilter())
    return holdings.join(view.projects(), claims, view.conflicts(ConflictFilter(limit=10000)))


@pages.get("/states/<state>")
def overview(state: str) -> str:
    view, everyone = frame.view(state), _holdings(state)
    left = view.leftovers()
    unowned, wanted = holdings.unowned_objects(left), request.args.get("find", "").strip()
    common = {
        "everyone": everyone,
        "total": unowned + sum(each.objects for each in everyone),
        "unowned": unowned,
        "tiles": holdings.tiles(everyone, unowned),
        "wanted": wanted,
    }
    if wanted:
        claims, projects = finding.claims(everyone, wanted), finding.projects(everyone, wanted)
        return frame.render(
            "found",
            state,
            **common,
            claims=frame.numbered(claims),
            projects=frame.Paged(projects, []),
            leftovers=[each for each in left if finding.closeness(each.address, wanted) is not None],
            lit={each.name for each in projects} | {claim.project for _, claim in claims},
        )
    return frame.render(
        "overview",
        state,
        **common,
        shares=[share for each in everyone for share in each.shares],
        leftovers=Counter(each.verdict for each in left),
        runs=Counter(run.status for run in view.runs(RunFilter(limit=10000, active=True))),
        projects=frame.numbered(everyone, _PROJECTS_PER_PAGE),
    )


@pages.get("/states/<state>/projects/<name>")
def project(state: str, name: str) -> str:
    view, by_name = frame.view(state), {each.name: each for each in _holdings(state)}
    if name not in by_name and session.viewer().sees_project(name):
        raise NotFound(f"State {state} has no project {name}.", did_you_mean(name, by_name))
    # A project that owns nothing looks like none at all to those who may not see it.
    holding = by_name.get(name, Holding(name))
    history = view.history(frame.page_filter(HistoryFilter, project=name)) if holding.row else []
    return frame.render(
        "project",
        state,
        holding=holding,
        history=frame.newest_first(history, "version"),
        claims=frame.numbered(holding.claims),
        runs=view.runs(RunFilter(limit=_RECENT_RUNS, project=name)) if holding.row else [],
    )


@pages.get("/states/<state>/uses")
def uses(state: str) -> str:
    by_name, around = {each.name: each for each in _holdings(state)}, request.args.get("around", "").strip()
    suppliers = {name: {*each.suppliers} for name, each in by_name.items()}
    users = {name: {*each.consumers} for name, each in by_name.items()}
    shown = linked = {name for name, each in by_name.items() if each.uses or each.consumers}
    if around:
        shown = shown & (reachable(around, suppliers) | reachable(around, users))
    pending = {name for name in shown if by_name[name].needs_plan or by_name[name].has_lost_a_share}
    if request.args.get("pending"):
        shown = shown & {each for name in pending for each in reachable(name, suppliers)}
    edges = {name: suppliers[name] & shown for name in shown}
    order = lanes.rows(edges)
    return frame.render(
        "uses",
        state,
        rows=[by_name[name] for name in order],
        lanes=lanes.lanes(order, edges),
        around=around,
        linked=sorted(linked),
        pending=len(pending),
        apart=len(by_name) - len(linked),
    )


@pages.get("/states/<state>/drift")
def drift_listing(state: str) -> str:
    found = frame.view(state).drift()
    return frame.render(
        "drift",
        state,
        drifted=sum(bool(row.addresses) for row in found),
        overdue=sum(row.overdue for row in found),
        projects=frame.numbered(sorted(found, key=lambda row: (not row.addresses, not row.overdue))),
    )


@pages.get("/states/<state>/leftovers")
def leftovers(state: str) -> str:
    every = found = frame.view(state).leftovers()
    choices = {
        name: Counter(getattr(each, name) for each in every if getattr(each, name))
        for name in ("kind", "owner", "verdict")
    }
    for name in choices:
        if chosen := request.args.get(name, "").strip():
            found = [each for each in found if getattr(each, name) == chosen]
    if address := request.args.get("address", "").strip():
        found = [each for each in found if finding.closeness(each.address, address) is not None]
    return frame.render(
        "leftovers",
        state,
        choices=choices,
        total=len(every),
        matching=len(found),
        leftovers=frame.numbered(found),
    )
