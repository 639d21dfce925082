"""A heartbeat whose connection stalls is sent again on another, long before the usual timeout."""

import threading

import pytest
from flask import request

from polystate import Coordinator, Project
from polystate._run.run import Run
from polystate_core.wire import Checkout


@pytest.mark.parametrize(
    "waits", [False, pytest.param(True, marks=pytest.mark.thorough)], ids=["running", "waiting"]
)
def test_stalled_heartbeat_is_sent_again(make_prod, make_team, monkeypatch, eventually, waits):
    monkeypatch.setenv("POLYSTATE_TIMEOUT_SECONDS", "0")  # no other bound can end the wait
    prod = make_prod(POLYSTATE_LEASE_SECONDS=4)
    app, ports, released = prod.coordinator.app, [], threading.Event()
    holder = prod.project("a").open(["module.a"])
    if not waits:
        holder.finish()

    def stall_the_first():
        if request.path == f"/v1/runs/{run.id}/heartbeat":
            ports.append(request.environ["REMOTE_PORT"])
            if len(ports) == 1:
                released.wait()

    def work():
        with run:
            released.wait()

    manifest = Project.load(make_team(prod.coordinator, state="prod").repo("a", "").folder).manifest
    coordinator = Coordinator(prod.coordinator.url, holder.project.token)
    run = Run(
        coordinator, manifest, print, 60, mode="apply", command="apply", checkout=Checkout(["module.a"])
    )
    app.before_request_funcs[None].insert(0, stall_the_first)
    working = threading.Thread(target=work)
    working.start()
    try:
        eventually(lambda: len(set(ports)) > 1)
        if waits:
            holder.finish()
    finally:
        released.set()
        working.join()

    assert {row["id"]: row["status"] for row in prod.get("runs")}[run.id] == "done"
