"""What a Procfile host and Compose do with our files, as far as it can be done without them."""

import re
import shutil
import sys
import tomllib

import pytest
import yaml

from tests.support import tools
from tests.support.coordinators import Served
from tests.support.processes import Process, answers
from tests.support.repos import run

SECRETS = dict.fromkeys(["POLYSTATE_ADMIN_TOKEN", "POSTGRES_PASSWORD", "MINIO_PASSWORD"], "x" * 20)


def compose_services():
    command = [tools.tool("linters", "docker-compose"), "--file", tools.ROOT / "deploy" / "compose.yaml"]
    return yaml.safe_load(run([*command, "config"], env=SECRETS).out)["services"]


class ComposeMinio(Process):
    """Its command and settings, with its volume and its port moved."""

    def spawn(self):
        service = compose_services()["minio"]
        env = {"PATH": f"{tools.TOOLS}/servers/bin:/usr/bin:/bin", "HOME": str(self.folder)}
        env |= service["environment"] | {"MINIO_ADDRESS": f"127.0.0.1:{self.port}"}
        return self.popen([each.replace("/data", "data") for each in service["entrypoint"]], env=env)

    def is_ready(self):
        return answers(f"http://127.0.0.1:{self.port}/minio/health/cluster")


def test_compose_builds_the_minio_that_the_tests_run_on():
    services = compose_services()
    dockerfile = (tools.ROOT / services["minio"]["build"]["dockerfile"]).read_text()
    binaries = tomllib.loads((tools.ROOT / "requirements" / "binaries.toml").read_text())

    assert {*binaries["compose"]["minio"]} < {*binaries["test"]["servers"]}
    assert re.search(r"py-rattler==\S+", dockerfile)[0] in (tools.ROOT / "dev").read_text()


@pytest.mark.thorough
def test_minio_as_compose_starts_it_has_a_bucket_that_the_coordinator_accepts():
    given = compose_services()["web"]["environment"]
    env = {name: value for name, value in given.items() if name.startswith("AWS_") or "STORAGE" in name}

    with (
        ComposeMinio() as minio,
        Served(**env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{minio.port}"}) as served,
    ):
        served.project(served.new_state(), "a").apply({"module.a": "kept"})


@pytest.mark.thorough
def test_root_requirements_install_all_that_the_procfile_runs(tmp_path, production_env):
    uv, source, venv = shutil.which("uv", path=f"{sys.prefix}/bin"), tmp_path / "source", tmp_path / "venv"
    shutil.copytree(tools.ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run([uv, "venv", "--python", sys.executable, venv])
    run([uv, "pip", "install", "--offline", "--python", venv, "-r", "requirements.txt"], cwd=source)
    release = yaml.safe_load((source / "Procfile").read_text())["release"]
    shutil.rmtree(source)  # a buildpack builds in one folder, and the app runs in another

    env = {name: str(value) for name, value in production_env.items()} | {"PATH": str(venv / "bin")}
    env["DATABASE_URL"] = re.sub(r"^\w+", "postgres", env.pop("POLYSTATE_DATABASE_URL"))
    env["REDIS_URL"] = env.pop("POLYSTATE_REDIS_URL")

    assert "up to date" in run(["/bin/sh", "-c", release], cwd=tmp_path, env=env)
