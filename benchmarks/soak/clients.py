"""Clients that count upwards in their part of a state, and note whatever should never happen to them."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

import requests
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.soak.deployment import LEASE, Deployment
from polystate_core.errors import PolystateError, Unavailable, WrongMoment
from tests.support.live import Heartbeats, LiveProject, await_turn
from tests.support.simulated import SimulatedRun, contents_of
from tests.support.waiting import eventually

PATIENCE = 180
HARMS = ("lost", "superseded", "cancelled", "lapsed", "failed")


class Ledger:
    """What the clients were told. Each write is one more than what its run was served."""

    def __init__(self, service: Deployment) -> None:
        self.counts = Counter[str]()
        self.fault = "no fault yet"
        self.waiting_for_puts: list[str] = []
        self._service, self._began = service, time.monotonic()
        self._acknowledged: dict[str, dict[str, int]] = {}
        self._lock = threading.Lock()

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def harm(self, kind: str, detail: str) -> None:
        self.count(kind)
        if self.counts[kind] <= 20:
            self.say(f"  {kind.upper()} after '{self.fault}': {detail}")

    def say(self, text: str) -> None:
        with self._lock:
            print(
                f"{time.monotonic() - self._began:4.0f} s {self.counts['writes']:6} writes  {text}",
                flush=True,
            )

    def acknowledge(self, state: str, address: str, number: int) -> None:
        with self._lock:
            self._acknowledged.setdefault(state, {})[address] = number
            self.counts["writes"] += 1

    def expected(self, state: str) -> dict[str, int]:
        with self._lock:
            return dict(self._acknowledged.get(state, {}))

    def compare(self, where: str, expected: dict[str, int], data: bytes) -> None:
        found = contents_of(data)
        for address, number in expected.items():
            if int(found.get(address, 0)) < number:
                self.harm("lost", f"{where} has {address} at {found.get(address)}, not {number}")

    def check_file(self, state: str, *, with_patches: bool = False) -> None:
        def fetch() -> bytes | None:
            try:
                return (self._service.stored_with_patches if with_patches else self._service.stored)(state)
            except (BotoCoreError, ClientError, Unavailable):
                return None  # the storage has been killed

        expected = self.expected(state)
        self.compare(f"the file of {state}", expected, eventually(fetch, PATIENCE))


def work(
    project: LiveProject, ledger: Ledger, chance: random.Random, over: threading.Event, slow: bool
) -> None:
    """One run after another. A `slow` project's runs each last longer than a lease."""
    while not over.is_set():
        try:
            run = await_turn(project.open([f"module.{project.name}"]), 2 * PATIENCE)
            if run.state["status"] != "running":
                ledger.harm("cancelled", f"run {run.id} was {run.state['status']} before it began")
                continue
            began = time.monotonic()
            with Heartbeats(run) as beats:
                pauses = [chance.uniform(0.6, 1.2) * LEASE] * 2 if slow else [0] * chance.randint(1, 50)
                was_kept_aside = _write(run, ledger, pauses, over)
            if was_kept_aside or beats.superseded:
                ledger.harm("superseded", f"run {run.id} of {project.state}")
            if was_kept_aside:
                with suppress(PolystateError):  # a kept write would block the project for good
                    project.recover(run.id, discard=True)
            run.finish()
            ledger.count("runs")
            if time.monotonic() - began > LEASE:
                ledger.count("runs longer than a lease")
        except (PolystateError, requests.RequestException, AssertionError) as problem:
            ledger.harm("failed", f"{project.name} of {project.state}: {problem!r}")
            over.wait(1)


def _write(run: SimulatedRun, ledger: Ledger, pauses: list[float], over: threading.Event) -> bool:
    """Whether the run was turned away."""
    state, address = run.project.state, f"module.{run.project.name}"
    try:
        expected, served = {address: ledger.expected(state).get(address, 0)}, run.read()
        ledger.compare(f"the slice of run {run.id}", expected, served)
        for number, pause in enumerate(pauses, int(contents_of(served).get(address, 0)) + 1):
            if over.wait(pause):
                break
            run.write({address: str(number)})
            ledger.acknowledge(state, address, number)
            if state in ledger.waiting_for_puts:
                ledger.check_file(state)  # after every write, since the next one would hide its loss
            elif number % 25 == 0:
                ledger.check_file(state, with_patches=True)
    except WrongMoment:
        return True
    return False
