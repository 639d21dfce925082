"""What the pages show of shares and locks, and that it stays in view."""

from datetime import timedelta
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import update

from polystate_coordinator.console import lanes
from polystate_coordinator.records import Run, now
from tests.support import scenes
from tests.support.pages import follow, press, publish, text

OUT_OF_SIGHT = """[...document.querySelectorAll("main td, main button, main input:not([type=hidden]), main .tag")]
    .filter(each => !each.closest(".uses") && each.getBoundingClientRect().right > innerWidth)
    .map(each => each.outerHTML.slice(0, 200))"""


@pytest.mark.parametrize("how", ["to others", "to nobody", "split"])
def test_lost_share_is_never_shown_as_current(prod, sign_in, make_team, how):
    platform = prod.project("platform")
    publish(platform)
    prod.project("proxy").apply({"module.proxy": 1}, uses=["module.base"])
    if how == "split":
        prod.post("assign", address="module.base.terraform_data.this", project="dns", allow_dependents=True)
    else:
        checkout = {
            "declared": ["module.base"],
            "shares": {"module.base": ["dns"]} if how == "to others" else {},
        }
        platform.call(
            "POST", f"{platform.path}/register", json={"checkout": checkout, "allow_dependents": True}
        )
    page = sign_in(prod.coordinator)

    assert "lost a share" in text(page, "#projects")
    page.goto("projects/proxy")
    assert "module.base no longer shared" in text(page) and "current" not in text(page)
    follow(page, "Its uses")
    assert "lost a share" in text(page)
    assert "module.base no longer shared" in make_team(prod.coordinator, state="prod").admin("projects")
    assert any(event["kind"].startswith("share.") for event in prod.events(project="proxy", limit=2))


def test_waiting_run_names_all_its_blockers_and_a_silent_one_says_when_it_lapses(make_prod, sign_in):
    prod = make_prod(POLYSTATE_LEASE_SECONDS=600)
    platform = prod.project("platform")
    publish(platform)
    runs = [
        prod.project(f"p{n}").open(["module.base", f"module.p{n}"], uses=["module.base"]) for n in range(15)
    ]
    waiting = platform.open(["module.base"])
    assert waiting.state["waiting_for"][-1].startswith("more")
    with prod.stack.database.write() as db:
        times = {"started_at": now() - timedelta(minutes=30), "heartbeat_at": now() - timedelta(seconds=250)}
        db.execute(update(Run).filter_by(id=runs[14].id).values(times))
    page = sign_in(prod.coordinator)

    page.goto(f"runs/{waiting.id}")
    assert "for 15 runs" in text(page)
    page.get_by_text("12 more").click()
    follow(page, runs[14].id)
    assert (
        "for 30 minutes so far · last heard 4 minutes ago If it stays silent, its lease lapses in 5 minutes."
        in text(page)
    )

    for run in runs:
        run.finish()
    page.goto(f"runs/{waiting.id}")
    assert "Nothing is in its way now" in text(page)


def test_no_page_pushes_anything_out_of_sight(busy, sign_in):
    page, run = sign_in(busy.coordinator), busy.get("runs")[0]["id"]
    paths = [
        "../prod",
        "../prod?find=module",
        "uses",
        "conflicts",
        "leftovers",
        "drift",
        "runs",
        f"runs/{run}",
        "audit",
    ]
    paths += ["projects/proxy", "assign?address=module.base&project=dns", "/console/jobs", "/console/audit"]
    for path in paths:
        assert page.goto(path).ok
        for width in (360, 900, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(OUT_OF_SIGHT) == [], (path, width)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (path, width)
        assert page.locator("script").count() == 0


@pytest.mark.parametrize("count", [12, pytest.param(100, marks=pytest.mark.thorough)])
def test_picture_has_a_row_for_each_project_and_marks_what_is_pending(prod, sign_in, count):
    scenes.add_users(prod, count)
    prod.project("team-5").apply(
        {"module.m5": 1}, uses=["module.m0"], exports={"module.m5": {"id": "2"}}, shares={"module.m5": ["*"]}
    )
    projects = {row["name"]: row for row in prod.get("projects")}
    pending = {name for name, row in projects.items() if row["needs_plan"]}
    page = sign_in(prod.coordinator)
    follow(page, "Uses")

    middles = "all => all.map(each => { const box = each.getBoundingClientRect(); return box.top + box.height / 2 })"
    names = page.locator(".who-uses li")
    at = dict(zip(map(round, names.evaluate_all(middles)), names.all_inner_texts(), strict=True))
    assert sorted(at.values()) == sorted(projects)
    assert pending and {at[round(y)] for y in page.locator("circle.behind").evaluate_all(middles)} == pending
    assert page.locator(".uses circle").count() == sum(len(row["uses"]) for row in projects.values())
    assert page.locator(".uses").evaluate("each => each.scrollWidth <= each.clientWidth")

    follow(page, f"Pending {len(pending)}")
    assert pending | {"team-5"} <= {*names.all_inner_texts()} < {*projects}
    follow(page, "All")
    page.get_by_label("Above and below one project").select_option("team-1")
    press(page, "Show")
    assert names.all_inner_texts() == ["team-0", "team-1"]


@given(st.sets(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from("abcdefgh"))), st.booleans())
def test_lanes_never_overlap_and_users_come_after_what_they_use(pairs, with_cycles):
    suppliers = {
        name: {used for user, used in pairs if user == name != used and (with_cycles or used > user)}
        for name in "abcdefgh"
    }

    order = lanes.rows(suppliers)
    laid = lanes.lanes(order, suppliers)

    assert sorted(order) == sorted(suppliers)
    for user, used in ((name, each) for name in order for each in suppliers[name]):
        assert laid[used].top <= order.index(user) <= laid[used].bottom
        assert with_cycles or order.index(used) < order.index(user)
    for one, other in combinations(laid.values(), 2):
        assert one.column != other.column or one.bottom < other.top or other.bottom < one.top
