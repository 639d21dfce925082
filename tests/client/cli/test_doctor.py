"""The doctor, on files that real binaries wrote and must load again."""

import json
from pathlib import Path

import pytest

from polystate_core.doctor import examination as doctor
from tests.support import tools
from tests.support.repos import call, run
from tests.support.simulated import tfstate

# Beside each state that Terraform can read is what `state list` printed for it.
FOLDERS = (Path(__file__).with_name("samples"), tools.CORPUS / "states")
LISTS = [path for each in FOLDERS for path in sorted(each.glob("*.list"))]
UNLISTED = [
    path
    for each in FOLDERS
    for path in sorted(each.glob("*.tfstate"))
    if path.with_suffix(".list") not in LISTS
]


class Folder:
    def __init__(self, path, home):
        self.path, self.env = path, tools.offline_env(home)

    def terraform(self, binary, *args, code=0):
        return run([tools.tool(binary), *args], cwd=self.path, env=self.env, code=code)

    def doctor(self, *args, **options):
        return run([tools.POLYSTATE, "doctor", *args], cwd=self.path, env=self.env, **options)

    def write(self, name, content):
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def read(self, name):
        return json.loads((self.path / name).read_bytes())

    def findings(self, name="terraform.tfstate"):
        return [(each["kind"], each["address"]) for each in self.doctor(name, "--json").json()["findings"]]


@pytest.fixture
def folder(tmp_path, home):
    return Folder(tmp_path, home)


def kinds(document):
    return [(each.kind, each.address) for each in doctor.examine(json.dumps(document).encode()).findings]


@pytest.mark.parametrize("listed", LISTS, ids=lambda path: path.stem)
def test_addresses_equal_state_list_before_and_after_a_repair(listed, folder):
    data, expected = listed.with_suffix(".tfstate").read_bytes(), listed.read_text().splitlines()
    report = doctor.examine(data)
    assert report.addresses == expected
    if "backend-pointer" in listed.name:
        assert report.findings[0].kind == "backend-pointer"
        return

    repaired = doctor.repair(data).data
    assert not [each for each in doctor.examine(repaired).findings if each.fixable]
    (folder.path / "terraform.tfstate").write_bytes(repaired)
    binary = "terraform-0.11" if report.format < 4 else "tofu" if "tofu" in listed.name else "terraform"
    if (
        b"terraform_version" in data
        and report.format == 4
        and any(f.kind == "legacy-provider" for f in report.findings)
    ):
        binary = "terraform-1.5"
    if binary == "terraform-0.11":
        expected = [each.removeprefix("data.") for each in expected]
    assert sorted(folder.terraform(binary, "state", "list").out.splitlines()) == sorted(expected)


@pytest.mark.parametrize("path", UNLISTED, ids=lambda path: path.stem)
def test_file_that_terraform_cannot_list_is_explained(path, folder):
    said = folder.doctor(path, code=None)
    assert any(words in said for words in ("encrypted", "is empty", "malformed", "not laid out as a state"))


def test_husk_that_terraform_012_left_is_found_and_the_repair_is_pushed(folder):
    plugins = Path(tools.tool("terraform-0.12")).parent
    folder.write("app/main.tf", 'resource "null_resource" "r" { count = 1 }')
    folder.write("main.tf", call("old", "./app") + 'resource "null_resource" "stays" {}')
    folder.terraform("terraform-0.12", "init", f"-plugin-dir={plugins}")
    folder.terraform("terraform-0.12", "apply", "-auto-approve")
    folder.write("app/main.tf", 'resource "null_resource" "r" { count = 0 }')
    folder.terraform("terraform-0.12", "apply", "-auto-approve")
    before = folder.read("terraform.tfstate")
    assert ("husk", "module.old.null_resource.r") in folder.findings()

    folder.doctor("terraform.tfstate", "--fix", "--out", "fixed.tfstate")

    assert folder.read("terraform.tfstate") == before
    live = [entry for entry in before["resources"] if entry["instances"]]
    assert folder.read("fixed.tfstate") == before | {"serial": before["serial"] + 1, "resources": live}
    folder.terraform("terraform-0.12", "state", "push", "fixed.tfstate")
    assert folder.read("terraform.tfstate")["resources"] == live


def test_deposed_object_of_format_3_is_promoted_on_request_and_loads_in_terraform_011(folder):
    deposed = {
        "type": "null_resource",
        "primary": None,
        "deposed": [{"id": "42", "attributes": {"id": "42"}}],
    }
    modules = [
        {"path": ["root"], "outputs": {}, "resources": {"null_resource.lost.1": deposed}},
        {"path": ["root", "gone"], "outputs": {}, "resources": {}},
    ]
    folder.write("terraform.tfstate", {"version": 3, "serial": 5, "lineage": "l", "modules": modules})
    assert folder.findings() == [("husk", "module.gone"), ("deposed", "null_resource.lost[1]")]

    folder.doctor("terraform.tfstate", "--fix", "--out", "safe")
    assert folder.findings("safe") == [("deposed", "null_resource.lost[1]")]
    folder.doctor("terraform.tfstate", "--fix", "--promote", "null_resource.lost[1]", "--out", "promoted")

    assert folder.findings("promoted") == []
    folder.terraform("terraform-0.11", "state", "push", "promoted")
    assert "id = 42" in folder.terraform("terraform-0.11", "state", "show", "null_resource.lost[1]")


def test_deposed_object_of_format_4_is_promoted_and_then_plans_no_change(folder):
    folder.write("main.tf", 'resource "terraform_data" "a" {}')
    folder.terraform("terraform", "apply", "-auto-approve")
    state = folder.read("terraform.tfstate")
    state["resources"][0]["instances"][0]["deposed"] = "0000000a"
    folder.write("terraform.tfstate", state)
    assert folder.findings() == [("deposed", "terraform_data.a")]

    folder.doctor("-", "--fix", "--promote", "terraform_data.a", "--out", "fixed", input=json.dumps(state))

    folder.terraform("terraform", "state", "push", "fixed")
    folder.terraform("terraform", "plan", "-detailed-exitcode")


def test_each_kind_of_damage_is_found_and_the_safe_repairs_make_the_state_load(folder):
    places = ["tainted", "dangling", "twice", "legacy", "unbound", "aliased", "each"]
    state = json.loads(
        tfstate(
            {f"terraform_data.{name}": "x" for name in places}
            | {"module.m": "x", "module.m.module.gone.data.t.n": "x"}
        )
    )
    tainted, dangling, twice, legacy, unbound, aliased, each, inner, _ = state["resources"]
    tainted["instances"][0]["status"] = "tainted"
    dangling["instances"][0]["dependencies"] = ["terraform_data.twice", "not an address"]
    twice["instances"] *= 2
    legacy["provider"] = "provider.null"
    del unbound["provider"]
    aliased["provider"] += ".east"
    each["instances"][0]["provider"] = each.pop("provider")
    inner["provider"] = f"module.m.{inner['provider']}"
    folder.write("terraform.tfstate", state)
    folder.terraform("terraform", "state", "list", code=1)

    assert sorted(kinds(state)) == [
        ("dangling-dependency", "terraform_data.dangling"),
        ("duplicate", "terraform_data.twice"),
        ("instance-provider", "terraform_data.each"),
        ("legacy-provider", "terraform_data.legacy"),
        ("missing-provider", "terraform_data.unbound"),
        ("module-provider", "module.m.terraform_data.this"),
        ("orphan-data", "module.m.module.gone.data.t.n"),
        ("provider-alias", "terraform_data.aliased"),
        ("tainted", "terraform_data.tainted"),
    ]
    said = folder.doctor("terraform.tfstate", "--fix", "--out", "fixed")
    assert "configuration_aliases" in said
    assert "terraform_data.twice" in folder.terraform("terraform", "state", "list", "-state=fixed").out
    assert folder.read("fixed")["resources"][1]["instances"][0]["dependencies"] == ["terraform_data.twice"]
    assert len(folder.read("fixed")["resources"]) == 8


def test_odd_keys_are_printed_as_state_list_prints_them(folder):
    keys = r'["a.b", "q\"", "br[0]", "$${x}", "%%{y}", "café", "tab\t", "\u00a0", "0", ""]'
    folder.write("app/main.tf", 'resource "terraform_data" "r" { count = 11 }')
    folder.write(
        "main.tf", call("m", "./app", for_each=f"toset({keys})") + 'resource "terraform_data" "z" {}'
    )
    folder.terraform("terraform", "init")
    folder.terraform("terraform", "apply", "-auto-approve")

    listed = folder.terraform("terraform", "state", "list").out.splitlines()
    assert folder.doctor("terraform.tfstate", "--json").json()["addresses"] == listed


def test_what_is_not_a_state_is_named_for_what_it_is(folder):
    folder.write("main.tf", 'terraform {\n backend "local" {}\n}\nresource "terraform_data" "a" {}')
    folder.terraform("terraform", "init")
    folder.terraform("terraform", "plan", "-out=plan")
    folder.write("plan.json", folder.terraform("terraform", "show", "-json", "plan").out)
    folder.write("empty", "\n")
    folder.write("cut", tfstate({"module.a": 3}).decode()[:-40])
    folder.write("locked", {"encrypted_data": "x"})

    named = {
        "plan": "a saved plan",
        "plan.json": "a plan as",
        "empty": "is empty",
        "cut": "truncated",
        "locked": "encrypted",
    }
    for name, words in named.items():
        assert words in folder.doctor(name, code=1)
    assert folder.findings(".terraform/terraform.tfstate") == [("backend-pointer", "")]


def test_input_is_never_overwritten(folder):
    folder.write("state", tfstate({"module.husk": 0}).decode())
    Path(folder.path / "link").symlink_to("state")

    for out in ("state", "./state", "link"):
        assert "overwrites nothing" in folder.doctor("state", "--fix", "--out", out, code=1)
    assert folder.read("state")["serial"] == 1


def test_served_state_is_examined_and_its_husks_are_never_served_and_are_pruned(make_team, served, tmp_path):
    state = json.loads(tfstate({"module.nexus.null_resource.husk": 0}))
    state["resources"][0]["provider"] = 'provider["example.com/lost/null"].gone'
    team = make_team(served, state=f"damaged-{tmp_path.name[-12:].strip('_')}")
    team.admin("admin", "state", "create", team.state, "--from", "-", input=json.dumps(state))
    found = team.admin("doctor", "--state", team.state, "--json").json()["findings"]
    assert [(each["kind"], each["address"]) for each in found] == [
        ("husk", "module.nexus.null_resource.husk")
    ]

    team.repo("nexus", call("nexus")).apply()
    team.admin("admin", "sweep")

    assert list(team.entries()) == ["module.nexus.terraform_data.server"]


def test_encoding_dependencies_and_check_results_are_mended_so_that_the_state_loads(folder):
    state = json.loads(tfstate({"module.a": 1})) | {"check_results": [{"object_kind": "resource"}]}
    state["resources"][0]["instances"][0]["dependencies"] = ["module.a"]
    (folder.path / "terraform.tfstate").write_text(json.dumps(state), encoding="utf-16")
    assert folder.findings() == [
        ("dangling-dependency", "module.a.terraform_data.this"),
        ("encoding", ""),
        ("malformed", "check_results"),
    ]

    folder.doctor("terraform.tfstate", "--fix", "--out", "fixed")

    assert folder.findings("fixed") == []
    folder.terraform("terraform", "state", "list", "-state=fixed")
