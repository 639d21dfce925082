"""`polystate init` writes the first manifest."""

from tests.support.repos import consumer


def thing(name, value=1):
    return f'resource "terraform_data" "{name}" {{ input = {value} }}\n'


def test_manifest_from_init_lets_later_blocks_be_applied(team):
    team.repo("other", thing("theirs")).run("register")
    app = team.repo("app", thing("theirs") + thing("a"))
    (app.folder / "polystate.toml").unlink()
    app.run("init")
    assert (app.folder / "polystate.toml").read_text().endswith('"app"\nskips = ["terraform_data.theirs"]\n')

    applied = app.write(thing("theirs") + thing("a") + thing("new")).apply()

    assert "skipped" not in applied
    assert list(team.entries()) == ["terraform_data.a", "terraform_data.new"]
    assert "whole block" in app.describe(skips=['module.a["b"]']).plan(code=1)


def test_init_writes_a_manifest_that_uses_what_others_own(team):
    team.platform()
    nexus = team.repo("nexus", consumer("nexus"))
    (nexus.folder / "polystate.toml").unlink()
    assert "polystate init" in nexus.plan(code=1)

    nexus.run("init")

    written = (nexus.folder / "polystate.toml").read_text()
    assert written == f'state = "{team.state}"\nproject = "nexus"\nuses = ["module.base"]\n'
    nexus.plan(code=2)
