import shlex
import time
from datetime import timedelta

import pytest
import requests
from sqlalchemy import select, update

from polystate_coordinator.records import Binding, Token, now
from polystate_coordinator.services.access import oidc
from polystate_core.errors import Invalid
from tests.support.listener import GITHUB_PUSH, GITLAB_PUSH, Issuer
from tests.support.repos import call


@pytest.fixture
def issuer():
    with Issuer() as started:
        yield started


@pytest.fixture
def log_in(prod, issuer):
    def bound(provider, **conditions):
        binding = {
            "state": "prod",
            "project": "proxy",
            "provider": provider,
            "repo_id": "4242",
            "issuer": issuer.url,
        }
        prod.coordinator.admin("POST", "/v1/bindings", binding | {"apply_branches": ["main"]} | conditions)

        def attempt(token, project="proxy"):
            asked = {"id_token": token, "state": "prod", "project": project}
            reply = requests.post(f"{prod.coordinator.url}/v1/login", json=asked)
            return reply.json().get("role", reply.status_code)

        return attempt

    return bound


def test_only_a_push_to_a_named_branch_may_apply_on_github(log_in, issuer):
    attempt = log_in("github")
    assert attempt(issuer.token(GITHUB_PUSH)) == "apply"
    for changes in (
        {"ref": "refs/heads/feature"},
        {"ref": "refs/tags/main", "ref_type": "tag"},
        {"ref": "refs/pull/1/merge", "event_name": "pull_request"},
        {"event_name": "pull_request_target"},
    ):
        assert attempt(issuer.token(GITHUB_PUSH, **changes)) == "plan"
    assert attempt(issuer.token(GITHUB_PUSH, repository_id="1")) == 403
    assert attempt(issuer.token(GITHUB_PUSH), project="nexus") == 403


def test_only_a_push_to_a_named_branch_may_apply_on_gitlab(log_in, issuer):
    attempt = log_in("gitlab")
    assert attempt(issuer.token(GITLAB_PUSH)) == "apply"
    for changes in (
        {"pipeline_source": "merge_request_event"},
        {"ref_type": "tag", "ref_path": "refs/tags/main"},
    ):
        assert attempt(issuer.token(GITLAB_PUSH, **changes)) == "plan"


def test_forged_expired_or_misdirected_token_is_refused(log_in, issuer):
    attempt = log_in("github")
    with Issuer() as stranger:
        bad = [
            issuer.token(GITHUB_PUSH, key=stranger.key),
            issuer.token(GITHUB_PUSH, key="", algorithm="none"),
            issuer.token(GITHUB_PUSH, key="k" * 32, algorithm="HS256"),
            issuer.token(GITHUB_PUSH, aud="another-service"),
            issuer.token(GITHUB_PUSH, exp=1),
            issuer.token(GITHUB_PUSH, exp=None),
            issuer.token(GITHUB_PUSH, exp="never"),
            issuer.token(GITHUB_PUSH, exp=float("nan")),
            stranger.token(GITHUB_PUSH),
            "not.a.token",
        ]
        assert list(map(attempt, bad)) == [401] * len(bad)
        assert stranger.requests == []


def test_rotated_key_is_followed(log_in, issuer, eventually):
    attempt, old = log_in("github"), issuer.token(GITHUB_PUSH)
    assert attempt(old) == "apply"
    issuer.rotate()

    eventually(lambda: attempt(issuer.token(GITHUB_PUSH)) == "apply")
    assert attempt(old) == 401


@pytest.mark.parametrize("provider", ["github", "gitlab"])
def test_job_plans_on_a_branch_and_applies_on_main_with_no_stored_secret(
    make_team, coordinator, issuer, provider
):
    team = make_team(coordinator)
    proxy = team.repo("proxy", call("proxy"))
    del proxy.env["POLYSTATE_TOKEN"]
    bind = ["--provider", provider, "--repo-id", "4242", "--apply-branch", "main", "--issuer", issuer.url]
    team.admin("admin", "oidc", "bind", "proxy", *bind)

    def job(branch):
        if provider == "gitlab":
            return {
                "POLYSTATE_ID_TOKEN": issuer.token(GITLAB_PUSH, ref=branch, ref_path=f"refs/heads/{branch}")
            }
        issuer.job = GITHUB_PUSH | {"ref": f"refs/heads/{branch}"}
        return {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{issuer.url}/token?v=1",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "runner",
        }

    proxy.plan("-out=saved", env=job("feature"), code=2)
    assert "feature is not among the binding's apply branches" in proxy.run(
        "apply", "saved", env=job("feature"), code=3
    )
    proxy.clone().run("apply", "saved", env=job("main"))
    assert team.listing("history")[0]["actor"].startswith(f"{provider}:acme/proxy@main:deployer")

    team.admin("admin", "oidc", "unbind", "1")
    assert "not accepted" in proxy.plan(env=job("main"), code=1)


def test_job_is_told_of_its_branch_only_where_the_apply_role_would_pass(make_team, coordinator, issuer):
    team = make_team(coordinator)
    proxy = team.repo("proxy", call("proxy"))
    binding = ["--provider=gitlab", "--repo-id=4242", "--apply-branch=main", f"--issuer={issuer.url}"]
    team.admin("admin", "oidc", "bind", "proxy", *binding)
    identity = issuer.token(GITLAB_PUSH, ref="feature", ref_path="refs/heads/feature")
    proxy.env |= {"POLYSTATE_TOKEN": "", "POLYSTATE_ID_TOKEN": identity}

    assert "may only plan" in proxy.run("register", code=3)
    assert "may only plan" not in proxy.run("audit", code=3)


@pytest.mark.parametrize(("provider", "push"), [("github", GITHUB_PUSH), ("gitlab", GITLAB_PUSH)])
def test_binding_can_ask_for_an_environment_and_a_protected_branch(log_in, issuer, prod, provider, push):
    attempt = log_in(provider, environment="Prod EU", protected=True)
    good = push | {"environment": "Prod EU", "ref_protected": "true"}

    def role(**changes):
        return attempt(issuer.token(good, **changes))

    assert role() == role(environment_action="start") == "apply"
    assert role(environment=None) == role(environment="staging") == "plan"
    assert role(ref_protected=None) == role(ref_protected="false") == "plan"
    assert role(ref="refs/heads/other") == "plan"
    assert role(environment="prod eu") == ("apply" if provider == "github" else "plan")
    if provider == "gitlab":
        assert role(environment_action="prepare") == role(environment_action="access") == "plan"
    with prod.coordinator.stack.database.read() as db:
        assert db.scalar(select(Binding.apply_branches)) == []  # all that an older process reads

    log_in(provider)
    assert role(environment=None, ref_protected="false") == "apply"
    with pytest.raises(Invalid, match="none is named"):
        log_in(provider, protected=True, apply_branches=[])


def test_refusal_never_gives_a_command_that_binds_a_fork(make_team, coordinator, issuer):
    team = make_team(coordinator)
    proxy = team.repo("proxy", call("proxy"))
    host = ["--provider=gitlab", f"--issuer={issuer.url}", "--audience=ours"]
    team.admin("admin", "oidc", "bind", "nexus", "--repo-id=1", *host)

    def register(code, **changes):
        identity = issuer.token(GITLAB_PUSH, aud="ours", **changes)
        return proxy.run("register", env={"POLYSTATE_TOKEN": "", "POLYSTATE_ID_TOKEN": identity}, code=code)

    request = register(3, project_id="666", job_project_id="4242", pipeline_source="merge_request_event")
    assert "It is a fork" in request and "oidc bind" not in request
    command = register(3, project_id="666", job_project_id="666").text.partition("runs: polystate ")[2]
    assert "--repo-id NUMBER" in command

    advised = shlex.split(command.replace("NUMBER", "4242"))
    assert "while protected, in jobs that deploy to prod" in team.admin(
        *advised, "--protected", "--environment=prod"
    )
    assert "deploys to the environment prod" in register(3, ref_protected="true")
    register(0, ref_protected="true", environment="prod")


def test_token_times_are_judged_by_the_clock_of_the_records(log_in, issuer, monkeypatch):
    attempt, later = log_in("github"), time.time() + 3600
    early = [issuer.token(GITHUB_PUSH, exp=later + 300, **{name: later}) for name in ("nbf", "iat")]
    assert list(map(attempt, early)) == [401, 401]

    monkeypatch.setattr(oidc, "now", lambda: now() + timedelta(hours=1))

    assert list(map(attempt, early)) == ["apply", "apply"]
    assert attempt(issuer.token(GITHUB_PUSH)) == 401


def test_token_ids_are_long_and_short_ones_keep_working(coordinator):
    issued = coordinator.admin("POST", "/v1/tokens", {"role": "auditor"})
    assert len(issued["id"]) == 16
    with coordinator.stack.database.write() as db:
        db.execute(update(Token).where(Token.id == issued["id"]).values(id="0123abcd"))

    headers = {"Authorization": f"Bearer {issued['token']}"}
    assert requests.get(f"{coordinator.url}/v1/identity", headers=headers).ok
    assert coordinator.api.revoke_token("0123abcd").revoked_at
