"""A project is given the values that are in force, with their real marks, or is told that it is not."""

import json

import pytest

from tests.support.repos import BASE, call, consumer

BINARIES = [
    "terraform",
    *(pytest.param(each, marks=pytest.mark.thorough) for each in ("tofu", "tofu-1.9", "terraform-1.5")),
]

PASS_ON = 'variable "given" {}\noutput "given" { value = var.given }\n'
NAMED = """
variable "label" {}
resource "terraform_data" "it" { triggers_replace = var.label }
output "name" { value = var.label }
output "id" { value = terraform_data.it.id }
"""


def passing_on(name, output="name"):
    code = call("other", "./named", label=f'"{name}"') + f"locals {{ given = module.other.{output} }}\n"
    return code + call("base", "./pass", given="local.given") + call("third")


def owner_and_reader(team, code):
    platform = team.repo("platform", code, shares={"module.base": ["*"]})
    platform.write(PASS_ON, "pass/main.tf").write(NAMED, "named/main.tf").apply()
    reader = call("base", "./pass") + 'resource "terraform_data" "app" { input = module.base.given }'
    app = team.repo("app", reader, uses=["module.base"])
    app.apply()
    return platform, app


@pytest.mark.thorough
def test_value_that_is_passed_on_is_not_published_before_it_is_applied(team):
    platform, app = owner_and_reader(team, passing_on("old"))

    assert "Flagged as stale" in platform.write(passing_on("new")).apply("-target=module.third")

    assert "may be out of date" in app.plan()
    app.apply()
    platform.apply()
    assert '"old" -> "new"' in app.plan(code=2)


@pytest.mark.thorough
def test_local_that_an_untargeted_object_still_awaits_is_not_published(team):
    def code(label):
        awaiting = f'locals {{ label = "{label}" }}\n' + call("other", "./named", label="local.label")
        return awaiting + call("base", "./pass", given="local.label") + call("third")

    platform, app = owner_and_reader(team, code("old"))

    assert "Flagged as stale" in platform.write(code("new")).apply("-target=module.third")
    assert "Flagged as stale" in platform.run("refresh")
    assert "may be out of date" in app.plan()

    platform.write(code("new").replace("given = local.label", 'given = "own"')).apply("-target=module.base")
    assert '"old" -> "own"' in app.plan(code=2)


def replace_outside(team, root):
    """As plain Terraform does to the shared file."""
    path = team.coordinator.folder / "data" / "states" / team.state / "terraform.tfstate"
    file = json.loads(team.pull())
    [old] = [each["instances"][0]["attributes"] for each in file["resources"] if each.get("module") == root]
    old["id"], file["serial"] = "replaced-outside", file["serial"] + 1
    path.write_text(json.dumps(file))


def test_dead_id_is_not_applied_without_consent(make_team, served):
    team = make_team(served)
    platform, proxy = team.platform(), team.consumer("proxy")
    proxy.plan("-out=saved", code=2)

    replace_outside(team, "module.base")

    assert "outside-write module.base" in team.admin("conflicts", "--check", code=3)
    assert "needs --allow-stale" in proxy.plan("-summary=summary.md", code=2)
    assert "Stale shares" in (proxy.folder / "summary.md").read_text()
    assert "stale outputs of module.base" in proxy.run("apply", "saved", code=3)
    assert "repeat with --allow-stale" in proxy.apply(code=3)
    assert team.entries("module.proxy") == {}
    proxy.apply("--allow-stale")
    team.admin("admin", "resolve", str(team.listing("conflicts")[0]["id"]))
    platform.apply()
    assert "replaced-outside" in proxy.apply()


@pytest.mark.thorough
def test_share_is_stale_when_what_feeds_it_is_replaced(make_team, served):
    team = make_team(served)
    _, app = owner_and_reader(team, passing_on("old", "id"))

    replace_outside(team, "module.other")

    app.write('resource "terraform_data" "new" {}', "new.tf")
    assert "stale outputs of module.base" in app.apply(code=3)


SECRETS = """
output "db" { value = { host = "db.internal", password = sensitive("planted") } }
output "users" { value = tomap({ ann = { keys = tolist(["public", sensitive("planted")]) } }) }
output "whole" {
  value     = { host = "planted" }
  sensitive = true
}
"""
USING = """
resource "terraform_data" "user" {
  for_each = module.base.users
  input    = [module.base.db, each.value.keys, module.base.whole.host]
}
output "host" { value = "${module.base.db.host} ${module.base.users.ann.keys[0]}" }
"""


@pytest.mark.parametrize("binary", [*BINARIES, "terraform-1.11"])
def test_parts_of_an_output_have_the_real_modules_marks(make_team, served, binary):
    team = make_team(served, binary=binary)
    code = call("base", "./secrets")
    platform = team.repo("platform", code, shares={"module.base": ["app"]}).write(SECRETS, "secrets/main.tf")
    platform.apply()
    app = team.repo("app", code + USING, uses=["module.base"]).write(SECRETS, "secrets/main.tf")

    assert "planted" not in app.apply()

    assert app.outputs() == {"host": "db.internal public"}
    (app.folder / "terraform.tfstate").write_bytes(app.run("state", "pull").out.encode())
    app.plain("init")
    # Terraform 1.11 would drop the mark of `whole`.
    app.plain("plan", "-detailed-exitcode", code=2 if binary == "terraform-1.11" else 0)


@pytest.mark.parametrize(
    "binary",
    [
        "terraform-1.11",
        *(pytest.param(each, marks=pytest.mark.thorough) for each in ("terraform", "terraform-1.3")),
    ],
)
def test_output_that_is_only_declared_sensitive_is_withheld_at_any_depth(make_team, served, binary):
    """Terraform 1.8 to 1.11 do not mark it."""
    team = make_team(served, binary=binary)
    outer = call("inner", "../secrets") + "locals { passed = module.inner.whole.host }\n"
    outer += (
        'output "passed" { value = upper(local.passed) }\noutput "host" { value = module.inner.db.host }\n'
    )
    own = {"output": {"own": {"value": "planted", "sensitive": True}}}
    platform = team.repo("platform", call("base", "./outer"), shares={"module.base": ["*"]})
    platform.write(SECRETS, "secrets/main.tf").write(outer, "outer/main.tf").write(
        json.dumps(own), "outer/own.tf.json"
    )
    platform.apply()

    run = team.coordinator.project(team.state, "app").open(["module.base"], mode="plan", uses=["module.base"])

    given = run.grant["shares"]["module.base"]
    assert (given["names"], given["withheld"]) == (["host"], ["own", "passed"])


@pytest.mark.parametrize("binary", ["terraform", pytest.param("tofu", marks=pytest.mark.thorough)])
def test_ephemeral_output_does_not_fail_its_owner_and_is_an_error_to_read(make_team, served, binary):
    team = make_team(served, binary=binary)
    variable = 'variable "key" {\n ephemeral = true\n}\n'
    module = BASE + variable + 'output "key" {\n value = var.key\n ephemeral = true\n}\n'
    platform = team.repo(
        "platform", variable + call("base", "./base", key="var.key"), shares={"module.base": ["*"]}
    )
    platform.write(module, "base/main.tf").apply("-var=key=fleeting")
    proxy = team.consumer("proxy")

    assert "ephemeral" not in proxy.plan(code=2)
    assert "module.base.key, which is ephemeral" in proxy.write(
        consumer("proxy", size="module.base.key")
    ).plan(code=3)
    whole = proxy.write(call("base", "./base") + 'output "all" { value = keys(module.base) }').plan(code=2)
    assert "lacks its ephemeral outputs here (key)" in whole and '"key"' not in whole


@pytest.mark.parametrize("binary", BINARIES)
@pytest.mark.thorough
def test_two_projects_that_use_each_other_can_publish(make_team, served, binary):
    team = make_team(served, binary=binary)

    def project(name, other):
        code = call(f"{name}_net", "./base") + call(f"{other}_net", "./base")
        code += call(name, network=f"module.{other}_net.network_id")
        code += (
            f'output "both" {{ value = "${{module.{name}_net.cidr}} ${{upper(module.{other}_net.cidr)}}" }}'
        )
        return team.repo(name, code, uses=[f"module.{other}_net"], shares={f"module.{name}_net": [other]})

    ant, bee = project("ant", "bee"), project("bee", "ant")
    refusal = ant.apply(code=3)
    assert "module.bee_net is under `uses`, but no project owns it" in ant.apply("-target=module.ant", code=3)
    assert "no project owns it" in ant.run("refresh", "-target=module.ant", code=3)
    assert team.entries() == {}

    ant.run(*refusal.advice("apply -target"), "-auto-approve")
    bee.apply()
    ant.apply()

    assert ant.outputs() == bee.outputs() == {"both": "10.0.0.0/16 10.0.0.0/16"}
    assert [row["share"] for row in team.listing("owners") if row["share"]] == ["current", "current"]


@pytest.mark.thorough
def test_notes_are_about_what_the_project_reads_and_what_it_has_edited(team):
    platform = team.repo("platform", call("base", "./base"), shares={"module.base": ["*"]})
    platform.write(BASE + SECRETS, "base/main.tf").apply()
    proxy = team.consumer("proxy")
    assert "withholds" not in proxy.apply()
    assert proxy.plan().err.count("polystate:") == 1  # the one that names the state

    assert "has no effect" in proxy.write(BASE.replace("10.0.", "10.7."), "base/main.tf").plan()
    (proxy.folder / "base" / "main.tf").unlink()
    assert "has no effect" not in proxy.plan()
    edited = call("base", "./base", cidr='"10.7.0.0/16"') + call("proxy", network="module.base.network_id")
    assert "has no effect" in proxy.write(edited).plan()


def test_plan_does_not_wait_for_an_apply_that_leaves_the_share_alone(team):
    platform, proxy, gate = team.platform(), team.consumer("proxy"), team.gate("platform")
    platform.write(call("base", "./base") + call("other", gate=gate.argument))
    applying = platform.start("apply", "-auto-approve")
    gate.wait_until_reached()

    assert "Waiting" not in proxy.plan("-lock-timeout=0s", code=2)
    proxy.apply("-lock-timeout=0s", code=4)

    gate.open()
    applying.finish()
