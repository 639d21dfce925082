"""Many projects at once, and many states."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import MB, await_put, judge, judge_memory, peak_of
from benchmarks.workload import Bench
from tests.support.repos import call
from tests.support.simulated import SimulatedRun

_WAITS = """
resource "terraform_data" "slow" {
  provisioner "local-exec" { command = "sleep 10" }
}
"""


def slow_applies(bench: Bench) -> None:
    print("20 projects that use one share, each with an apply that waits 10 s", flush=True)
    with bench.service() as coordinator:
        team = bench.team(coordinator)
        team.platform()
        code = {f"p{number}": call("base", "./base") + call(f"p{number}", "./slow") for number in range(20)}
        repos = [
            team.repo(name, text, uses=["module.base"]).write(_WAITS, "slow/main.tf")
            for name, text in code.items()
        ]
        for repo in repos:
            repo.run("init")
        began = time.perf_counter()
        for started in [repo.start("apply", "-auto-approve") for repo in repos]:
            started.finish()
        seconds = time.perf_counter() - began
        print(f"  all done after {seconds:.1f} s, with {len(team.entries()) - 1} of 20 in the state")
    judge("times sooner than the 200 s that one lock needs at the least", 200 / seconds, at_least=8)


def many_writers(bench: Bench) -> None:
    data = bench.shared_state(100)
    print(f"200 simulated projects writing at once to a state of {len(data) / MB:.0f} MB", flush=True)
    with bench.service() as coordinator, ThreadPoolExecutor(200) as pool:
        team = bench.team(coordinator, data)
        runs = [coordinator.project(team.state, f"p{n}").open([f"module.p{n}"]) for n in range(201)]
        watcher, uploads = (
            runs.pop(),
            {run: run.next_state({f"module.{run.project.name}": 20}) for run in runs[:200]},
        )
        together = threading.Barrier(201)

        def write(run: SimulatedRun) -> None:
            together.wait()
            run.upload(uploads[run])

        writes, beats = [pool.submit(write, run) for run in runs], []
        together.wait()
        began = time.perf_counter()
        while not all(each.done() for each in writes):
            sent = time.perf_counter()
            watcher.heartbeat()
            beats.append(time.perf_counter() - sent)
            time.sleep(0.05)
        seconds, peak = time.perf_counter() - began, peak_of(coordinator)
        failed = [problem for each in writes if (problem := each.exception())]
        await_put(coordinator)
        print(
            f"  all answered after {seconds:.1f} s, and in the file after {time.perf_counter() - began:.1f} s"
        )
        judge("writes a second", 200 / seconds, at_least=30)
        print(
            f"  heartbeats meanwhile: median {sorted(beats)[len(beats) // 2]:.2f} s, slowest {max(beats):.2f} s"
        )
        print(*{f"  failed: {problem!r}\n" for problem in failed}, sep="", end="")
        judge("writes failed or lost", len(failed) + 200 - len(team.entries("module.p")), at_most=0)
        judge_memory(peak, len(data))


def many_states(bench: Bench) -> None:
    data = bench.shared_state(100)
    print(f"One write to each of 48 states of {len(data) / MB:.0f} MB", flush=True)
    with bench.service() as coordinator:
        for number in range(1, 49):
            coordinator.project(bench.team(coordinator, data).state, "new").apply({"module.new": 1})
            if number % 16 == 0:
                print(f"  coordinator's peak after {number}: {peak_of(coordinator) / MB:.0f} MB", flush=True)
