"""Timing commands, and putting the results in words."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.coordinators import Served

MB = 10**6


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # of the largest process
    output: str = ""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, max(self.peak_bytes, other.peak_bytes))


def timed(command: Sequence[str], folder: Path, env: Mapping[str, str]) -> Cost:
    # A child starts out with its parent's peak, so `time`-like accounting is left to a small shell.
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{output.read()[-3000:]}")
        return Cost(seconds, usage.ru_maxrss * 1024, output.read())


def median(costs: Sequence[Cost]) -> float:
    return statistics.median(each.seconds for each in costs)


def spread(costs: Sequence[Cost]) -> str:
    seconds = [each.seconds for each in costs]
    return f"{median(costs):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def peak_of(coordinator: Served) -> int:
    """The most memory that its serving process has held. Linux only."""
    [process] = psutil.Process(coordinator.process.pid).children()
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024


def judge(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    met = value <= at_most if at_most is not None else value >= (at_least or 0)
    target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
    print(f"  {what}: {value:.2f} (target: {target}; {'met' if met else 'MISSED'})", flush=True)
