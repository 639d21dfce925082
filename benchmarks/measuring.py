"""Timing commands, and putting the results in words."""

import re
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

from tests.support.coordinators import Served
from tests.support.repos import run

MB = 10**6


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # of the largest process
    output: str = ""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, max(self.peak_bytes, other.peak_bytes))


# A child's peak starts at its parent's, so the parent is a small process of its own.
_STOPWATCH = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - began, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def timed(command: Sequence[str], folder: Path, env: Mapping[str, str]) -> Cost:
    output, seconds, peak = run(
        [sys.executable, "-S", "-c", _STOPWATCH, *command], cwd=folder, env=env
    ).out.rsplit(" ", 2)
    return Cost(float(seconds), int(peak), output)


def median(costs: Sequence[Cost]) -> float:
    return statistics.median(each.seconds for each in costs)


def spread(costs: Sequence[Cost]) -> str:
    seconds = [each.seconds for each in costs]
    return f"{median(costs):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def put_lag(coordinator: Served) -> float:
    """The greatest of any state, from the metrics."""
    headers = {"Authorization": f"Bearer {coordinator.admin_token}"}
    text = requests.get(f"{coordinator.url}/metrics", headers=headers, timeout=60).text
    return max(map(float, re.findall(r"^polystate_put_lag_seconds\S* (\S+)", text, re.MULTILINE)))


def await_put(coordinator: Served) -> None:
    while put_lag(coordinator):
        time.sleep(0.2)


def memory_of(process: psutil.Process) -> int:
    """The most that it has held. Linux only."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024


def peak_of(coordinator: Served) -> int:
    [process] = psutil.Process(coordinator.process.pid).children()
    return memory_of(process)


def cpu_seconds(coordinator: Served) -> float:
    [process] = psutil.Process(coordinator.process.pid).children()
    return sum(process.cpu_times()[:2])


def judge(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    met = value <= at_most if at_most is not None else value >= (at_least or 0)
    target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
    print(f"  {what}: {value:.2f} (target: {target}; {'met' if met else 'MISSED'})", flush=True)


def judge_memory(peak: int, size: int) -> None:
    judge("coordinator's peak, MB", peak / MB, at_most=round(3 * size / MB + 150))
