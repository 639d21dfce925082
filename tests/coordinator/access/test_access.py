"""Every route with every role, and what must never be shown."""

import json
import re
from datetime import timedelta

import pytest
import requests
from sqlalchemy import update

from polystate_coordinator.records import Token, now
from polystate_core.errors import Refused, WrongMoment
from tests.support.listener import Listener
from tests.support.pages import Visitor

STATE, PROJECT = "/v1/states/<state>", "/v1/states/<state>/projects/<project>"
OPEN = {"GET /livez", "GET /healthz", "GET /v1/openapi.json", "POST /v1/login"}
ANY_TOKEN = OPEN | {"GET /v1/identity"}
LISTINGS = ("owners", "projects", "conflicts", "leftovers", "history", "runs", "drift")
IN_STATE = ANY_TOKEN | {f"GET {STATE}/{each}" for each in LISTINGS}
PLAN = IN_STATE | {f"POST {PROJECT}/runs"}
APPLY = PLAN | {f"POST {PROJECT}/{each}" for each in ("register", "release", "runs/<run>/recover")}
APPLY |= {f"PUT {PROJECT}/runs/<run>/errored", f"POST {PROJECT}/runs/<run>/errored/preview"}
AUDITOR = IN_STATE | {
    f"GET /v1/{each}" for each in ("states", "tokens", "bindings", "audit", "jobs", "webhooks")
}
AUDITOR |= {f"GET {STATE}/{each}" for each in ("sweep", "doctor")}
AUDITOR |= {"GET /metrics", "GET /v1/jobs/<number>"}


def routes(app):
    """From Flask's own table, so that a route cannot be added unseen."""
    rules = (
        rule for rule in app.url_map.iter_rules() if rule.rule != "/" and not rule.rule.startswith("/console")
    )
    return {f"{method} {rule.rule}" for rule in rules for method in rule.methods - {"HEAD"}}


def send(coordinator, route, token, run):
    method, path = route.split()
    values = {"state": "prod", "project": "a", "run": run.id, "token": "00", "number": "1"}
    url = coordinator.url + re.sub(r"<(\w+)>", lambda name: values[name[1]], path)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # A body that no route accepts: being let in changes nothing.
    return requests.request(method, url, data="[" if method != "GET" else None, headers=headers)


def test_no_role_reaches_a_route_beyond_its_own(make_prod):
    prod = make_prod(POLYSTATE_MAX_FAILED_LOGINS=1000)
    coordinator, every = prod.coordinator, routes(prod.coordinator.app)
    coordinator.new_state("other")
    run, others_run = prod.project("a").open(["module.a"]), prod.project("b").open(["module.b"])
    of_a_run = {route for route in every if "/v1/runs/" in route}
    expected = [
        ("", OPEN),
        ("pst_wrong", OPEN),
        (coordinator.token("apply", "other", "a"), ANY_TOKEN),
        (coordinator.token("apply", "prod", "b"), IN_STATE),
        (others_run.credential, OPEN),
        (run.credential, OPEN | of_a_run),
        (coordinator.token("plan", "prod", "a"), PLAN),
        (coordinator.token("apply", "prod", "a"), APPLY),
        (coordinator.person("ann", ["other", "prod-*", "P*"], ["*"]), ANY_TOKEN),
        (coordinator.person("ann", ["*"], ["b", "a-*", "A"]), IN_STATE),
        (coordinator.person("ann", ["other", "prod"], ["b", "a"], "plan"), PLAN),
        (coordinator.person("ann", ["*"], ["*"]), APPLY),
        (coordinator.token("auditor"), AUDITOR),
        (coordinator.admin_token, every - of_a_run),
    ]

    for token, allowed in expected:
        statuses = {route: send(coordinator, route, token, run).status_code for route in sorted(every)}
        assert {route for route, status in statuses.items() if status not in (401, 403)} == allowed
        assert max(statuses.values()) < 500


def test_project_cannot_write_with_a_plan_token_or_recover_anothers_run(prod):
    planner, b = prod.project("a"), prod.project("b")
    run = planner.open(["module.a"])
    planner.token = prod.coordinator.token("plan", "prod", "a")

    for mode in ("apply", "edit"):
        with pytest.raises(Refused):
            planner.open(["module.a"], mode=mode)
    with pytest.raises(Exception, match="has no run"):
        b.recover(run.id)


def test_tokens_are_stored_hashed_and_end_when_they_expire_or_are_revoked(prod):
    api, a = prod.coordinator, prod.project("a")
    run = a.open(["module.a"])
    run.read()
    brief = api.admin("POST", "/v1/tokens", {"role": "auditor", "expires_in": 3600})

    def status(token):
        return requests.get(
            f"{api.url}/v1/identity", headers={"Authorization": f"Bearer {token}"}
        ).status_code

    assert status(brief["token"]) == status(a.token) == 200
    with prod.stack.database.write() as db:
        db.execute(
            update(Token).where(Token.id == brief["id"]).values(expires_at=now() - timedelta(seconds=1))
        )
    api.admin("DELETE", f"/v1/tokens/{api.admin('GET', '/v1/tokens')[0]['id']}")

    assert status(brief["token"]) == status(a.token) == 401
    with pytest.raises(WrongMoment, match="kept aside"):
        run.write({"module.a": "not lost"})
    stored = b"".join(path.read_bytes() for path in prod.stack.settings.folder.rglob("*") if path.is_file())
    assert not [secret for secret in (a.token, brief["token"], run.credential) if secret.encode() in stored]


def test_planted_secret_is_in_no_page_listing_log_metric_or_webhook(start_coordinator, eventually):
    secret, coordinator = "planted-secret-value", start_coordinator(POLYSTATE_GRACE_SECONDS=0)
    coordinator.new_state("prod")
    a, b = coordinator.project("prod", "a"), coordinator.project("prod", "b")
    a.origin = {"repo": f"https://ci:{secret}@git.example.com/a"}
    seen = []
    with Listener() as receiver:
        coordinator.admin("POST", "/v1/webhooks", {"url": f"{receiver.url}/{secret}"})
        shared = {"exports": {"module.a": {"key": secret}}, "shares": {"module.a": ["b"]}}
        a.apply({"module.a": secret, "module.old": secret}, outputs={"url": secret}, **shared)
        b.apply({"module.b": secret}, outputs={"url": secret * 2}, uses=["module.a"])
        a.release("module.old", forget=True)
        run = b.open(["module.b"])
        for data in (run.next_state({"module.a": secret}), f'{{"version":4,"serial":"{secret}"}}'.encode()):
            with pytest.raises(Exception, match=r"kept aside|malformed") as refusal:
                run.upload(data)
            seen.append(str(refusal.value))
        eventually(
            lambda: "leftover.pruned" in [each.headers["Polystate-Event"] for each in receiver.requests]
        )
    seen += [each.get_data(as_text=True) for each in receiver.requests]

    auditor = coordinator.token("auditor")
    seen += [send(coordinator, route, auditor, run).text for route in AUDITOR]
    pages = Visitor(coordinator.url, auditor).crawl("/console/states/prod", 150)
    assert all(reply.ok for reply in pages.values())
    seen += [*(reply.text for reply in pages.values()), coordinator.log]

    assert {
        "/console/states/prod/projects/a",
        "/console/states/prod/conflicts",
        "/console/jobs",
    } <= pages.keys()
    assert secret.encode() in coordinator.pull("prod")
    for hidden in (secret, a.token, auditor, run.credential, coordinator.admin_token):
        assert not [text for text in seen if hidden in text]
    logged = [json.loads(line) for line in coordinator.log.splitlines()[1:]]
    assert any(line.get("run") == run.id and line["request"] for line in logged)
