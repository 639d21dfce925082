"""The console's searches, filters and links."""

import pytest

from tests.support.pages import Visitor, ask, follow, press, publish, text
from tests.support.simulated import tfstate


def column(page, name):
    return [" ".join(each.split()) for each in page.locator(f"td[data-label='{name}']").all_inner_texts()]


def test_find_answers_with_the_claim_and_puts_the_exact_one_first(prod, sign_in):
    publish(prod.project("platform"))
    prod.project("proxy").apply({"module.proxy": 1}, uses=["module.base"])
    for number in (10, 11, 1):
        prod.project(f"team-{number}").apply({f"module.svc{number}": number})
    page = sign_in(prod.coordinator)

    def find(words):
        page.get_by_role("searchbox").fill(words)
        press(page, "Find")

    find("module.base.aws_subnet.private[0]")
    assert text(page, "tbody tr").startswith(
        "module.base Assign… platform 1 just now every project current proxy reads"
    )
    find(" module.svc1 ")
    assert column(page, "Owner") == ["team-1", "team-10", "team-11"]
    find("TEAM-1")
    assert [each.split()[0] for each in column(page, "Project")] == ["team-1", "team-10", "team-11"]
    find("module.none")
    assert "No claim holds “module.none”" in text(page)
    for start in ("module.base.", "module.base.aws_subnet"):
        find(start)
        assert column(page, "Owner") == ["platform"]
    prod.project("dns", origin={"repo": "git.example.com/acme/zones"}).register(["module.dns"])
    for pasted in ("https://git.example.com/acme/zones/", "git@git.example.com:acme/zones.git"):
        find(pasted)
        assert [each.split()[0] for each in column(page, "Project")] == ["dns"]


def test_cut_off_user_and_drifted_address_are_links(busy, sign_in):
    platform = busy.project("lender")
    platform.apply({"module.lent": 1}, exports={"module.lent": {}}, shares={"module.lent": ["*"]})
    busy.project("borrower").apply({"module.borrower": 1}, uses=["module.lent"])
    unshared = {"checkout": {"declared": ["module.lent"]}, "origin": {}, "allow_dependents": True}
    platform.call("POST", f"{platform.path}/register", json=unshared)
    page = sign_in(busy.coordinator)

    page.goto("projects/lender")
    follow(page, "Its uses")
    assert "lost a share module.lent uses lender" in text(page) and "used by 1" in text(page)

    page.goto("audit?kind=drift.found")
    drifted = {address for row in busy.get("drift") for address in row["addresses"]}
    assert drifted and drifted <= {*page.locator("td.deciding a").all_inner_texts()}


def test_trail_is_searched_by_name_family_run_and_minute_and_paged_both_ways(prod, sign_in):
    a = prod.project("a")
    a.token = prod.coordinator.person("alice", ["prod"], ["a", "b"])
    run = a.apply({f"module.m{number}": 1 for number in range(60)})
    page = sign_in(prod.coordinator)

    def search(**fields):
        page.goto("audit")
        for label, value in fields.items():
            page.get_by_label(label).first.fill(value)
        press(page, "Search")
        return column(page, "Kind")

    assert len(search(Actor="Alice")) == 50 and all(
        each.startswith("alice#") for each in column(page, "Actor")
    )
    assert search(Actor="lice") == []
    assert {*search(Kind="claim")} == {"claim.taken"}
    assert search(Run=run.id, Kind="run") == ["run.done", "run.started"]
    minute = prod.events(kind="run.done")[0]["at"][:16]
    assert "run.done" in search(From=minute, Through=minute)
    search(Kind="claim.takn")
    assert "Did you mean claim.taken?" in text(page, "[role=alert]") and ".lapsed" in text(
        page, "[role=alert]"
    )

    page.goto("audit")
    seen = [text(page, "tbody")]
    for _ in range(2):
        follow(page, "Older")
        seen.append(text(page, "tbody"))
    assert len({*seen}) == 3
    for expected in (seen[1], seen[0]):
        follow(page, "Newer")
        assert text(page, "tbody") == expected

    follow(page, run.id)
    assert text(page, "h1") == f"Run {run.id}"
    with page.expect_navigation():
        page.locator("td[data-label=By] a").click()
    assert page.get_by_label("Actor").input_value().startswith("alice#")


def test_counts_lead_to_just_what_they_count(make_prod, sign_in):
    prod = make_prod(tfstate({f"module.old{number}": 1 for number in range(120)}))
    a, b, c = map(prod.project, "abc")
    a.apply({f"module.a{number}": 1 for number in range(6)})
    a.register(["module.a0"])
    ask(b, "module.a0", "module.a1", "module.old1")
    ask(c, "module.a0")
    page = sign_in(prod.coordinator)

    page.goto("projects/b")
    follow(page, "3 conflicts")
    assert page.locator("article").count() == 3
    page.get_by_label("Kind").select_option("unowned")
    press(page, "Filter")
    assert page.locator("article h2").all_inner_texts() == [
        f"#{prod.get('conflicts', kind='unowned')[0]['id']} unowned\nmodule.old1\nopen"
    ]

    page.goto("projects/a")
    follow(page, "Its leftovers")
    assert text(page, "h2") == "5 of 125 leftovers"
    follow(page, "Clear")
    page.get_by_label("Address").fill("old11")
    press(page, "Filter")
    assert text(page, "h2") == "11 of 125 leftovers"


@pytest.mark.parametrize("role", ["admin", "auditor", "plan"])
def test_every_link_leads_to_a_page(busy, role):
    coordinator = busy.coordinator
    token = (
        coordinator.person("bo", ["*"], ["proxy", "n*"], role) if role == "plan" else coordinator.token(role)
    )

    pages = Visitor(coordinator.url, token).crawl("/console/", 150)

    assert [path for path, reply in pages.items() if not reply.ok] == []
    assert any("/runs/" in path for path in pages) and any("/conflicts/" in path for path in pages)
