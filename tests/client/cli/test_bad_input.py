"""Bad input gets its cause and a remedy, and changes nothing."""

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
    assert "-replace" in team.admin("taint", "x.y", code=1)


def test_bad_input_gets_its_cause_and_remedy_and_changes_nothing(team):
    nexus = team.repo("nexus", call("nexus"))
    other = team.coordinator.token("apply", team.state, "other")
    with refusing_port() as port:
        cases = [
            ({"POLYSTATE_TOKEN": "pst_wrong"}, 1, "unknown, expired or revoked"),
            ({"POLYSTATE_TOKEN": ""}, 1, "Set POLYSTATE_TOKEN"),
            ({"POLYSTATE_TOKEN": other}, 3, "for project other"),
            (
                {"POLYSTATE_TOKEN": team.coordinator.admin_token, "POLYSTATE_STATE": "nowhere"},
                1,
                "no state named",
            ),
            ({"POLYSTATE_URL": f"http://127.0.0.1:{port}"}, 1, "Cannot reach the coordinator"),
            ({"POLYSTATE_URL": "example"}, 1, "not a coordinator's address"),
            ({"POLYSTATE_TERRAFORM": "absent"}, 1, "Install Terraform"),
            ({"POLYSTATE_TERRAFORM": tools.tool("terraform-0.12")}, 1, "needs Terraform 1.5"),
        ]
        for env, code, words in cases:
            assert words in nexus.apply(env=env, code=code)
    assert "is not an address" in nexus.apply("-target=module.a[eu]", code=1)
    assert "Did you mean -target" in nexus.plan("-traget=x", code=1)
    assert "not a duration" in nexus.plan("-lock-timeout=soon", code=1)
    assert "cannot be read" in nexus.run("apply", "no-such-plan", code=1)
    assert "No such command" in nexus.run("aply", code=1)
    assert "zzz_polystate_override.tf is not polystate's" in nexus.write(
        "# mine", "zzz_polystate_override.tf"
    ).plan(code=1)
    assert (nexus.folder / "zzz_polystate_override.tf").read_text() == "# mine"
    assert "broken.tf:1" in nexus.write('module "x" {', "broken.tf").apply(code=1)
    assert (team.entries(), team.owners()) == ({}, {})
