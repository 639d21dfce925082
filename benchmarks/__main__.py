"""Run the benchmarks: ./dev bench [NAME...]"""

import argparse
import compileall
import os
from pathlib import Path

from benchmarks import (
    adopting,
    comparison,
    consumers,
    crowding,
    growth,
    load,
    overhead,
    oversized,
    scale,
    trail,
    workload,
)
from tests.support import tools


def main() -> None:
    benchmarks = {
        "compare": lambda bench: comparison.four_ways(bench, args.chart),
        "larger": comparison.ten_times_larger,
        "parallel": load.slow_applies,
        "writers": load.many_writers,
        "scale": scale.one_day,
        "states": load.many_states,
        "startup": overhead.start_up,
        "aws": overhead.aws_plan,
        "consumers": consumers.many_consumers,
        "adopt": adopting.many_repos,
        "audit": trail.million_events,
        "waiting": crowding.long_queues,
        "stalled": crowding.stalled_uploads,
        "growth": growth.grown_records,
        "oversized": oversized.refusals,
    }
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(benchmarks)}; default: all"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw `compare` as SVG")
    parser.add_argument("--database", choices=workload.DATABASES, help="where a benchmark runs on both")
    args = parser.parse_args()
    for name in set(args.names) - benchmarks.keys():
        parser.error(f"there is no benchmark named {name}")
    for part in ("core", "client"):  # as pip does on installing
        compileall.compile_dir(tools.ROOT / part, quiet=1)
    print(f"{os.cpu_count()} cores; medians of {args.rounds} rounds, with the least and the most")
    for name in args.names or benchmarks:
        with workload.started(args.rounds, [args.database] if args.database else workload.DATABASES) as bench:
            benchmarks[name](bench)


main()
