"""What stands around Terraform on a real machine: wrappers, version managers, terminals, proxies."""

import json
import os
import pty
import signal
import sys
from contextlib import suppress

import pytest
from werkzeug import Response

from tests.support import tools
from tests.support.listener import Listener
from tests.support.repos import call
from tests.support.simulated import tfstate

# Like GitHub's, which is a node program: it dies of a signal, and passes none on.
SPAWNING = "import subprocess, sys\nsys.exit(subprocess.Popen([REAL, *sys.argv[1:]]).wait())"
FORWARDING = """import signal, subprocess, sys
child = subprocess.Popen([REAL, *sys.argv[1:]])
signal.signal(signal.SIGINT, lambda number, _: child.send_signal(number))
sys.exit(child.wait())"""


def wrapped(repo, text):
    wrapper = repo.team.folder / "terraform"
    wrapper.write_text(f"#!{sys.executable} -S\nREAL = {tools.tool('terraform')!r}\n{text}\n")
    wrapper.chmod(0o755)
    repo.env["POLYSTATE_TERRAFORM"] = str(wrapper)
    return repo


@pytest.mark.parametrize(
    ("wrapper", "number"),
    [(SPAWNING, signal.SIGINT), (FORWARDING, signal.SIGINT), (SPAWNING, signal.SIGKILL)],
    ids=["spawning", "forwarding", "client-killed"],
)
def test_terraform_behind_a_wrapper_stops_once_and_saves(team, wrapper, number, eventually):
    gate = team.gate("app")
    applying = wrapped(team.repo("app", call("app", gate=gate.argument)), wrapper).start(
        "apply", "-auto-approve"
    )
    gate.wait_until_reached()

    applying.process.send_signal(number)

    assert "Two interrupts" not in applying.finish(code=None)
    eventually(lambda: b'"tainted"' in b"".join(team.entries().values()))
    assert "module.app.terraform_data.server" in team.entries()


def test_version_manager_finds_its_pin_for_state_commands_too(team):
    pinned = "import os, sys\nreal = open('.terraform-version').read()\nos.execv(real, [real, *sys.argv[1:]])"
    repo = wrapped(team.repo("app", call("a") + 'output "x" { value = 1 }'), pinned)
    repo.write(tools.tool("terraform-1.5"), ".terraform-version").apply()

    repo.run("state", "mv", "module.a", "module.b")

    assert repo.outputs() == {"x": 1}
    assert list(team.entries()) == ["module.b.terraform_data.server"]


class AsksForPassword(Listener):
    def answer(self, request):
        return Response(status=404 if request.authorization else 401, headers={"WWW-Authenticate": "Basic"})


def test_git_can_ask_for_a_password_on_the_terminal(team):
    with AsksForPassword() as server:
        repo = team.repo("app", call("private", f"git::{server.url}/module.git"))
        pid, terminal = pty.fork()
        if not pid:
            os.chdir(repo.folder)
            os.execve(tools.POLYSTATE, ["polystate", "init"], repo.env)
        with suppress(OSError):  # how a terminal tells that its last user has gone
            while seen := os.read(terminal, 4096):
                os.write(terminal, b"typed\n" * seen.count(b" for '"))
        os.waitpid(pid, 0)
        os.close(terminal)

    assert server.requests[-1].authorization.password == "typed"


def test_coordinator_on_loopback_is_reached_without_the_proxy(team):
    with Listener() as proxy:
        repo = team.repo("app", call("app"))

        repo.apply(env=dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), proxy.url))

    assert proxy.requests == []


class RemoteState(Listener):
    def answer(self, request):
        outputs = {"vpc": {"value": "vpc-1", "type": "string"}}
        return Response(json.dumps(json.loads(tfstate({})) | {"outputs": outputs}))


@pytest.mark.parametrize(
    ("binary", "settings", "sent"),
    [
        ("terraform", {"TF_HTTP_USERNAME": "me", "TF_HTTP_PASSWORD": "mine"}, ("me", "mine")),
        ("tofu", {}, None),
    ],
)
def test_remote_state_in_a_child_module_gets_the_users_credential_and_never_ours(
    team, binary, settings, sent
):
    with RemoteState() as server:
        repo = team.repo("app", call("reader", "./reader"), binary=binary).write(
            """
            data "terraform_remote_state" "other" { backend = "http" }
            resource "terraform_data" "copy" { input = data.terraform_remote_state.other.outputs.vpc }
            """,
            "reader/main.tf",
        )
        repo.env |= settings | {"TF_HTTP_ADDRESS": server.url}

        repo.plan("-out=saved", code=2)
        repo.clone().run("apply", "saved")

    assert b"vpc-1" in team.entries()["module.reader.terraform_data.copy"]
    given = [each.authorization for each in server.requests]
    assert {each and (each.username, each.password) for each in given} == {sent}


def test_settings_left_from_an_http_backend_reach_no_server(team):
    with Listener() as old:
        names = ("TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS")

        team.repo("app", call("app")).apply(env=dict.fromkeys(names, old.url))

    assert (old.requests, list(team.entries())) == ([], ["module.app.terraform_data.server"])


def test_remote_state_that_arrives_with_get_update_never_gets_our_credential(team):
    module = team.repo("module", "")
    module.commit()
    repo = team.repo("app", call("reader", f"git::file://{module.folder}?ref=main"))
    repo.plan()
    with RemoteState() as server:
        reads = f'backend = "http"\n config = {{ address = "{server.url}" }}'
        module.write(f'data "terraform_remote_state" "other" {{\n {reads}\n}}').commit()
        repo.run("get", "-update")

        repo.plan()

    assert {each.authorization for each in server.requests} == {None}
