"""Logging in once, and what becomes of the stored token."""

import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import tools
from tests.support.listener import Listener
from tests.support.repos import call, run


class Person:
    def __init__(self, team, home):
        self.team, self.file = team, home / ".config" / "polystate" / "credentials.json"
        self.env = team.env | {"HOME": str(home)}
        self.token = team.coordinator.person(team.state, [team.state], ["app-*"])

    def run(self, *args, env=None, cwd=None, **options):
        ran = run(
            [tools.POLYSTATE, *args], env=self.env | (env or {}), cwd=cwd or self.team.folder, **options
        )
        assert self.token not in ran
        return ran

    def log_in(self, **options):
        return self.run("login", **{"input": f"{self.token}\n", **options})


@pytest.fixture
def person(team, tmp_path):
    return Person(team, tmp_path)


def test_one_login_serves_every_project_until_logout_or_revocation(person, team):
    folders = [team.repo(name, call(name)).folder for name in ("app-a", "app-b")]
    assert "Run `polystate login`" in person.run("whoami", code=1)

    assert f"apply, for projects app-* in state {team.state}" in person.log_in(
        input=f"\ufeff {person.token} \r\n\r\n"
    )
    assert (person.file.stat().st_mode & 0o777, person.file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    for folder in folders:
        person.run("apply", "-auto-approve", cwd=folder)
    assert [row["project"] for row in person.run("runs", "--json", cwd=folders[0]).json()] == [
        "app-b",
        "app-a",
    ]
    me = person.run("whoami", "--json").json()
    assert (me["role"], me["projects"], me["source"]) == ("apply", ["app-*"], str(person.file))

    team.admin("admin", "token", "revoke", "--name", team.state)
    assert "stored for" in person.run("owners", cwd=folders[0], code=1)
    assert "Logged out" in person.run("logout")
    assert person.token not in person.file.read_text()
    assert "No token is stored" in person.run("logout")


def test_variable_and_ci_identity_come_first(person, served):
    as_admin = {"POLYSTATE_TOKEN": served.admin_token}
    assert "POLYSTATE_TOKEN comes first" in person.log_in(env=as_admin)

    assert "admin, for every state" in person.run("whoami", env=as_admin)
    assert "ID token was not accepted" in person.run("whoami", env={"POLYSTATE_ID_TOKEN": "a.b.c"}, code=1)
    assert "app-*" in person.run("whoami", env={"POLYSTATE_TOKEN": " "})


def test_stored_token_goes_to_no_other_url(person, served):
    with Listener() as other:
        person.log_in()
        person.file.write_text(json.dumps({served.url: person.token, f"{other.url}/a": person.token}))
        for url in (other.url, f"{other.url}/ab", f"{other.url}/a/b", f"{other.url}/a/"):
            person.run("whoami", env={"POLYSTATE_URL": url}, code=1)

    assert ["Authorization" in each.headers for each in other.requests] == [False, False, False, True]


@pytest.mark.parametrize(
    ("args", "given", "words"),
    [
        ([], "pst_wrong", "unknown, expired or revoked"),
        ([], "", "No token was given"),
        ([], "one\ntwo", "one line"),
        (["app.terraform.io"], "", "terraform login"),
    ],
)
def test_bad_login_stores_nothing(person, args, given, words):
    assert words in person.run("login", *args, input=given, code=1)
    assert not person.file.exists()


@pytest.mark.parametrize("damage", [b'{"http://x": "pst_cut', b"[]", b'{"a": 1}', "{}".encode("utf-16")])
def test_damaged_file_is_named_and_left_alone(person, served, damage):
    person.file.parent.mkdir(parents=True)
    person.file.write_bytes(damage)

    for ran in (person.log_in(code=1), person.run("logout", code=1), person.run("whoami", code=1)):
        assert f"{person.file} is damaged" in ran and "pst_cut" not in ran
    assert person.file.read_bytes() == damage
    person.run("whoami", env={"POLYSTATE_TOKEN": served.admin_token})


def test_edited_file_is_read_and_logins_at_once_lose_none(person, served, coordinator):
    person.file.parent.mkdir(parents=True)
    person.file.write_text(f'\ufeff{{\r\n "{served.url.upper()}/": " {person.token} "\r\n}}\r\n\r\n')
    person.file.chmod(0o644)
    assert "chmod 600" in person.run("whoami")

    urls = [coordinator.url, coordinator.url.replace("127.0.0.1", "localhost")]
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda url: person.log_in(input=coordinator.admin_token, env={"POLYSTATE_URL": url}), urls
            )
        )

    assert json.loads(person.file.read_text()).keys() == {served.url, *urls}
    assert "chmod" not in person.run("whoami")


def test_terminal_is_asked_and_shows_no_token(person):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([tools.POLYSTATE, "login"], env=person.env, start_new_session=True, **streams):
        shown = b""
        while b"Token for" not in shown or not shown.endswith(b" "):
            shown += os.read(ours, 1000)
        os.write(ours, f"{person.token}\n".encode())
    shown += os.read(ours, 1000)
    os.close(ours), os.close(theirs)

    assert b"Logged in" in shown and person.token.encode() not in shown
