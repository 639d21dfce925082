import pytest
import requests

from tests.support.listener import GITHUB_PUSH, GITLAB_PUSH, Issuer
from tests.support.repos import call


@pytest.fixture
def issuer():
    with Issuer() as started:
        yield started


@pytest.fixture
def log_in(prod, issuer):
    def bound(provider):
        binding = {
            "state": "prod",
            "project": "proxy",
            "provider": provider,
            "repo_id": "4242",
            "issuer": issuer.url,
        }
        prod.coordinator.admin("POST", "/v1/bindings", binding | {"apply_branches": ["main"]})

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
    assert "may only plan" not in proxy.run("conflicts", code=3)
