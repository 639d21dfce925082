"""The same command lines through plain Terraform on a private state, and through a launcher.

What differs on purpose is in the manual, under "Where it differs", and is taken out here by name.
"""

import difflib
import json
import re
import shlex
import shutil

import pytest

from tests.support import tools
from tests.support.repos import call, run

CODE = """
variable "size" { default = "small" }
variable "names" {
  type    = list(string)
  default = ["a", "b"]
}
resource "terraform_data" "disk" {
  for_each = toset(var.names)
  input    = "${each.key} in ${terraform.workspace}"
}
output "described" { value = module.web.description }
output "secret" {
  value     = "s-${var.size}"
  sensitive = true
}
""" + call("web", size="var.size")
TEST = 'run "plans" {\n  command = plan\n}\n'

# After each line, exit codes and states are compared. One with = must also print the same, and one with ! fails.
EVERYDAY = r"""
= version -json
init -input=false
= validate -json
= fmt -check
= plan -json -detailed-exitcode
= apply -json -auto-approve
plan -detailed-exitcode
= output -json
= output -raw secret
! output missing
= state list
= state show 'terraform_data.disk["a"]'
= show -json
= console
= graph -type=plan
taint 'terraform_data.disk["a"]'
plan -out=saved -var size=large
= show -json saved
! apply -var size=other saved
= apply -json -var size=large saved
! apply saved
apply -auto-approve -target=module.web -var size=tiny
refresh -var size=tiny
! plan -var undeclared=1
! plan -nonsense
= destroy -auto-approve -json
"""
RARER = r"""
-version
init -backend=false
init -upgrade -lock-timeout=1m
= get
= providers
= providers schema -json
= workspace list
= workspace show
apply -auto-approve -parallelism=1 -lock=false -compact-warnings -var 'names=["a","b","c"]'
= output
= output described
= state list module.web
= state mv -dry-run module.web module.other
= state mv 'terraform_data.disk["c"]' 'terraform_data.disk["d"]'
= state rm 'terraform_data.disk["d"]'
! state rm terraform_data.nothing
= taint 'terraform_data.disk["b"]'
= untaint 'terraform_data.disk["b"]'
! untaint 'terraform_data.disk["b"]'
! taint terraform_data.nothing
taint -allow-missing terraform_data.nothing
= show
plan -detailed-exitcode -refresh-only
plan -detailed-exitcode -destroy -refresh=false
apply -auto-approve -replace=module.web.terraform_data.server
import -var 'names=["a","b","e"]' 'terraform_data.disk["e"]' given-id
apply -auto-approve
! apply no-such-plan
test
destroy -auto-approve -target='terraform_data.disk["a"]'
apply -destroy -auto-approve
= state list
"""
OPENTOFU = r"""
init
apply -auto-approve -concise -consolidate-warnings=false -deprecation=module:none -exclude=module.web
apply -auto-approve -target-file=addresses
apply -auto-approve -exclude-file=addresses -var size=large -var 'names=["c"]'
apply -auto-approve
= output -show-sensitive
= show -state -json
! plan -target=module.web -exclude=terraform_data.disk
destroy -auto-approve -exclude=terraform_data.disk
"""
WORKSPACES = r"""
init
workspace new blue
= workspace show
= workspace list
! workspace select green
= apply -auto-approve -json
console
= output -json
plan -detailed-exitcode
destroy -auto-approve
"""
ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TIMES = re.compile(r'"(@timestamp|timestamp|elapsed_seconds)": ?("[^"]*"|\d+)|after \d+s')


def comparable(text):
    """Objects are made side by side, so lines come in any order."""
    return sorted(TIMES.sub("", ID.sub("ID", text)).splitlines())


def contents(text):
    file = json.loads(ID.sub("ID", text) or "{}")
    entries = [each for each in file.get("resources", []) if each["instances"]]  # a husk is never kept
    return sorted(entries, key=lambda each: (each.get("module", ""), each["name"])), file.get("outputs", {})


thorough = pytest.mark.thorough


@pytest.mark.slow
@pytest.mark.parametrize(
    ("binary", "script"),
    [
        pytest.param("terraform", EVERYDAY, id="terraform-everyday"),
        pytest.param("tofu", EVERYDAY, id="tofu-everyday"),
        pytest.param("tofu", OPENTOFU, id="tofu-own-flags"),
        *(
            pytest.param(binary, script, id=f"{binary}-{name}", marks=thorough)
            for binary in ("terraform", "tofu")
            for name, script in {"rarer": RARER, "workspaces": WORKSPACES}.items()
        ),
    ],
)
def test_launcher_does_what_the_real_binary_does(team, binary, script):
    repo = (
        team.repo("app", CODE)
        .write(TEST, "tests/plan.tftest.hcl")
        .write("# One.\n module.web\n", "addresses")
    )
    state_file = "terraform.tfstate"
    if script is WORKSPACES:
        repo.in_environments(blue={"workspace": "blue"})
        team.state, state_file = repo.states["blue"], "terraform.tfstate.d/blue/terraform.tfstate"
    private = shutil.copytree(repo.folder, team.folder / "private", ignore=shutil.ignore_patterns("*.toml"))
    env, differences, is_narrowed = repo.behind_launchers(), [], False

    for line in script.strip().splitlines():
        args, typed = shlex.split(line.lstrip("=! ")), 'upper(terraform_data.disk["a"].output)'
        theirs = run([tools.tool(binary), *args], cwd=private, env=env, code=None, input=typed)
        ours = run([binary, *args], cwd=repo.folder, env=env, code=None, input=typed)

        assert ours.code == theirs.code, f"{line}\n{ours}\n{theirs}"
        assert (theirs.code == 1) == line.startswith("!"), f"{line}\n{theirs}"
        if args[0] in ("apply", "destroy", "refresh"):
            is_narrowed = any(each.startswith(("-target", "-exclude")) for each in args)
        saved = private / state_file
        our_state, their_state = map(
            contents, (team.pull().decode(), saved.read_text() if saved.exists() else "")
        )
        assert our_state[0] == their_state[0], line
        assert our_state[1] == their_state[1] or is_narrowed, line
        if line.startswith("=") and (got := comparable(ours.out)) != (wanted := comparable(theirs.out)):
            differences.append("\n".join([line, *difflib.unified_diff(wanted, got, n=0)]))

    assert not differences, "\n\n".join(differences)
