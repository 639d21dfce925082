"""A working day of 1,000 projects in one state, played without its pauses."""

import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from benchmarks.measuring import MB, await_put, cpu_seconds, judge, judge_memory, memory_of, peak_of, put_lag
from benchmarks.workload import Bench
from polystate_core.state import statefile
from tests.support.coordinators import Served, Worker, production_settings
from tests.support.pages import publish
from tests.support.simulated import SimulatedProject

PROJECTS, CLIENTS = 1000, 4
PLANS_PER_APPLY = 4


class Day:
    """Each project makes the calls of the client and of Terraform, which reads its slice twice."""

    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timing(self, what: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[what].append(time.perf_counter() - began)

    def change(self, project: SimulatedProject, turn: int) -> None:
        declared = ["module.base", f"module.{project.name}"]
        for _ in range(PLANS_PER_APPLY):
            with self.timing("a plan's calls"):
                run = project.open(declared, mode="plan", uses=declared[:1]).wait()
                run.read(), run.read()
                saved = run.record(has_changes=True)
                run.finish()
        with self.timing("an apply's calls"):
            run = project.open(request={"plan": saved}).wait()
            run.read()
            served = run.read()
            changed = served.replace(_mark(turn - 1), _mark(turn))
            with self.timing("its upload"):
                run.upload(re.sub(rb'"serial": \d+', b'"serial": %d' % (run.serial + 1), changed, count=1))
            run.finish()


def _mark(turn: int) -> bytes:
    """As it stands in 20 instances of each module."""
    return b"/16 %d " % turn


def _projects(coordinator: Served) -> list[SimulatedProject]:
    for number, name in enumerate(["platform", *(f"m{number}" for number in range(PROJECTS))]):
        asked = {"address": f"module.{name if number else 'base'}", "project": name}
        coordinator.admin("POST", "/v1/states/prod/assign", asked)
    coordinator.api.finish_adoption("prod")
    publish(coordinator.project("prod", "platform"))
    return [coordinator.project("prod", f"m{number}") for number in range(PROJECTS)]


def one_day(bench: Bench) -> None:
    data, day, over = bench.shared_state(PROJECTS), Day(), threading.Event()
    applies = PROJECTS * bench.rounds
    print(
        f"{PROJECTS} projects in {len(data) / MB:.0f} MB: {applies * PLANS_PER_APPLY} plans, {applies} applies",
        flush=True,
    )
    env = production_settings(bench.postgres, bench.redis, bench.minio)
    with Served(**env) as coordinator, Worker(**env) as worker, ThreadPoolExecutor(CLIENTS + 1) as pool:
        coordinator.api.import_state("prod", data)
        projects = _projects(coordinator)

        def watch() -> None:
            while not over.wait(5):
                day.seconds["the file's lag"].append(put_lag(coordinator))
                with day.timing("`owners`"):
                    coordinator.api.owners("prod")

        watching, began, cpu = pool.submit(watch), time.perf_counter(), cpu_seconds(coordinator)
        try:
            for turn in range(1, bench.rounds + 1):
                random.Random(turn).shuffle(projects)
                list(pool.map(day.change, projects, [turn] * PROJECTS))
        finally:
            over.set()
        watching.result()
        print(
            f"  {time.perf_counter() - began:.0f} s, and {cpu_seconds(coordinator) - cpu:.0f} s of coordinator CPU"
        )
        for what, seconds in day.seconds.items():
            median, p99 = (sorted(seconds)[int(len(seconds) * part)] for part in (0.5, 0.99))
            print(f"  {what}: median {median:.2f} s, p99 {p99:.2f} s, most {max(seconds):.2f} s")
        await_put(coordinator)
        judge_memory(peak_of(coordinator), len(data))
        print(f"  worker's peak: {memory_of(psutil.Process(worker.process.pid)) / MB:.0f} MB")
        entries = statefile.parse(coordinator.pull("prod")).entries().values()
        judge(
            "projects whose last write is lost",
            PROJECTS - sum(_mark(bench.rounds) in e.raw for e in entries),
            at_most=0,
        )
