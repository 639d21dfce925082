"""Other runs' heartbeats, while a thousand runs wait or hundreds of uploads stall."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from benchmarks.measuring import cpu_seconds, judge
from benchmarks.workload import Bench
from tests.support.coordinators import Served
from tests.support.crowds import StalledUploads, Waiters, allow_many_sockets
from tests.support.live import Heartbeats, LiveProject
from tests.support.simulated import SimulatedProject
from tests.support.waiting import eventually

WAITERS, UPLOADS = 1000, 600
_PERIOD, _WINDOW, _OPENING, _SOCKET_SECONDS = 0.25, 15, 600, 10


class _Bystanders:
    """Two runs in the crowded state and two in another, with a heartbeat four times a second."""

    def __init__(self, coordinator: Served, state: str) -> None:
        self._runs = [
            LiveProject.at(coordinator, where, name, timeout=60, patience=0).open([f"module.{name}"])
            for where in (state, coordinator.new_state())
            for name in ("x", "y")
        ]

    @contextmanager
    def timed(self, when: str) -> Iterator[None]:
        with ExitStack() as stack:
            beats = [stack.enter_context(Heartbeats(run, _PERIOD)) for run in self._runs]
            yield
        for each in beats:
            each.join()
        # A slow answer also delays the heartbeats that were due meanwhile, so those count too.
        seconds = sorted(
            took - missed * _PERIOD
            for each in beats
            for took in each.seconds
            for missed in range(int(took / _PERIOD) + 1)
        )
        judge(f"p99 of heartbeats {when}, s", seconds[int(len(seconds) * 0.99)], at_most=1)
        print(
            f"    of {len(seconds)}; median {seconds[len(seconds) // 2]:.3f} s, slowest {seconds[-1]:.2f} s"
        )
        if failed := sum(each.failures for each in beats):
            judge("heartbeats that failed", failed, at_most=0)


def long_queues(bench: Bench) -> None:
    allow_many_sockets()
    for shape, is_chain in (("in one project", True), ("in as many projects, for one share's owner", False)):
        for database in bench.databases:
            print(f"{WAITERS} runs waiting {shape}, on {database}", flush=True)
            with bench.service(database) as coordinator:
                _queue(coordinator, is_chain)


def _queue(coordinator: Served, is_chain: bool) -> None:
    state, shared = coordinator.new_state(), {"shares": {"module.base": ["*"]}}
    owner = LiveProject.at(coordinator, state, "platform", timeout=60, patience=0)
    owner.apply({"module.base": 1}, exports={"module.base": {"cidr": "10.0.0.0/8"}}, **shared)
    bystanders, holder = _Bystanders(coordinator, state), owner.open(["module.base"], **shared)

    def asker(number: int) -> tuple[SimulatedProject, dict]:
        if is_chain:
            return owner, {"declared": ["module.base"], **shared}
        user = SimulatedProject(coordinator.url, coordinator.admin_token, state, f"p{number}")
        return user, {"declared": ["module.base", f"module.p{number}"], "uses": ["module.base"]}

    with Waiters(coordinator.port) as queue, Heartbeats(holder):
        began = time.monotonic()
        with bystanders.timed("while they arrive"), suppress(TimeoutError):
            for number in range(WAITERS):
                queue.add(*asker(number), seconds=began + _OPENING - time.monotonic())
        print(f"  {len(queue.all)} arrived in {time.monotonic() - began:.0f} s")

        with bystanders.timed("while they wait"):
            cpu, polls = cpu_seconds(coordinator), sum(each.polls for each in queue.all)
            time.sleep(_WINDOW)
            cpu, polls = cpu_seconds(coordinator) - cpu, sum(each.polls for each in queue.all) - polls
        print(f"  coordinator's CPU: {cpu / _WINDOW:.0%} of a core, for {polls / _WINDOW:.0f} polls a second")
        judge("runs that are waiting", sum(each.status == "waiting" for each in queue.all), at_least=WAITERS)

        with bystanders.timed("while they start"):
            began = time.monotonic()
            try:
                holder.finish(published=["module.base"])
                first = eventually(
                    lambda: min(filter(None, (each.started for each in queue.all)), default=0), 30
                )
                print(f"  the next one starts {first - began:.2f} s after the holder asks to finish")
            except Exception as problem:
                print(
                    f"  none has started after {time.monotonic() - began:.0f} s: {type(problem).__name__} (MISSED)"
                )
            time.sleep(5)
            statuses = Counter(each.status for each in queue.all)
        print(f"  5 s later: {dict(statuses)}", flush=True)


def stalled_uploads(bench: Bench) -> None:
    allow_many_sockets()
    for database in bench.databases:
        print(f"{UPLOADS} uploads stalled half way, on {database}", flush=True)
        with bench.service(database, POLYSTATE_SOCKET_SECONDS=_SOCKET_SECONDS) as coordinator:
            _stall(coordinator)


def _stall(coordinator: Served) -> None:
    state = coordinator.new_state()
    runs = [coordinator.project(state, f"p{number}").open([f"module.p{number}"]) for number in range(30)]
    states = {run: run.next_state({f"module.{run.project.name}": 200}) for run in runs}
    bystanders = _Bystanders(coordinator, state)
    with StalledUploads(coordinator.port) as uploads:
        with bystanders.timed("while they stall and time out"):
            for number in range(UPLOADS):
                run = runs[number % len(runs)]
                uploads.add(run, states[run])
            with suppress(AssertionError):
                eventually(lambda: len(uploads.answers()) == UPLOADS, 3 * _SOCKET_SECONDS)
            time.sleep(1)
        judge("uploads answered with 503", uploads.answers().count(503), at_least=UPLOADS)
