import hashlib
import hmac
from contextlib import suppress

import pytest
from sqlalchemy import update

from polystate_coordinator.records import Job, Webhook
from polystate_core.errors import Invalid, Refused
from polystate_core.webhooks import TOPICS, NewWebhook
from tests.support.listener import Listener


@pytest.fixture
def receiver():
    with Listener() as started:
        yield started


def dispute(prod, address="module.a"):
    prod.project("a").register([address.partition("[")[0]])
    with suppress(Refused):
        prod.project("b").register([address.partition("[")[0]], owns=[address])


def test_each_event_is_sent_once_and_signed(make_prod, make_team, receiver):
    prod = make_prod(POLYSTATE_GRACE_SECONDS=0, POLYSTATE_DRIFT_SECONDS=0.000001)
    admin = make_team(prod.coordinator, state="prod").admin
    secret = admin("admin", "webhook", "add", receiver.url).out.strip()
    prod.coordinator.new_state("quiet")
    admin("admin", "webhook", "add", receiver.url, "--state", "quiet")

    dispute(prod)
    c = prod.project("c")
    c.apply({"module.c": 1, "module.old": 1}, exports={"module.c": {"id": "1"}}, shares={"module.c": ["*"]})
    c.release("module.old", forget=True)
    c.open(["module.c"], mode="plan").record(drifted=["module.c.terraform_data.this[0]"])
    prod.lapse(c.open(["module.c"]))
    prod.run_jobs()
    prod.run_jobs()

    sent = [each.json["kind"] for each in receiver.requests if each.json["project"] != "a"]
    assert sorted(sent) == sorted(TOPICS)
    for each in receiver.requests:
        signed = f"{each.headers['Polystate-Timestamp']}.".encode() + each.data
        assert (
            each.headers["Polystate-Signature"]
            == f"sha256={hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest()}"
        )


def test_failed_delivery_is_visible_and_retried_and_follows_no_redirect(make_prod, receiver, eventually):
    prod = make_prod(POLYSTATE_JOB_RETRY_SECONDS=0.01)
    prod.coordinator.admin("POST", "/v1/webhooks", {"url": f"{receiver.url}/hook"})
    receiver.statuses = [500, 307]
    dispute(prod)

    prod.run_jobs()
    [job] = prod.coordinator.api.jobs(failing=True)
    assert "HTTP 500" in job.error
    eventually(lambda: prod.run_jobs() or prod.coordinator.api.job(job.id).status == "done")

    assert [(each.path, each.data) for each in receiver.requests] == [
        ("/hook", receiver.requests[0].data)
    ] * 3


def test_delivery_is_given_up_after_eight_attempts(make_prod, receiver, eventually):
    prod = make_prod(POLYSTATE_JOB_RETRY_SECONDS=0.001)
    prod.coordinator.admin("POST", "/v1/webhooks", {"url": receiver.url})
    receiver.statuses = [500] * 20
    dispute(prod)

    eventually(lambda: prod.run_jobs() or next(prod.coordinator.api.jobs()).status == "failed")

    assert len(receiver.requests) == 8


def test_slack_body_keeps_users_text_as_text(prod, receiver):
    prod.coordinator.admin("POST", "/v1/webhooks", {"url": receiver.url, "format": "slack"})
    dispute(prod, 'module.a["<!channel>"]')
    prod.run_jobs()
    assert 'b asked for module.a["&lt;!channel&gt;"]' in receiver.requests[0].json["text"]


def test_address_must_be_http(prod):
    with pytest.raises(Invalid):
        prod.coordinator.admin("POST", "/v1/webhooks", {"url": "not a url"})


def test_removed_webhooks_events_are_cancelled_and_reach_no_other(prod, receiver):
    api = prod.coordinator.api
    prod.coordinator.new_state("other")
    old = api.add_webhook(NewWebhook(f"{receiver.url}/old"))
    dispute(prod)

    api.remove_webhook(old.id)
    new = api.add_webhook(NewWebhook(f"{receiver.url}/new", "other"))
    prod.run_jobs()

    assert (new.id != old.id, receiver.requests) == (True, [])
    assert [job.status for job in api.jobs() if job.name == "webhook"] == ["cancelled"]
    assert [job["status"] for job in prod.coordinator.admin("GET", "/v1/jobs")] == ["failed"]


def test_job_from_before_an_id_was_reused_is_cancelled(prod, receiver):
    api = prod.coordinator.api
    old = api.add_webhook(NewWebhook(receiver.url))
    dispute(prod)
    api.remove_webhook(old.id)
    api.add_webhook(NewWebhook(receiver.url))
    with prod.stack.database.write() as db:  # as release 1 left it
        db.execute(update(Webhook).values(id=old.id))
        db.execute(update(Job).values(status="queued"))

    prod.run_jobs()

    assert (receiver.requests, next(api.jobs()).status) == ([], "cancelled")
