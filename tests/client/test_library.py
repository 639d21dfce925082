import re
import subprocess
import sys

import pytest

from polystate import Locked, PolystateError, Project, Refused, StalePlan, TerraformFailed
from tests.support.repos import call


@pytest.fixture
def load(monkeypatch):
    def loaded(repo):
        for name, value in repo.env.items():
            monkeypatch.setenv(name, value)
        return Project.load(repo.folder)

    return loaded


def test_plan_apply_and_destroy_return_objects_and_print_nothing(team, load, capfd):
    code = 'variable "tags" { type = map(string) }\noutput "tags" { value = var.tags }\n'
    project = load(team.repo("proxy", code + call("proxy")))
    given = {"tags": {"team": "${a}"}}

    plan = project.plan(variables=given)
    assert plan.has_changes
    assert [(str(each.address), each.action) for each in plan.changes] == [
        ("module.proxy.terraform_data.server", "create")
    ]
    assert "1 added" in project.apply(plan).text

    assert project.outputs() == given
    assert not project.plan(variables=given).has_changes
    with pytest.raises(PolystateError, match="Did you mean tags"):
        project.apply(variables=given | {"tag": {}})
    assert project.destroy(variables=given).had_changes
    assert team.entries() == {}
    assert capfd.readouterr() == ("", "")


def test_each_exit_code_has_its_exception(team, load):
    repo = team.repo("proxy", call("proxy"))
    project = load(repo)
    assert project.register().notes == ["proxy now owns module.proxy."]
    plan = project.plan()
    project.apply()

    with pytest.raises(StalePlan):
        project.apply(plan)
    with pytest.raises(Refused):
        load(team.repo("nexus", call("proxy"))).plan()
    holder = team.coordinator.project(team.state, "proxy").open(["module.proxy"])
    with pytest.raises(Locked):
        project.apply(lock_timeout=0)
    holder.finish()
    repo.write(call("proxy", unknown=1))
    with pytest.raises(TerraformFailed, match="Unsupported argument"):
        project.plan()


def test_client_imports_no_server_library():
    script = (
        "import sys, polystate.cli.terraform, polystate.cli.admin, polystate.cli.doctor; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "requests" in loaded
    assert not loaded & {"flask", "sqlalchemy", "boto3", "botocore", "redis", "rq", "polystate_coordinator"}


def test_plan_and_apply_import_nothing_that_only_other_commands_need(team):
    repo = team.repo("app", call("app"))

    loaded = re.findall(r"\| +(\S+)$", repo.apply(env={"PYTHONPROFILEIMPORTTIME": "1"}).err, re.MULTILINE)

    assert "polystate_core.guard" in loaded
    unwanted = (
        r"difflib|charset_normalizer\.|.*\.(gate|ownership|loading|merging|doctor|ejecting|_adoption)\b"
    )
    assert [name for name in loaded if re.match(unwanted, name)] == []
