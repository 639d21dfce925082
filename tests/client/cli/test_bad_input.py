"""Bad input gets its cause and a remedy, and changes nothing."""

import pytest

from tests.support import tools
from tests.support.processes import refusing_port
from tests.support.repos import call


def test_variables_that_cannot_be_read_stop_the_run_and_apply_no_default(team):
    nexus = team.repo(
        "nexus", 'variable "n" { default = 0 }\nresource "terraform_data" "a" { count = var.n }'
    )
    nexus.apply("-var=n=1")

    nexus.apply("-var-file=missing.tfvars", code=1)
    nexus.apply("-var", "n", "-json", code=1)
    nexus.write("n =", "terraform.tfvars").plan("-out=saved", env={"TF_CLI_ARGS": ""}, code=1)

    assert len(team.entries()) == 1
    assert not (nexus.folder / "saved").exists()


def test_unknown_command_says_what_to_use(team):
    assert "Did you mean apply?" in team.admin("aply", code=1)
    assert "admin unlock" in team.admin("force-unlock", "id", code=1)


@pytest.fixture
def nexus(team):
    yield team.repo("nexus", call("nexus"))
    assert (team.entries(), team.owners()) == ({}, {})


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("POLYSTATE_TOKEN", "pst_wrong", "unknown, expired or revoked"),
        ("POLYSTATE_TOKEN", "", "Set POLYSTATE_TOKEN"),
        ("POLYSTATE_URL", "example", "not a coordinator's address"),
        ("POLYSTATE_TERRAFORM", "absent", "Install Terraform"),
    ],
)
def test_bad_setting_is_explained(nexus, name, value, words):
    assert words in nexus.apply(env={name: value}, code=1)


def test_token_of_another_project_is_refused(team, nexus):
    other = team.coordinator.token("apply", team.state, "other")
    assert "for project other" in nexus.apply(env={"POLYSTATE_TOKEN": other}, code=3)


def test_unknown_state_is_named(team, nexus):
    env = {"POLYSTATE_TOKEN": team.coordinator.admin_token, "POLYSTATE_STATE": "nowhere"}
    assert "no state named" in nexus.apply(env=env, code=1)


def test_coordinator_that_does_not_answer_is_named(nexus):
    with refusing_port() as port:
        env = {"POLYSTATE_URL": f"http://127.0.0.1:{port}"}
        assert "Cannot reach the coordinator" in nexus.apply(env=env, code=1)


def test_terraform_that_is_too_old_is_named(nexus):
    env = {"POLYSTATE_TERRAFORM": tools.tool("terraform-0.11")}
    assert "needs Terraform 0.12.31" in nexus.apply(env=env, code=1)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("apply -auto-approve -target=module.a[eu]", "is not an address"),
        ("plan -detailed-exitcode -traget=x", "Did you mean -target"),
        ("plan -detailed-exitcode -lock-timeout=soon", "not a duration"),
        ("apply no-such-plan", "cannot be read"),
        ("aply", "No such command"),
    ],
)
def test_bad_argument_is_explained(nexus, command, words):
    assert words in nexus.run(*command.split(), code=1)


def test_users_file_with_the_name_of_a_generated_one_is_left_alone(nexus):
    nexus.write("# mine", "zzz_polystate_override.tf")

    assert "zzz_polystate_override.tf is not polystate's" in nexus.plan(code=1)
    assert (nexus.folder / "zzz_polystate_override.tf").read_text() == "# mine"


def test_broken_code_is_named_with_its_line(nexus):
    assert "broken.tf:1" in nexus.write('module "x" {', "broken.tf").apply(code=1)


def test_init_writes_no_manifest_that_the_environment_overrides(team):
    nexus = team.repo("nexus", 'resource "terraform_data" "a" {}')
    (written := nexus.folder / "polystate.toml").unlink()

    refused = nexus.run("init", "--state", team.state, env={"POLYSTATE_STATE": "other"}, code=1)
    assert "unset POLYSTATE_STATE" in refused and not written.exists()
    nexus.run("init", "--state", team.state)
    assert team.state in written.read_text()
