import socket
from contextlib import ExitStack

import requests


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
    eventually(lambda: not is_full())
    run.write({"module.a": "1"})
