"""How soon a request that is too large is refused, and how much memory that takes."""

import json
import secrets
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

from benchmarks.measuring import MB, judge, peak_of
from benchmarks.workload import Bench
from polystate_coordinator.settings import Settings
from tests.support.coordinators import Served
from tests.support.crowds import has_news, head, status_from

CLAIMS = 300_000
_PIECE = b" " * 2**20


def _send(
    coordinator: Served, start: bytes, unknown: Iterable[bytes], rest: Iterable[bytes]
) -> tuple[int, float]:
    """The status and the seconds to it. The clock starts after `unknown`, which could still be within the limit."""
    with socket.create_connection(("127.0.0.1", coordinator.port), timeout=120) as line:
        line.sendall(start)
        for pieces in (unknown, rest):
            began = time.perf_counter()
            with suppress(ConnectionError):  # it need not listen to the end
                for piece in pieces:
                    if has_news(line):
                        break
                    line.sendall(piece)
        return status_from(line), time.perf_counter() - began


def _requests(coordinator: Served) -> dict[str, tuple[bytes, list[bytes], list[bytes]]]:
    project = coordinator.project(coordinator.new_state(), "a")
    run = project.open(["module.a"])
    run.write({"module.a": 1})
    checkout = {"checkout": {"declared": [f"module.m{number}" for number in range(CLAIMS)]}}
    opening = {"id": secrets.token_hex(6), "credential": secrets.token_hex(24), "mode": "apply", **checkout}
    found = {}
    for name, path, body in (("a run", "runs", opening), ("a registration", "register", checkout)):
        data = json.dumps(body).encode()
        start = head(f"{project.path}/{path}", project.token, f"Content-Length: {len(data)}")
        found[f"{name} with {CLAIMS:,} claims"] = (start, [], [data])
    for name, path, token, limit in (
        ("a request", f"{project.path}/runs", project.token, Settings().max_request_mb),
        ("an upload", f"/v1/runs/{run.id}/tfstate", run.credential, Settings().max_upload_mb),
    ):
        announced = head(path, token, f"Content-Length: {2 * limit * len(_PIECE)}")
        found[f"{name} of {2 * limit} MB, announced"] = (announced, [], [_PIECE] * 2 * limit)
        half, chunked = [b"%x\r\n%s\r\n" % (len(_PIECE), _PIECE)] * limit, "Transfer-Encoding: chunked"
        found[f"{name} of {2 * limit} MB, chunked"] = (
            head(path, token, chunked),
            half,
            [*half, b"0\r\n\r\n"],
        )
    return found


def refusals(bench: Bench) -> None:
    for database in bench.databases:
        print(f"Oversized requests, on {database}", flush=True)
        with bench.service(database) as coordinator:
            warm_up = coordinator.project(coordinator.new_state(), "a")
            for name, request in _requests(coordinator).items():
                coordinator.restart()  # or it would use again the memory that the last one took
                warm_up.apply({"module.a": name})
                before = peak_of(coordinator)
                status, seconds = _send(coordinator, *request)
                print(f"  {name}: HTTP {status}{'' if status in (400, 413, 422, 429) else ' (MISSED)'}")
                judge("  seconds", seconds, at_most=1)
                judge("  more memory, MB", (peak_of(coordinator) - before) / MB, at_most=100)
