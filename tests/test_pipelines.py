"""The example pipelines cannot run on their hosts here, so their own command lines are run instead."""

import signal

import pytest
import yaml

from tests.support import tools
from tests.support.repos import Started, call, run

PIPELINES = tools.ROOT / "examples" / "ci"


def read(name):
    return yaml.safe_load((PIPELINES / name).read_text())


def scripts(host):
    """What it runs to plan, and then to apply. Each is one shell."""
    if host == "github":
        jobs = read("github.yml")["jobs"]
        steps = ([each for each in jobs[job]["steps"] if "if" not in each] for job in ("plan", "apply"))
        return [[each["run"] for each in job if "polystate" in each.get("run", "")] for job in steps]
    if host == "gitlab":
        plan, apply, register = (
            "\n".join(read("gitlab.yml")[job]["script"]) for job in (".plan", ".apply", ".register")
        )
        return [plan], [apply, register]
    workflow = read("atlantis.yaml")["workflows"]["polystate"]
    runs = (
        [each["run"] for each in workflow[stage]["steps"] if "run" in each] for stage in ("plan", "apply")
    )
    return [[each if isinstance(each, str) else each["command"] for each in stage] for stage in runs]


def play(repo, shells, code=0):
    for each in shells:
        ran = run(["bash", "-e", "-c", each], cwd=repo.folder, env=repo.env, code=None)
        if ran.code:
            break
    assert ran.code == code, ran


@pytest.fixture
def job(team):
    def make(code):
        repo = team.repo("platform", code).in_environments(staging={}, prod={})
        repo.env |= {"POLYSTATE_ENV": "prod", "GITHUB_STEP_SUMMARY": "summary.md", "PLANFILE": "tfplan"}
        team.state = repo.states["prod"]
        return repo

    return make


def test_files_are_valid():
    assert run([tools.tool("linters", "actionlint"), PIPELINES / "github.yml"]).text == ""
    gitlab = read("gitlab.yml")
    assert gitlab[".polystate"]["id_tokens"] == {"POLYSTATE_ID_TOKEN": {"aud": "polystate"}}
    needed = [need for each in gitlab.values() for need in each.get("needs", [])]
    assert needed and {each if isinstance(each, str) else each["job"] for each in needed} <= gitlab.keys()
    assert read("github.yml")["jobs"]["apply"]["steps"][-1]["if"] == "always()"


@pytest.mark.parametrize(
    "host", ["github", *(pytest.param(each, marks=pytest.mark.thorough) for each in ("gitlab", "atlantis"))]
)
def test_pipeline_plans_again_after_a_stale_plan_and_records_a_changed_grant(team, job, host):
    plan, apply = scripts(host)
    repo = job(call("base", "./base"))
    manifest = (repo.folder / "polystate.toml").read_text() + '[shares]\n"module.base" = ["GRANTEE"]\n'
    repo.write(manifest.replace("GRANTEE", "other"), "polystate.toml")
    play(repo, plan)
    repo.clone().apply()
    play(repo.clone(), apply, code=5)

    repo.write(manifest.replace("GRANTEE", "proxy"), "polystate.toml")
    play(repo, plan)
    play(repo.clone(), apply)

    team.consumer("proxy").plan(code=2)
    assert repo.values_in("staging") == []


@pytest.mark.parametrize("host", ["github", pytest.param("gitlab", marks=pytest.mark.thorough)])
def test_cancelled_apply_saves_what_it_created(team, job, host):
    plan, [apply, _] = scripts(host)
    gate = team.gate("job")
    repo = job(call("app", gate=gate.argument))
    play(repo, plan)
    repo.write(apply, "step.sh")
    step = Started(["bash", "-e", "step.sh"], team.folder / "step.log", cwd=repo.folder, env=repo.env)
    team.started.append(step)
    gate.wait_until_reached()

    step.process.send_signal(signal.SIGINT)

    step.finish(code=1)
    assert "module.app.terraform_data.server" in team.entries()
