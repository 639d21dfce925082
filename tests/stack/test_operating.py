"""Starting, stopping, watching, backing up and restoring the service."""

import fcntl
import os
import shutil
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server, make_ssl_devcert

from polystate_core.errors import Refused
from tests.support import tools
from tests.support.coordinators import Served
from tests.support.processes import answers, refusing_port
from tests.support.repos import call, run
from tests.support.servers import Minio
from tests.support.simulated import SimulatedProject, contents_of


def test_first_start_makes_a_private_admin_token_and_says_how_to_use_it(start_coordinator):
    coordinator = start_coordinator(POLYSTATE_ADMIN_TOKEN=None)
    file = coordinator.folder / "data" / "admin-token"
    token = file.read_text().strip()
    [advice] = [line for line in coordinator.log.splitlines() if "export" in line]

    run(["sh", "-c", f"{advice}; {tools.POLYSTATE} admin state create prod"])

    assert token not in coordinator.log
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert coordinator.restart() and file.read_text().strip() == token


def test_bad_setting_is_named_at_start(tmp_path, minio, served):
    with refusing_port() as port:
        cases = [
            ({"POLYSTATE_LEASE_SECONDS": "soon"}, "POLYSTATE_LEASE_SECONDS is not valid"),
            ({"DATABASE_URL": f"postgres://u:hunter2@127.0.0.1:{port}/x"}, "Check POLYSTATE_DATABASE_URL"),
            ({"POLYSTATE_STORAGE_URL": "s3://no-such-bucket"}, "Create the bucket"),
            ({"POLYSTATE_REDIS_URL": "localhost"}, "not a Redis URL"),
            ({"PORT": str(served.port)}, "Cannot listen"),
        ]
        for settings, words in cases:
            said = run(
                [tools.POLYSTATE, "serve"],
                code=1,
                env={"POLYSTATE_DATA_DIR": str(tmp_path), **minio.env, **settings},
            )
            assert words in said
            assert "hunter2" not in said


def test_readiness_follows_the_storage_and_liveness_does_not(start_coordinator):
    with Minio() as minio:
        url = start_coordinator(**minio.env, POLYSTATE_STORAGE_URL=f"s3://{minio.new_bucket()}").url
        minio.kill()
        assert [requests.get(f"{url}/{probe}").status_code for probe in ("healthz", "livez")] == [503, 200]


def test_stopping_finishes_the_write_in_flight(start_coordinator, eventually):
    coordinator = start_coordinator()
    writer = coordinator.project(coordinator.new_state("prod"), "a").open(["module.a"])
    shelf = coordinator.folder / "data" / "states" / "prod"
    held = os.open(shelf, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)  # the put waits for this

    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(writer.write, {"module.a": "saved"})
        eventually(lambda: coordinator.api.states()[0].version == 2)
        coordinator.process.terminate()
        eventually(lambda: "Handling signal: term" in coordinator.log)
        os.close(held)
        written.result()

    assert coordinator.process.wait(60) == 0
    assert contents_of((shelf / "terraform.tfstate").read_bytes()) == {"module.a": "saved"}


@pytest.mark.parametrize("binary", ["terraform", pytest.param("terraform-1.3", marks=pytest.mark.thorough)])
def test_client_and_terraform_work_through_a_tls_proxy(start_coordinator, make_team, tmp_path, binary):
    team = make_team(start_coordinator(POLYSTATE_PROXIES=1))
    certificate, key = make_ssl_devcert(str(tmp_path / "tls"), host="localhost")
    forward = ProxyMiddleware(
        None, {"/v1/": {"target": team.coordinator.url, "headers": {"X-Forwarded-Proto": "https"}}}
    )
    proxy = make_server("127.0.0.1", 0, forward, threaded=True, ssl_context=(certificate, key))
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    nexus = team.early_repo("nexus", call("nexus"), binary=binary)
    nexus.env["POLYSTATE_URL"] = f"https://localhost:{proxy.port}"

    assert "REQUESTS_CA_BUNDLE" in nexus.apply(code=1)
    nexus.apply(env={"REQUESTS_CA_BUNDLE": certificate})

    proxy.shutdown()
    assert len(team.entries()) == 1


class Honcho(Served):
    def spawn(self):
        honcho = [Path(sys.executable).with_name("honcho"), "--app-root", tools.ROOT, "start"]
        env = self.env | {
            "PATH": f"{Path(tools.POLYSTATE).parent}:{self.env['PATH']}",
            "POLYSTATE_HOST": "127.0.0.1",
        }
        assert "up to date" in run([*honcho, "release"], env=env)
        return self.popen([*honcho, "--port", self.port, "web", "worker"], env=env)


def test_procfile_starts_the_whole_service(production_env, make_team):
    # The names that Procfile hosts use.
    env = {
        name.removeprefix("POLYSTATE_") if "STORAGE" not in name else name: v
        for name, v in production_env.items()
    }
    with Honcho(**env) as service:
        team = make_team(service)
        team.repo("nexus", call("nexus")).apply()
        assert "Nothing to prune" in team.admin("admin", "sweep")
        assert not (service.folder / "data").exists()
        service.stop()
        assert not answers(f"{service.url}/livez")


@pytest.mark.thorough
def test_metrics_are_the_same_from_every_process(production):
    state = production.new_state()
    a = SimulatedProject(production.urls, production.token("apply", state, "a"), state, "a")
    for value in "12":
        a.apply({"module.a": value})
    first, second = a.open(["module.a"]), a.open(["module.a"])
    with suppress(Refused):
        production.project(state, "b").register(["module.a"])

    def samples(url):
        text = requests.get(
            f"{url}/metrics", headers={"Authorization": f"Bearer {production.admin_token}"}
        ).text
        found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {
            (s.name, *(v for k, v in s.labels.items() if k != "state")): s.value
            for s in found
            if s.labels.get("state") == state
        }

    production.pull(state)  # or else the put's lag grows between the two
    one, other = map(samples, production.urls)
    first.finish()
    second.wait().finish()

    assert one == other
    assert one["polystate_runs_total", "done"] == one[("polystate_commit_seconds_count",)] == 2
    assert one["polystate_active_runs", "waiting"] == one["polystate_open_conflicts", "overlap"] == 1
    assert one[("polystate_lock_wait_seconds_count",)] == 3


@pytest.mark.thorough
def test_restored_backup_keeps_later_writes_and_flags_them(
    production_env, postgres, start_coordinator, tmp_path
):
    coordinator = start_coordinator(**production_env)
    a = coordinator.project(coordinator.new_state("prod"), "a")
    a.apply({"module.a": "backed up"})
    postgres.run(
        "pg_dump", "--format=custom", f"--file={tmp_path}/dump", production_env["POLYSTATE_DATABASE_URL"]
    )
    a.apply({"module.a": "later"})
    coordinator.kill()

    coordinator.env["POLYSTATE_DATABASE_URL"] = postgres.new_database()
    postgres.run("pg_restore", f"--dbname={coordinator.env['POLYSTATE_DATABASE_URL']}", tmp_path / "dump")
    coordinator.start()

    assert a.read() == {"module.a": "later"}
    [conflict] = coordinator.api.conflicts("prod")
    assert conflict.kind == "outside-write"
    coordinator.api.resolve("prod", conflict.id)
    a.apply({"module.a": "goes on"})


@pytest.mark.thorough
def test_copy_of_the_data_folder_is_a_whole_backup(start_coordinator, tmp_path):
    coordinator = start_coordinator()
    a = coordinator.project(coordinator.new_state("prod"), "a")
    a.apply({"module.a": "x"})
    coordinator.stop()
    coordinator.env["POLYSTATE_DATA_DIR"] = str(
        shutil.copytree(coordinator.folder / "data", tmp_path / "copy")
    )
    coordinator.start()

    assert (a.read(), coordinator.api.conflicts("prod")) == ({"module.a": "x"}, [])


@pytest.mark.thorough
def test_ownership_is_rebuilt_from_the_manifests_after_the_database_is_lost(
    production_env, postgres, start_coordinator, make_team
):
    team = make_team(start_coordinator(**production_env))
    platform, proxy = team.platform(), team.consumer("proxy")
    proxy.apply()
    owners, entries = team.owners(), team.entries()
    team.coordinator.kill()
    team.coordinator.env["POLYSTATE_DATABASE_URL"] = postgres.new_database()
    team.coordinator.start()

    team.admin("admin", "state", "create", team.state)
    for repo in (platform, proxy):
        repo.env["POLYSTATE_TOKEN"] = team.coordinator.admin_token
        repo.run("register")
    assert "0 added, 0 changed, 0 destroyed" in platform.apply()

    proxy.plan()
    assert (team.owners(), team.entries()) == (owners, entries)
