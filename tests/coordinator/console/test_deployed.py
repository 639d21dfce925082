"""The console on PostgreSQL, S3 and Redis, with two coordinators and a worker."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.coordinators import Production
from tests.support.listener import Listener
from tests.support.pages import Visitor, ask, follow, press, text

pytestmark = pytest.mark.slow


def test_of_two_admins_at_once_one_acts_and_the_other_is_asked_again(production, effort):
    state = production.new_state()
    owner, rivals = production.project(state, "owner"), ["ann", "ben"]
    asker, _ = (production.project(state, name) for name in rivals)
    tokens = [
        production.admin("POST", "/v1/tokens", {"role": "admin", "name": name})["token"] for name in rivals
    ]
    admins, pages = list(map(Visitor, production.urls, tokens)), f"/console/states/{state}"
    addresses = [f"module.m{number}" for number in range(2 * effort)]
    owner.apply(dict.fromkeys(addresses, 1))

    def at_once(path, query, fields):
        start = threading.Barrier(2)

        def send(admin, name):
            form = admin.form(path + query.format(name)) | {
                "project": name,
                "note": f"Note of {name}",
                **fields,
            }
            start.wait(60)
            return admin.post(path, form)

        with ThreadPoolExecutor(2) as pool:
            replies = dict(zip(rivals, pool.map(send, admins, rivals), strict=True))
        winner, loser = sorted(rivals, key=lambda name: replies[name].status_code)
        assert (replies[winner].status_code, replies[loser].status_code) == (200, 409)
        assert f"Note of {loser}" in replies[loser].text
        return winner

    for address in addresses:
        ask(asker, address)
        number = production.api.conflicts(state)[0].id
        winner = at_once(f"{pages}/conflicts/{number}", "", {})
        resolved = production.api.conflicts(state, status="resolved")[0]
        assert (resolved.id, resolved.resolved_by[:3], resolved.note) == (number, winner, f"Note of {winner}")

        winner = at_once(f"{pages}/assign", f"?address={address}&project={{}}", {"address": address})
        assert [row.project for row in production.api.owners(state, address)] == [winner]
        [event] = production.api.audit(state=state, address=address, kind="claim.transferred")
        assert (event.actor[:3], event.projects) == (winner, [winner, "owner"])
    member = Visitor(production.urls[1], production.person("cy", [state], ["own*", "ann"]))
    assert "Note of" in member.get(f"{pages}/conflicts?status=resolved").text
    assert addresses[0] in member.get(f"{pages}/projects/owner").text


def test_failed_job_is_named_in_words_and_can_be_retried_or_dismissed(production_env, sign_in, eventually):
    with (
        Production(production_env | {"POLYSTATE_JOB_RETRY_SECONDS": 3600}) as deployed,
        Listener() as receiver,
    ):
        deployed.new_state("prod")
        receiver.statuses = [500, 500]
        deployed.admin("POST", "/v1/webhooks", {"url": receiver.url, "events": ["conflict.opened"]})
        deployed.project("prod", "proxy").apply({"module.a": 1, "module.b": 1})
        ask(deployed.project("prod", "nexus"), "module.a", "module.b")
        eventually(lambda: len([*deployed.api.jobs(failing=True)]) == 2)
        second, first = deployed.api.jobs(failing=True)
        page = sign_in(deployed)
        follow(page, "Jobs 2")
        late = page.context.new_page()
        late.goto(page.url)
        assert f"Send conflict.opened (prod, nexus, module.b) to {receiver.url[7:]}" in text(page)

        press(page, f"Retry job {first.id}")
        eventually(lambda: deployed.api.job(first.id).status == "done")
        press(late, f"Dismiss job {first.id}")
        assert "is done now" in text(late, "[role=alert]")
        follow(page, "Failing")
        press(page, f"Dismiss job {second.id}")
        follow(page, "Failing")

        assert "No failing jobs" in text(page)
        assert (deployed.api.job(second.id).status, len(receiver.requests)) == ("cancelled", 3)
        assert [each.kind for each in deployed.api.audit(kind="job", actor="admin")] == [
            "job.dismissed",
            "job.retried",
        ]
