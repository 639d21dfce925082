"""No acknowledged write may be lost, and no healthy run may lose its turn, whatever fails: ./dev soak"""

import argparse
import random
import shutil
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measuring import put_lag
from benchmarks.soak.clients import HARMS, PATIENCE, Ledger, work
from benchmarks.soak.deployment import CLIENT_TIMEOUT, LEASE, Deployment
from benchmarks.soak.faults import faults
from tests.support.live import LiveProject
from tests.support.signs import timeouts_in
from tests.support.waiting import eventually

DEAD = "dead"  # the project whose clients vanish


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--writes", type=int, default=20_000, help="in all, at the least")
    parser.add_argument("--states", type=int, default=2)
    parser.add_argument("--projects", type=int, default=12, help="in each state, with two clients each")
    parser.add_argument("--rounds", type=int, default=1, help="how often each fault strikes")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the faults with this in their name")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the processes' logs there")
    return parser.parse_args()


def project(service: Deployment, state: str, name: str) -> LiveProject:
    token = service.admin.token("apply", state, name)
    return LiveProject(service.urls, token, state, name, timeout=CLIENT_TIMEOUT, patience=PATIENCE)


def await_writes(ledger: Ledger, count: float, working: list[Future]) -> None:
    while (before := ledger.counts["writes"]) < count:
        eventually(lambda: ledger.counts["writes"] > before, PATIENCE)
        for each in working:
            if each.done():
                each.result()


def soak(service: Deployment, states: list[str], ledger: Ledger, args: argparse.Namespace) -> Counter[str]:
    """Spreads the faults evenly over the writes, and returns how often each struck."""
    chance, over, struck = random.Random(args.seed), threading.Event(), Counter[str]()
    known = {name: fault for name, fault in faults(service, chance).items() if args.only in name}
    if not known:
        sys.exit(f"No fault has {args.only!r} in its name.")
    order = [name for _ in range(args.rounds) for name in chance.sample(list(known), len(known))]
    projects = [project(service, state, f"p{number}") for state in states for number in range(args.projects)]
    # With two clients, a rival always waits to take over from a run that loses its lease.
    clients = [*projects, *(each.second_line() for each in projects)]
    with ThreadPoolExecutor(len(clients)) as pool:
        working = [
            pool.submit(work, each, ledger, random.Random(chance.random()), over, slow=each.name == "p0")
            for each in clients
        ]
        try:
            for number, name in enumerate(order, 1):
                due = args.writes * number / (len(order) + 1)
                await_writes(ledger, max(due, ledger.counts["writes"] + 1), working)
                ledger.fault = name
                ledger.say(name)
                known[name]()
                struck[name] += 1
            await_writes(ledger, max(args.writes, ledger.counts["writes"] + 1), working)
        finally:
            over.set()
    for each in working:
        each.result()
    return struck


def check_afterwards(service: Deployment, states: list[str], ledger: Ledger) -> None:
    api = service.admin.api
    ledger.fault = "the last fault"
    eventually(lambda: not put_lag(service.admin), PATIENCE)
    for state in states:
        ledger.check_file(state)
        # A later write hides a lost one from the file, but not from the history.
        versions = Counter(f"module.{row.project}" for row in api.history(state, limit=None))
        for address, number in ledger.expected(state).items():
            if versions[address] < number:
                ledger.harm("lost", f"{state} has {versions[address]} versions of {address}, not {number}")
        for conflict in api.conflicts(state, status="all"):
            ledger.harm("failed", f"{state} has a conflict of kind {conflict.kind}")
        for event in api.audit(state=state, kind="run.abandoned", limit=None):
            if event.project != DEAD:
                ledger.harm("lapsed", f"run {event.run} lost its lease at {event.at:%T}")

    # A service that never ended a lease would pass all of the above. Only the workers can end this one.
    dead = project(service, states[0], DEAD).open([f"module.{DEAD}"])
    deadline = time.monotonic() + 12 * LEASE
    while next(api.runs(states[0], project=DEAD)).status != "abandoned":
        if time.monotonic() > deadline:
            ledger.harm("failed", f"run {dead.id} sends no heartbeats, and keeps its lease")
            break
        time.sleep(1)

    for coordinator in service.coordinators:
        for _ in range(coordinator.log.count("Unexpected failure")):
            ledger.harm("failed", "a coordinator logged an unexpected failure")


def keep_logs(service: Deployment, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, process in enumerate([*service.coordinators, *service.workers, service.postgres], 1):
        shutil.copy(process.folder / "output.log", folder / f"{number}-{type(process).__name__.lower()}.log")


def main() -> None:
    args = arguments()
    with ExitStack() as stack:
        service = Deployment(stack)
        if args.logs:
            stack.callback(keep_logs, service, args.logs)
        ledger, states = Ledger(service), [service.admin.new_state(f"s{n}") for n in range(args.states)]
        ledger.waiting_for_puts = states[1::2]
        for state in ledger.waiting_for_puts:
            service.admin.api.set_state(state, waits_for_put=True)
        struck = soak(service, states, ledger, args)
        check_afterwards(service, states, ledger)
        timeouts = Counter(
            part for each in service.coordinators + service.workers for part in timeouts_in(each.log)
        )
        ledger.say("done")

    harms = {kind: ledger.counts[kind] for kind in HARMS}
    tables = {
        "faults": dict(sorted(struck.items())),
        "waits that ran into their bound": timeouts,
        "done": {what: ledger.counts[what] for what in ("writes", "runs", "runs longer than a lease")},
        "harm": harms,
    }
    for title, table in tables.items():
        print(f"{title}:", *(f"{count:7}  {what}" for what, count in table.items()), sep="\n")
    sys.exit(any(harms.values()))


main()
