"""What goes wrong. Each fault returns when it is over, but a wrong clock stays wrong."""

import itertools
import random
import time
from collections.abc import Callable
from contextlib import ExitStack

from benchmarks.soak.deployment import LEASE, Deployment
from tests.support.clocks import skewed
from tests.support.processes import Process
from tests.support.proxy import Proxy


def faults(service: Deployment, chance: random.Random) -> dict[str, Callable[[], object]]:
    any_of, offsets = chance.choice, itertools.cycle([90, -90, -90, 90])

    def briefly() -> float:
        """A client that is cut off for much longer is not healthy."""
        return chance.uniform(0.1, 0.4) * LEASE

    def past_the_lease() -> float:
        """Under the three leases for which a silent coordinator's runs are protected."""
        return chance.uniform(1.2, 1.8) * LEASE

    def freeze(process: Process, seconds: float) -> None:
        with process.frozen():
            time.sleep(seconds)

    def stall(proxies: list[Proxy], seconds: float, matching: bytes | None = None) -> None:
        with ExitStack() as stalls:
            for proxy in proxies:
                stalls.enter_context(proxy.stalled(matching))
            time.sleep(seconds)

    def drop(proxies: list[Proxy], away: float = 0) -> None:
        for proxy in proxies:
            proxy.refuse()
        time.sleep(away)
        for proxy in proxies:
            proxy.resume()

    def skew(process: Process) -> None:
        process.env |= skewed(next(offsets))
        process.restart()

    coordinators, workers, to_postgres = service.coordinators, service.workers, service.to_postgres
    return {
        "kill a coordinator": lambda: any_of(coordinators).restart(),
        "kill a worker": lambda: any_of(workers).restart(),
        "kill PostgreSQL": service.postgres.restart,
        "kill Redis": service.redis.restart,
        "kill the storage": service.minio.restart,
        "freeze a coordinator briefly": lambda: freeze(any_of(coordinators), briefly()),
        "freeze a coordinator past the lease": lambda: freeze(any_of(coordinators), past_the_lease()),
        "freeze a worker past the lease": lambda: freeze(any_of(workers), past_the_lease()),
        "stall PostgreSQL past the lease": lambda: stall(to_postgres, past_the_lease()),
        "stall PostgreSQL for one coordinator": lambda: stall([any_of(to_postgres[:2])], past_the_lease()),
        "stall the storage past the lease": lambda: stall([service.to_storage], past_the_lease()),
        "stall Redis past the lease": lambda: stall([service.to_redis], past_the_lease()),
        "stall clients briefly": lambda: stall(service.from_clients, briefly()),
        "stall clients' uploads past the lease": lambda: stall(
            [any_of(service.from_clients)], past_the_lease(), b'"lineage"'
        ),
        "drop PostgreSQL's connections": lambda: drop(to_postgres),
        "drop PostgreSQL past the lease": lambda: drop(to_postgres, past_the_lease()),
        "drop the storage's connections": lambda: drop([service.to_storage], briefly()),
        "drop Redis's connections": lambda: drop([service.to_redis], briefly()),
        "drop clients' connections": lambda: drop(service.from_clients),
        "skew a coordinator's clock": lambda: skew(coordinators[1]),
        "skew a worker's clock": lambda: skew(workers[1]),
    }
