"""The console's forms: they keep what was typed, act only on what they showed, and say what happened."""

import pytest

from tests.support.pages import ask, follow, press, text
from tests.support.simulated import tfstate

NOTE = "Agreed in review"


@pytest.fixture
def card(disputed, sign_in):
    page = sign_in(disputed.coordinator)
    page.goto("conflicts")
    page.get_by_label("Note on conflict 1").fill(NOTE)
    return page


@pytest.fixture
def loose(make_prod):
    """An imported state in which nobody owns anything."""
    contents = {"module.one": 1, 'module.two["eu"]': 1, 'module.two["us"]': 2, "module.husk": 0}
    prod = make_prod(tfstate(contents), POLYSTATE_GRACE_SECONDS=0)
    for name in ("a", "b"):
        prod.project(name)
    return prod


def choose(page, project):
    page.get_by_label("New owner").select_option(project)
    press(page, "Review")


def test_note_goes_with_the_assignment(disputed, card):
    press(card, "Assign…")
    assert "nexus now owns module.proxy, taken over from proxy" in text(card, "section.notice")
    assert disputed.owners() == {"module.proxy": "proxy"}
    press(card, "Assign")

    assert "taken over from proxy" in text(card, "[role=status]")
    assert NOTE in disputed.events(kind="claim.transferred")[0]["detail"]
    assert disputed.get("conflicts", status="resolved")[0]["note"] == "nexus now owns it."


def test_note_is_shown_again_when_another_admin_was_first(disputed, card):
    disputed.post("conflicts/1/resolve", note="A typo")
    press(card, "Resolve")

    for words in (
        "resolved already",
        f"Your note was not recorded. Here it is to copy: {NOTE}",
        "by admin: A typo",
    ):
        assert words in text(card)


def test_note_is_shown_again_when_the_sign_in_has_ended(disputed, card):
    other = card.context.new_page()
    other.goto("runs")
    press(other, "Sign out")

    press(card, "Assign…")
    assert "You were signed out" in text(card) and NOTE in text(card)
    card.get_by_label("Token").fill(disputed.coordinator.admin_token)
    press(card, "Sign in")
    assert "nexus now owns module.proxy" in text(card, "section.notice")
    assert disputed.owners() == {"module.proxy": "proxy"}


def test_conflict_that_has_changed_is_shown_again_with_its_note(disputed, card):
    disputed.post("assign", address="module.proxy", project="dns")
    press(card, "Resolve")
    assert "have changed" in text(card, "[role=alert]") and "belongs to dns" in text(card)
    assert disputed.conflicts() == [("overlap", "module.proxy")]

    press(card, "Resolve")
    assert disputed.get("conflicts", status="resolved")[0]["note"] == NOTE


def test_outside_write_is_not_accepted_unseen(prod, sign_in):
    def write_outside(old, new):
        prod.file.write_bytes(prod.file.read_bytes().replace(old, new))
        prod.contents()

    prod.project("a").apply({"module.a": "first"})
    write_outside(b"first", b"second")
    page = sign_in(prod.coordinator)
    page.goto("conflicts")
    write_outside(b"second", b"third")

    press(page, "Accept the change")
    assert "have changed" in text(page, "[role=alert]")
    assert prod.conflicts() == [("outside-write", "module.a")]


@pytest.mark.parametrize("reviewed", [False, True])
def test_form_asks_again_when_someone_has_got_the_address(loose, sign_in, reviewed):
    page = sign_in(loose.coordinator)
    page.goto("assign?address=module.one" + "&project=a" * reviewed)
    assert "Nobody owns it now" in text(page)
    page.get_by_label("New owner").select_option("a")
    page.get_by_label("Note for the audit trail").fill(NOTE)
    loose.post("assign", address="module.one", project="b")

    press(page, "Assign" if reviewed else "Review")
    assert "Its owner has changed" in text(page, "[role=alert]") and "b owns module.one now" in text(page)
    assert loose.owners() == {"module.one": "b"}

    press(page, "Assign")
    assert loose.owners() == {"module.one": "a"}
    assert NOTE in loose.events(kind="claim.transferred")[0]["detail"]


def test_form_gives_nothing_to_a_project_that_was_retired_or_not_reviewed(loose, sign_in):
    page = sign_in(loose.coordinator)
    page.goto("assign?address=module.one&project=a")
    page.get_by_label("New owner").select_option("b")
    press(page, "Assign")
    assert "b now owns module.one" in text(page, "section.notice")

    loose.post("projects/b/retire")
    press(page, "Assign")
    assert "Project b is retired" in text(page, "[role=alert]")
    assert loose.owners() == {}


def test_adoption_prunes_nothing_and_leads_from_address_to_address_to_its_end(loose, sign_in, make_team):
    page = sign_in(loose.coordinator)
    assert "neither pruned nor a conflict" in text(page)
    assert loose.sweep().pruned == []

    follow(page, "See what has no owner yet")
    follow(page, "Assign module.one")
    choose(page, "a")
    press(page, "Assign")
    follow(page, "Next: module.two")
    choose(page, "b")
    press(page, "Assign")
    assert loose.owners() == {"module.one": "a", "module.two": "b"}

    make_team(loose.coordinator, state="prod").admin(*text(page, "pre").split()[1:])
    assert loose.sweep().pruned == ["module.husk.terraform_data.this"]


def test_one_key_is_split_off_and_each_slip_has_a_way_back(loose, sign_in):
    loose.post("assign", address="module.two", project="a")
    page = sign_in(loose.coordinator)
    page.goto("projects/a")
    follow(page, "Assign module.two")
    page.get_by_text("Assign only one of its 2 parts").click()
    press(page, 'module.two["us"] 2 objects')
    choose(page, "b")
    press(page, "Assign")
    assert loose.owners() == {'module.two["eu"]': "a", 'module.two["us"]': "b"}

    follow(page, "Give module.two back to a")
    press(page, "Assign")
    assert loose.owners() == {"module.two": "a"}

    page.goto("assign?address=module.one&project=b")
    press(page, "Assign")
    follow(page, "Release module.one again")
    page.get_by_label("Note for the audit trail").fill(NOTE)
    press(page, "Release")
    assert "Its objects stay in the state" in text(page, "[role=status]")
    assert loose.owners() == {"module.two": "a"} and "module.one" in loose.contents()
    assert NOTE in loose.events(kind="claim.released")[0]["detail"]


def test_way_back_leads_each_part_to_where_it_was(loose, sign_in):
    loose.post("assign", address='module.two["eu"]', project="a")
    loose.post("forget", address="module.one")
    page = sign_in(loose.coordinator)
    page.goto("assign?address=module.two&project=b")
    press(page, "Assign")
    assert 'Give module.two["eu"] back to a' in text(page) and 'Release module.two["us"] again' in text(page)

    page.goto("assign?address=module.one&project=b")
    press(page, "Assign")
    assert "polystate admin forget module.one --state prod" in text(page)

    page.goto("assign?address=module.one&project=b")
    page.get_by_label("Note for the audit trail").fill(NOTE)
    press(page, "Assign")
    assert f"Here it is to copy: {NOTE}" in text(page)


def test_form_outlasts_a_link_and_back_a_typo_and_a_reload(disputed, card):
    press(card, "Assign…")
    follow(card, "proxy")
    card.go_back()
    card.get_by_label("Address").fill("modul proxy")
    press(card, "Assign")
    assert "is not an address" in text(card, "[role=alert]")
    card.get_by_label("Address").fill("module.proxy")
    press(card, "Review")
    press(card, "Assign")

    card.reload()
    assert "nexus owns module.proxy now" in text(card, "[role=status]") and "sent before" in text(card)
    assert [NOTE in each["detail"] for each in disputed.events(kind="claim.transferred")] == [True]


def test_form_is_not_taken_for_done_when_a_part_was_assigned_in_another_tab(loose, sign_in):
    page = sign_in(loose.coordinator)
    page.goto("assign?address=module.two&project=b")
    loose.post("assign", address='module.two["eu"]', project="b")
    press(page, "Assign")
    assert "Its owner has changed" in text(page, "[role=alert]")


def test_sign_in_form_whose_cookie_another_tab_replaced_is_shown_again(prod, sign_in):
    page = sign_in(prod.coordinator)
    page.context.clear_cookies()
    page.goto("runs")
    page.context.clear_cookies()
    for heading in ("Sign in", "Runs"):
        page.get_by_label("Token").fill(prod.coordinator.admin_token)
        press(page, "Sign in")
        assert text(page, "h1") == heading


def test_running_writer_leaves_the_form_as_it_was_filled_in(disputed, card):
    press(card, "Assign…")
    run = disputed.project("proxy").open(["module.proxy"])
    press(card, "Assign")
    assert "proxy is applying" in text(card, "[role=alert]")
    assert text(card, "[role=alert] a") == run.id

    run.finish()
    press(card, "Assign")
    assert NOTE in disputed.events(kind="claim.transferred")[0]["detail"]


def test_sign_in_survives_a_double_click_and_other_tabs(disputed, card):
    coordinator, (first, second) = disputed.coordinator, (card.context.new_page() for _ in range(2))
    for tab in (first, second):
        tab.goto("runs")
    for tab in (first, second):
        press(tab, "Sign out")
        tab.get_by_label("Token").fill(coordinator.admin_token)
    form = {"form_token": first.locator("[name=form_token]").input_value(), "token": coordinator.admin_token}
    # The first click's answer has set its cookie by the time of the second.
    assert first.request.post(f"{coordinator.url}/console/sign-in", form=form).ok
    for tab in (first, second):
        press(tab, "Sign in")
        assert text(tab, "h1") == "Ownership"

    press(card, "Resolve")
    assert disputed.get("conflicts", status="resolved")[0]["note"] == NOTE


def test_tab_in_a_note_is_a_space_and_a_bad_value_is_told_in_words(disputed, card, make_team):
    card.get_by_label("Note on conflict 1").fill("pasted\tfrom a sheet")
    press(card, "Resolve")
    ask(disputed.project("dns"), "module.proxy")
    make_team(disputed.coordinator, state="prod").admin(
        "admin", "resolve", "2", "--note", "pasted\tfrom a\nsheet"
    )
    assert {row["note"] for row in disputed.get("conflicts", status="resolved")} == {"pasted from a sheet"}

    for query, words in {
        "runs?before=x": "`before` must be a whole number",
        "runs?before=0": "`before` must be 1 or more",
        "runs?project=a/b": "`project` must be a name",
        "runs/zz": "`id` must be an id",
        "conflicts?status=opn": "`status` cannot be 'opn'",
        "audit?actor=a%09b": "`actor` cannot hold a tab",
        f"audit?actor={'a' * 2001}": "`actor` is longer than 2000 characters",
        "assign?address=modul": "is not an address",
    }.items():
        assert card.goto(query).status == 400
        assert words in text(card, "[role=alert]") and "$" not in text(card, "[role=alert]")
