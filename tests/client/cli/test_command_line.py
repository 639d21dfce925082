"""It feels like Terraform, and bad input changes nothing."""

import json
import os
import pty
import subprocess

import pytest

from tests.support import tools
from tests.support.processes import refusing_port
from tests.support.repos import call, consumer

SIZED = 'variable "size" {}\noutput "size" { value = var.size }\n' + call("nexus", size="var.size")


def test_variables_come_from_flags_files_and_the_environment_in_terraforms_order(team):
    nexus = team.repo("nexus", SIZED).write('size = "file"', "one.tfvars")

    def planned(*args, **env):
        return nexus.plan(*args, env=env, code=2).out.rpartition("+ size = ")[2].strip()

    assert planned(TF_VAR_size="env") == '"env"'
    assert planned("-var", "size=flag", "-var-file=one.tfvars") == '"file"'
    assert (
        planned("--var=size=-flag", "-parallelism", "1", TF_CLI_ARGS_plan="-var-file one.tfvars") == '"-flag"'
    )
    assert "No value for required variable" in nexus.plan(code=1)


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


def test_code_that_was_applied_before_is_not_built_a_second_time(team):
    nexus = team.repo("nexus", 'resource "terraform_data" "db" {}')
    nexus.plain("apply", "-auto-approve")

    assert "would create it again" in nexus.apply(code=1)
    nexus.run("state", "push", "-force", "terraform.tfstate")

    nexus.plan()


def test_import_block_with_no_resource_generates_code_and_applies(team):
    nexus = team.repo("nexus", 'import {\n to = terraform_data.db\n id = "abc"\n}\n')

    nexus.plan("-generate-config-out=db.tf", "-out=saved", code=2)

    assert "1 imported" in nexus.run("apply", "saved")
    assert (team.owners(), team.conflicts()) == ({"terraform_data.db": "nexus"}, [])


def test_unknown_command_says_what_to_use(team):
    assert "Did you mean apply?" in team.admin("aply", code=1)
    assert "-replace" in team.admin("taint", "x.y", code=1)


def test_json_output_is_all_json_and_chdir_works(team):
    nexus = team.repo("nexus", call("nexus"))
    streamed = nexus.run("-chdir=../nexus", "apply", "-auto-approve", "-json")
    assert "apply_complete" in [json.loads(line)["type"] for line in streamed.out.splitlines()]
    assert "No changes" in nexus.run("plan", "-refresh-only")
    assert "1 to destroy" in nexus.plan("-destroy", code=2)


def test_no_flag_or_setting_gets_round_the_guard_or_the_backend(team):
    team.repo("proxy", call("proxy")).apply()
    backend = 'terraform {\n backend "s3" {\n bucket = "elsewhere"\n }\n}\n'
    nexus = team.repo("nexus", backend + call("nexus"))
    stray = team.pull()
    (nexus.folder / "terraform.tfstate").write_bytes(stray)

    assert "does not take -state" in nexus.apply("-state=other", code=1)
    assert "belongs to project proxy" in nexus.apply(
        env={"TF_CLI_ARGS_apply": "-target=module.proxy"}, code=3
    )
    assert "default one" in nexus.apply(env={"TF_WORKSPACE": "staging"}, code=1)
    env = {"TF_CLI_ARGS_init": "-backend-config=bucket=x", "TF_HTTP_UPDATE_METHOD": "GET"}
    applied = nexus.apply("-lock=false", env=env)
    assert "no effect" in applied
    assert "does not read this backend" in applied

    assert len(team.entries()) == 2
    assert (nexus.folder / "terraform.tfstate").read_bytes() == stray


def test_init_runs_only_when_something_that_it_installs_changes(team):
    nexus = team.repo("nexus", call("nexus"))
    assert "Initialising" in nexus.apply()
    assert "Initialising" not in nexus.write(call("nexus", size='"large"')).plan(code=2)
    assert "Initialising" in nexus.write('resource "random_pet" "p" {}', "service/more.tf").apply()
    assert "Initialising" not in nexus.plan()


def test_apply_asks_once_on_a_terminal_holding_no_lock_and_never_without_one(team):
    nexus = team.repo("nexus", call("nexus"))
    assert "-auto-approve" in nexus.run("apply", input="yes\n", code=1)

    def answer(word):
        ours, theirs = pty.openpty()
        command = [tools.POLYSTATE, "apply"]
        process = subprocess.Popen(
            command, cwd=nexus.folder, env=nexus.env, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        seen = b""
        while b"goes ahead" not in seen:
            seen += os.read(ours, 4096)
        assert b"1 to add" in seen
        assert team.listing("runs", active=True) == []
        os.write(ours, word + b"\n")
        code = process.wait(120)
        os.close(ours)
        return code

    assert answer(b"y") == 1
    assert team.entries() == {}
    assert answer(b"yes") == 0
    assert len(team.entries()) == 1


def test_state_commands_work_on_the_projects_part(team):
    team.repo("proxy", call("proxy")).apply()
    nexus = team.repo(
        "nexus", call("nexus") + 'resource "terraform_data" "found" {}\noutput "o" { value = "text" }'
    )
    nexus.run("import", "terraform_data.found", "existing-id")
    assert "1 added" in nexus.apply()

    assert nexus.run("state", "list").out.split() == [
        "terraform_data.found",
        "module.nexus.terraform_data.server",
    ]
    assert "existing-id" in nexus.run("state", "show", "terraform_data.found")
    assert "module.proxy" not in nexus.run("show")
    assert nexus.run("output", "-raw", "o").out == "text"
    before = nexus.run("state", "pull").out

    nexus.run("state", "mv", "module.nexus", "module.free")
    assert team.owners()["module.free"] == "nexus"
    nexus.run("state", "rm", "-dry-run", "terraform_data.found")
    assert "terraform_data.found" in team.entries()
    nexus.run("state", "rm", "terraform_data.found")
    assert list(team.entries()) == ["module.free.terraform_data.server", "module.proxy.terraform_data.server"]

    nexus.run("state", "push", "-", input=before, code=1)
    assert "belongs to project proxy" in nexus.run(
        "state", "push", "-force", "-", input=team.pull().decode(), code=3
    )
    nexus.run("state", "push", "-force", "-", input=before)
    nexus.plan()


def test_init_writes_a_manifest_that_uses_what_others_own(team):
    team.platform()
    nexus = team.repo("nexus", consumer("nexus"))
    (nexus.folder / "polystate.toml").unlink()
    assert "polystate init" in nexus.plan(code=1)

    nexus.run("init")

    written = (nexus.folder / "polystate.toml").read_text()
    assert written == f'state = "{team.state}"\nproject = "nexus"\nuses = ["module.base"]\n'
    nexus.plan(code=2)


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


def test_summary_has_changes_leftovers_and_affected_projects_and_no_value(team):
    platform = team.repo("platform", call("base", "./base") + call("old"), shares={"module.base": ["*"]})
    platform.apply()
    team.consumer("proxy").apply()
    platform.write(call("base", "./base", cidr='"planted-value"') + call("keyed", for_each='toset(["`<b>"])'))

    platform.plan("--summary", "summary.md", code=2)

    assert (platform.folder / "summary.md").read_text().split("\n\n")[1:] == [
        "**1 to replace, 1 to create.**",
        "#### Changes",
        "- **replace** `module.base.terraform_data.network`\n"
        '- **create** `` module.keyed["`<b>"].terraform_data.server ``',
        "#### Preserved: owned by this project, but not declared here",
        "- `module.old`",
        "#### Affected projects: they use a share that changes, and should plan again",
        "- `proxy`\n",
    ]


@pytest.mark.parametrize(
    ("words", "offered"), [("ow", "owners"), ("plan -ta", "-target"), ("admin to", "token")]
)
def test_shell_completion_offers_commands_and_flags(team, words, offered):
    env = {
        "_POLYSTATE_COMPLETE": "bash_complete",
        "COMP_WORDS": f"polystate {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert team.repo("any", "").run(env=env).out == f"plain,{offered}\n"
