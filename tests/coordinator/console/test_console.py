"""The console, in Chromium."""

import json
import re

import pytest
import requests
from playwright.sync_api import expect

from tests.support.pages import MARKUP, follow, press
from tests.support.simulated import tfstate


def test_empty_console_says_what_to_do(coordinator, sign_in):
    page = sign_in(coordinator)
    expect(page.locator("main")).to_contain_text("polystate admin state create")

    coordinator.new_state("prod")
    page.reload()
    for tab in ("Ownership", "Uses", "Conflicts", "Leftovers", "Drift", "Runs", "Audit trail", "Jobs"):
        page.get_by_role("navigation", name="Pages").get_by_role("link", name=tab).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(re.compile(tab, re.IGNORECASE))


def test_admin_assigns_a_disputed_module_and_users_text_stays_text(disputed, sign_in):
    page = sign_in(disputed.coordinator)
    page.get_by_role("link", name="Open conflicts").click()
    expect(page.locator("main")).to_contain_text(MARKUP)
    assert page.locator("main img, a[href^=javascript]").count() == 0

    press(page, "Assign…")
    press(page, "Assign")

    expect(page.get_by_role("heading", level=1)).to_contain_text("nexus")
    assert (disputed.owners(), disputed.conflicts()) == ({"module.proxy": "nexus"}, [])


def test_conflict_is_resolved_by_keyboard_alone(disputed, sign_in):
    page = sign_in(disputed.coordinator)

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("a[href$='/conflicts']")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to("[name=note]")
    page.keyboard.type("Agreed in review")
    with page.expect_navigation():
        page.keyboard.press("Enter")

    assert disputed.get("conflicts", status="resolved")[0]["note"] == "Agreed in review"


@pytest.mark.thorough
def test_map_of_100_projects_is_in_proportion_and_searchable(make_prod, sign_in):
    prod = make_prod(tfstate({f"module.m{number}": 200 if number == 7 else 2 for number in range(100)}))
    for number in range(100):
        prod.post("assign", address=f"module.m{number}", project=f"team-{number}")
    prod.project("team-42").apply({"module.m42": {0: "changed", 1: "changed"}})
    page = sign_in(prod.coordinator)

    assert page.locator(".tile").count() == 100
    whole, tile = (
        each.bounding_box() for each in (page.locator("svg.map"), page.locator("foreignObject").first)
    )
    assert tile["width"] * tile["height"] / (whole["width"] * whole["height"]) == pytest.approx(
        200 / 398, abs=0.02
    )
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("searchbox").fill("module.m42.terraform_data.this[0]")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, "team-42")
    expect(page.locator("main")).to_contain_text("module.m42.terraform_data.this[0]")


def test_auditor_changes_nothing_and_revoking_ends_the_sign_in(disputed, sign_in):
    coordinator = disputed.coordinator
    issued = coordinator.admin("POST", "/v1/tokens", {"role": "auditor"})
    page = sign_in(coordinator, issued["token"])
    page.get_by_role("link", name="Open conflicts").click()
    assert page.locator("main form[method=post]").count() == 0
    form = {
        "form_token": page.locator("[name=form_token]").first.input_value(),
        "address": "module.proxy",
        "project": "nexus",
    }

    for action in ("conflicts/1", "assign"):
        assert page.request.post(f"{coordinator.url}/console/states/prod/{action}", form=form).status == 403
    assert disputed.conflicts() == [("overlap", "module.proxy")]

    coordinator.admin("DELETE", f"/v1/tokens/{issued['id']}")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_forged_form_and_a_wrong_token_are_refused(disputed, sign_in):
    coordinator = disputed.coordinator
    page = sign_in(coordinator, "pst_wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown, expired or revoked")

    page = sign_in(coordinator)
    forged = page.request.post(
        f"{coordinator.url}/console/states/prod/conflicts/1", form={"form_token": "guess"}
    )
    assert forged.status == 403
    assert disputed.conflicts() == [("overlap", "module.proxy")]


def test_every_page_needs_a_sign_in(disputed):
    coordinator = disputed.coordinator
    rules = [rule for rule in coordinator.app.url_map.iter_rules() if rule.rule.startswith("/console")]
    private = [rule for rule in rules if not rule.endpoint.startswith(("console.session", "console.static"))]
    assert len(private) > 10
    # The sign-in page's cookie and form token get a form past the check for forgeries.
    visitor = requests.Session()
    page = visitor.get(f"{coordinator.url}/console/sign-in").text
    form = {"form_token": re.search(r'name="form_token" value="([^"]+)"', page)[1]}
    for rule in private:
        url = coordinator.url + re.sub(r"<[^>]+>", "1", rule.rule.replace("<state>", "prod"))
        replies = [requests.get(url, allow_redirects=False)] if "GET" in rule.methods else []
        if "POST" in rule.methods:
            assert requests.post(url, allow_redirects=False).status_code == 403, rule
            assert "You were signed out" in visitor.post(url, form, allow_redirects=False).text, rule
        for reply in replies:
            assert reply.status_code == 303, rule
            assert reply.headers["Location"].startswith("/console/sign-in"), rule


def test_behind_a_tls_proxy_the_cookie_is_secure_and_the_policy_strict(make_coordinator):
    coordinator = make_coordinator(POLYSTATE_PROXIES=1)
    url = coordinator.url
    proxied = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "state.example.com"}

    page = requests.get(f"{url}/console/sign-in", headers=proxied)
    form = {
        "form_token": re.search(r'name="form_token" value="(\w+)"', page.text)[1],
        "token": coordinator.admin_token,
    }
    cookie = {"Cookie": page.headers["Set-Cookie"].partition(";")[0]}
    headers = requests.post(page.url, form, headers=proxied | cookie, allow_redirects=False).headers

    assert re.fullmatch(
        r"__Host-polystate=\S+; Secure; HttpOnly; Path=/; SameSite=Lax", headers["Set-Cookie"]
    )
    assert re.fullmatch(
        r"__Host-polystate-forms=\S+; Secure; HttpOnly; Path=/; SameSite=Lax", page.headers["Set-Cookie"]
    )
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "Strict-Transport-Security" in headers
    moved = requests.get(f"{url}/console", headers=proxied, allow_redirects=False)
    assert moved.headers["Location"] == "https://state.example.com/console/"


def test_assigning_a_part_of_a_used_share_asks_for_consent(prod, sign_in):
    shared = {"exports": {"module.base": {}}, "shares": {"module.base": ["*"]}}
    prod.project("platform").apply({"module.base": 1}, **shared)
    prod.project("proxy").apply({"module.proxy": 1}, uses=["module.base"])
    part, page = "module.base.terraform_data.this", sign_in(prod.coordinator)
    page.goto(f"{prod.coordinator.url}/console/states/prod/assign?address={part}&project=proxy")

    expect(page.get_by_label("If you go ahead")).to_contain_text(
        "takes away module.base, which is used by proxy"
    )
    press(page, "Assign")
    expect(page.get_by_role("alert")).to_contain_text("would take away module.base, which is used by proxy")
    assert part not in prod.owners()
    page.get_by_label("--allow-dependents").check()
    press(page, "Assign")

    assert prod.owners()[part] == "proxy"


def test_pages_show_who_reads_what_what_previews_found_and_drift(prod, sign_in):
    platform, shared = prod.project("platform"), {"shares": {"module.base": ["*"]}}
    platform.apply({"module.base": 1}, exports={"module.base": {"id": "1"}}, **shared)
    for name, reads in (("proxy", {"module.base": ["id"]}), ("nexus", None)):
        prod.project(name).apply({f"module.{name}": 1}, uses=["module.base"], reads=reads)
    planned = platform.open(["module.base"], mode="plan", **shared)
    planned.propose({"module.base": {"id": "2"}})
    planned.finish()
    request, drifted = {"with_plan": planned.id}, f"module.proxy.t.n[{json.dumps(MARKUP)}]"
    preview = prod.project("proxy").open(
        ["module.base", "module.proxy"], mode="plan", uses=["module.base"], request=request
    )
    preview.record(counts={"replace": 2}, refreshed=["module.proxy"], drifted=[drifted])
    preview.finish()
    page = sign_in(prod.coordinator)
    main, pages = page.locator("main"), f"{prod.coordinator.url}/console/states/prod"

    page.goto(f"{pages}/projects/platform")
    for words in ("proxy reads id", "nexus reads all outputs", "proxy: 2 to replace", "nexus: not previewed"):
        expect(main).to_contain_text(words)
    page.goto(f"{pages}/drift")
    expect(main).to_contain_text("1 project with drift, 2 not checked lately")
    expect(page.get_by_role("row", name="proxy")).to_contain_text(drifted)
