"""A saved plan is stale only if what it was made from has changed."""

from tests.support.repos import call, consumer


def test_saved_plan_survives_another_projects_apply_and_applies_from_a_fresh_clone(any_team):
    any_team.platform()
    proxy, nexus = any_team.consumer("proxy"), any_team.consumer("nexus")
    nexus.plan("-out=saved", code=2)
    proxy.apply()

    assert "1 added" in nexus.clone().run("apply", "saved")


def test_saved_plan_is_stale_once_its_part_or_a_share_that_it_read_has_changed(refused_team):
    team = refused_team
    platform, nexus = team.platform(), team.consumer("nexus")
    nexus.plan("-out=saved", code=2)
    nexus.run("apply", "saved")
    assert "nexus's part of the state was changed" in nexus.run("apply", "saved", code=5)

    nexus.write(consumer("nexus", size='"large"')).plan("-out=saved", code=2)
    platform.write(call("base", "./base", cidr='"10.1.0.0/16"')).apply()
    before = team.pull()
    assert "module.base were changed by platform" in nexus.run("apply", "saved", code=5)
    assert team.pull() == before


def test_module_that_a_branch_applied_is_preserved_and_reported_by_an_older_checkout(team):
    main = team.repo("nexus", call("nexus"))
    main.apply()
    main.clone().write(call("nexus") + call("cache")).apply()
    cache = team.entries("module.cache")

    main.write(call("nexus", size='"large"'))
    assert "module.cache is preserved" in main.apply()
    main.write(call("nexus", size='"huge"')).plan("-out=saved", code=2)
    # The plan keeps the scope that it was made with, even in a checkout that declares more.
    assert "module.cache is preserved" in main.clone().write(call("nexus") + call("cache")).run(
        "apply", "saved"
    )

    assert team.entries("module.cache") == cache
    [leftover] = team.listing("leftovers")
    assert (leftover["address"], leftover["kind"], leftover["verdict"]) == (
        "module.cache",
        "undeclared",
        "preserve",
    )
    main.run("destroy", "-auto-approve", "-target=module.cache")
    assert team.owners() == {"module.nexus": "nexus"}
    assert list(team.entries()) == ["module.nexus.terraform_data.server"]


def test_plan_token_plans_for_an_apply_token_and_cannot_apply(team):
    nexus = team.repo("nexus", call("nexus"))
    planner = {"POLYSTATE_TOKEN": team.coordinator.token("plan", team.state, "nexus")}

    nexus.plan("-out=saved", env=planner, code=2)
    assert team.owners() == {}
    assert "apply role" in nexus.run("apply", "saved", env=planner, code=3)
    nexus.run("apply", "saved")
    assert team.owners() == {"module.nexus": "nexus"}


def test_plan_that_the_guard_never_saw_or_whose_claims_have_gone_is_refused(team):
    nexus = team.repo("nexus", call("wanted"))
    nexus.plain("init")
    nexus.plain("plan", "-out=unchecked")
    assert "not a plan that polystate checked" in nexus.run("apply", "unchecked", code=3)

    nexus.plan("-out=saved", code=2)
    team.repo("proxy", call("wanted")).run("register")
    assert "belongs to project proxy" in nexus.run("apply", "saved", code=3)
    assert team.entries() == {}
