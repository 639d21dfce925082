"""Reading a long audit trail."""

import time
from datetime import UTC, datetime, timedelta

import psycopg

from benchmarks.measuring import Cost, median
from benchmarks.workload import Bench

_FILL = """
INSERT INTO events (at, kind, actor, state, project, address, root, detail)
SELECT now() - (1000000 - n) * interval '30 s', 'kind.' || n % 20, 'actor-' || n % 300, 'prod', 'p' || n % 1000,
       'module.m' || n % 1000, 'module.m' || n % 1000, ''
FROM generate_series(1, 1000000) AS n;
ANALYZE events
"""


def million_events(bench: Bench) -> None:
    print("A page of 100 from an audit trail of a million events", flush=True)
    searches = {
        "newest": {},
        "oldest": {"before": 101},
        "one project": {"project": "p7"},
        "one address, far back": {"address": "module.m7", "before": 150_000},
        "300 days ago": {"until": datetime.now(UTC) - timedelta(days=300)},
    }
    with bench.service() as coordinator:
        with psycopg.connect(coordinator.env["POLYSTATE_DATABASE_URL"]) as database:
            database.execute(_FILL)
        for name, filters in searches.items():
            costs = []
            for _ in range(bench.rounds):
                began = time.perf_counter()
                rows = list(coordinator.api.audit(state="prod", **filters))
                costs.append(Cost(time.perf_counter() - began, 0))
            print(f"  {name}: {len(rows)} events in {median(costs) * 1000:.0f} ms")
