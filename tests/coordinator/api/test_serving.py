import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest
import requests

from polystate import Coordinator
from polystate_core.errors import Refused, Unauthenticated
from polystate_core.webhooks import NewWebhook
from tests.support import tools
from tests.support.listener import Listener


def test_heartbeats_pass_when_stalled_requests_take_all_other_room(start_coordinator, eventually):
    coordinator = start_coordinator(POLYSTATE_MAX_CONNECTIONS=8)
    run = coordinator.project(coordinator.new_state(), "a").open(["module.a"])
    begun = (
        f"POST /v1/runs/{run.id}/tfstate HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {run.credential}\r\n"
        "Content-Length: 100\r\n\r\n{"
    )

    def is_full():
        return "POLYSTATE_MAX_CONNECTIONS" in requests.get(f"{coordinator.url}/v1/openapi.json").text

    with ExitStack() as stalled:

        def stall_one_more():
            stalled.enter_context(socket.create_connection(("127.0.0.1", coordinator.port))).sendall(
                begun.encode()
            )
            return is_full()

        eventually(stall_one_more)
        assert run.heartbeat()["status"] == "running"
        assert requests.get(f"{coordinator.url}/healthz").ok
    eventually(lambda: not is_full())
    run.write({"module.a": "1"})


def test_early_refusal_reaches_a_client_that_is_still_sending(served):
    for _ in range(4):
        with pytest.raises(Unauthenticated):
            Coordinator(served.url, "pst_wrong").import_state("big", b" " * 30_000_000)


def test_stopping_coordinator_vouches_for_no_heartbeat_and_finishes_its_webhook(
    start_coordinator, proxy_to, eventually
):
    coordinator = start_coordinator(POLYSTATE_LEASE_SECONDS=4)

    def ask(query):
        with closing(sqlite3.connect(coordinator.folder / "data" / "records.sqlite")) as records:
            return records.execute(query).fetchall()

    with Listener() as receiver:
        proxy, state = proxy_to(receiver), coordinator.new_state()
        coordinator.api.add_webhook(NewWebhook(proxy.route(receiver.url), events=["conflict.opened"]))
        with proxy.stalled():
            coordinator.project(state, "a").register(["module.a"])
            with pytest.raises(Refused):
                coordinator.project(state, "b").register(["module.a"])
            eventually(lambda: proxy.held)
            coordinator.process.terminate()
            eventually(lambda: "Handling signal: term" in coordinator.log)
            eventually(lambda: ask("SELECT 1 FROM processes WHERE seen_at < datetime('now', '-2 seconds')"))
            assert coordinator.is_running
        assert coordinator.process.wait(60) == 0

    assert ask("SELECT status FROM jobs WHERE name = 'webhook'") == [("done",)]


@pytest.mark.thorough
def test_few_open_files_lower_the_connections_and_say_so(start_coordinator, tmp_path):
    limited = tmp_path / "polystate"
    limited.write_text(f'#!/bin/sh\nulimit -n 428\nexec {tools.POLYSTATE} "$@"\n')
    limited.chmod(0o755)
    coordinator = start_coordinator(program=limited)

    with ExitStack() as crowd:
        for _ in range(500):
            crowd.enter_context(socket.create_connection(("127.0.0.1", coordinator.port)))
    coordinator.new_state()

    assert "serves 100 requests at once" in coordinator.log
    assert coordinator.log.count("Booting worker") == 1
