"""`polystate state`, and the other commands that read or edit a project's part."""

import json

import pytest

from tests.support.repos import call

FOUND = 'resource "terraform_data" "found" {}\n'
SERVER, THEIRS = "module.nexus.terraform_data.server", "module.proxy.terraform_data.this"


@pytest.fixture
def nexus(team):
    """Not yet applied, in a state that holds another project's module."""
    team.coordinator.project(team.state, "proxy").apply({"module.proxy": "theirs"})
    return team.repo("nexus", call("nexus") + FOUND + 'output "o" { value = "text" }')


def test_imported_object_is_adopted_and_shown(nexus):
    nexus.run("import", "terraform_data.found", "existing-id")

    assert "1 added" in nexus.apply()
    assert "existing-id" in nexus.run("state", "show", "terraform_data.found")


def test_list_show_and_output_read_only_the_projects_part(nexus):
    nexus.apply()

    assert nexus.run("state", "list").out.split() == ["terraform_data.found", SERVER]
    assert "module.proxy" not in nexus.run("show")
    assert nexus.run("output", "-raw", "o").out == "text"


def test_rm_forgets_an_object_and_its_dry_run_does_not(team, nexus):
    nexus.apply()

    nexus.run("state", "rm", "-dry-run", "terraform_data.found")
    assert "terraform_data.found" in team.entries()
    nexus.run("state", "rm", "terraform_data.found")
    assert list(team.entries()) == [SERVER, THEIRS]


def test_mv_claims_the_new_address_and_only_a_forced_push_of_an_older_copy_undoes_edits(team, nexus):
    nexus.apply()
    before = nexus.run("state", "pull").out

    nexus.run("state", "mv", "module.nexus", "module.free")
    assert team.owners()["module.free"] == "nexus"
    nexus.run("state", "rm", "terraform_data.found")
    assert list(team.entries()) == ["module.free.terraform_data.server", THEIRS]

    nexus.run("state", "push", "-", input=before, code=1)
    nexus.run("state", "push", "-force", "-", input=before)
    nexus.plan()


def test_push_of_another_projects_module_is_refused(team, nexus):
    whole = team.pull().decode()
    assert "belongs to project proxy" in nexus.run("state", "push", "-force", "-", input=whole, code=3)


def test_replace_provider_rebinds_only_the_projects_objects(team):
    nexus, proxy = (team.repo(name, f'resource "null_resource" "{name}" {{}}') for name in ("nexus", "proxy"))
    nexus.apply()
    proxy.apply()
    before = team.entries()
    old, new = "registry.terraform.io/hashicorp/null", "example.com/acme/null"

    nexus.run("state", "replace-provider", "-auto-approve", old, new)

    after = team.entries()
    assert json.loads(after["null_resource.nexus"]) == json.loads(before["null_resource.nexus"]) | {
        "provider": f'provider["{new}"]'
    }
    assert after["null_resource.proxy"] == before["null_resource.proxy"]

    # The way back starts from a provider that cannot be installed.
    nexus.run("state", "replace-provider", "-auto-approve", new, old)
    nexus.plan()


def test_replace_provider_never_prompts(team, nexus):
    assert "Add -auto-approve" in nexus.run("state", "replace-provider", "a/null", "b/null", code=1)
    assert team.listing("runs", project="nexus") == []
