"""./dev explore: random histories of several projects, checked after every step."""

import argparse
import json
import multiprocessing
import queue
import secrets
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.explorer import histories, shrinking
from tests.explorer.dice import KINDS
from tests.explorer.driver import Product
from tests.support import releases, tools


def arguments():
    parser = argparse.ArgumentParser(prog="./dev explore", description=__doc__)
    add = parser.add_argument
    add(
        "--seed",
        type=int,
        default=secrets.randbelow(10**9),
        help="of the first history; each next one adds 1",
    )
    add("--steps", type=int, default=500, help="start no history after this many steps in all")
    add("--length", type=int, default=40, help="random steps in one history")
    add("--jobs", type=int, default=1, help="histories at a time")
    add("--commit", metavar="REV", help="test that commit's client and coordinator, not this checkout's")
    add("--replay", metavar="FILE", type=Path, help="play a saved history")
    add("--shrink", action="store_true", help="with --replay, also shrink it")
    add("--keep-going", action="store_true", help="do not stop at the first violation")
    add(
        "--without",
        nargs="+",
        default=[],
        choices=KINDS,
        metavar="STEP",
        help="leave out these kinds of step",
    )
    add("--no-shrink", action="store_true", help="report histories as they were found")
    add("--verbose", action="store_true", help="print every history, with all that its commands printed")
    add("--out", type=Path, default=tools.ROOT / ".dev" / "explored", help="where to save replays")
    return parser.parse_args()


def report(product, history, at, violation, options, *, shrink):
    """Saves a replay, and returns what to print."""
    found = history
    if shrink:
        history = shrinking.shrink(product, history, violation)
        at = len(history.steps)
    if not history.violations:
        history, at = found, len(found.steps)
    name = f"{history.seed}-{violation.kind}-{violation.command.replace(' ', '-')}.json"
    options.out.mkdir(parents=True, exist_ok=True)
    head = json.dumps({"seed": history.seed, "setup": history.setup})[:-1]
    steps = ",\n".join(f"  {json.dumps(step)}" for step in history.steps[:at])
    (options.out / name).write_text(f'{head}, "steps": [\n{steps}\n]}}\n')
    commit = f" --commit {options.commit}" if options.commit else ""
    return (
        f"\nSeed {history.seed}: {violation.kind}, after {at} steps.\n{history.story(until=at)}\n"
        f"To see it again: ./dev explore{commit} --replay {options.out / name}\n"
    )


def work(options, next_seed, taken, seen, results):
    """One job. It sends each history and each report, and at the end None."""
    try:
        with Product(options.commit) as product:
            while taken.value < options.steps:
                with next_seed.get_lock():
                    seed, next_seed.value = next_seed.value, next_seed.value + 1
                history = histories.explore(
                    product, seed, options.length, keep_going=options.keep_going, without=options.without
                )
                with taken.get_lock():
                    stops = history.violations and not options.keep_going
                    taken.value += options.steps if stops else len(history.steps)
                results.put(history)
                firsts = {shrinking.signature(each): (at, each) for at, each in reversed(history.violations)}
                for key, (at, violation) in firsts.items():
                    # Shrinking is slow, so a kind that has been shrunk once is only saved.
                    is_new = seen.setdefault(key, seed) == seed
                    text = report(
                        product, history, at, violation, options, shrink=is_new and not options.no_shrink
                    )
                    results.put(text if is_new else "")
    except Exception:
        taken.value = options.steps
        results.put(
            RuntimeError(f"The explorer failed near seed {next_seed.value - 1}:\n{traceback.format_exc()}")
        )
    finally:
        results.put(None)


def summarise(played, seconds):
    outcomes = sum((each.outcomes for each in played), Counter())
    print(f"\n{'step':20}{'done':>8}{'refused':>8}{'failed':>8}")
    for name in sorted(KINDS):
        print(f"{name:20}" + "".join(f"{outcomes[name, each]:8}" for each in ("done", "refused", "failed")))
    print()
    for name, count in sorted(sum((each.tally for each in played), Counter()).items()):
        print(f"{count:6} {name}")
    seeds = {}
    for history in played:
        for _, violation in history.violations:
            seeds.setdefault(shrinking.signature(violation), {})[history.seed] = None
    for (kind, command), found in sorted(seeds.items()):
        print(f"Violation: {kind} by `{command}`, in seeds {', '.join(map(str, found))}")
    print(f"{outcomes.total()} steps in {len(played)} histories, in {seconds:.0f} s.")
    print(
        f"{sum(each.cpu for each in played) / max(1, outcomes.total()):.2f} CPU seconds a step, without shrinking."
    )
    print(f"{len(seeds)} kinds of violation." if seeds else "No violation.")


def explore(options):
    if options.commit:
        releases.installed(options.commit)
    began, played, failed = time.monotonic(), [], False
    print(f"Exploring from seed {options.seed}.", flush=True)
    with multiprocessing.Manager() as manager:
        results = multiprocessing.Queue()
        shared = (
            multiprocessing.Value("q", options.seed),
            multiprocessing.Value("q", 0),
            manager.dict(),
            results,
        )
        jobs = [multiprocessing.Process(target=work, args=(options, *shared)) for _ in range(options.jobs)]
        for job in jobs:
            job.start()
        running = len(jobs)
        while running:
            try:
                result = results.get(timeout=5)
            except queue.Empty:
                if not any(job.is_alive() for job in jobs):
                    sys.exit("A job has died.")
                continue
            if isinstance(result, histories.History):
                played.append(result)
                kinds = ", ".join(sorted({each.kind for _, each in result.violations})) or "ok"
                total, seconds = sum(len(each.steps) for each in played), time.monotonic() - began
                print(
                    f"{seconds:5.0f} s {total:6} steps  seed {result.seed}: {len(result.steps)} steps, {kinds}"
                )
                if options.verbose:
                    print(result.story(verbose=True))
            elif result:
                print(result)
            failed |= isinstance(result, Exception)
            running -= result is None
            sys.stdout.flush()
        for job in jobs:
            job.join()
    summarise(played, time.monotonic() - began)
    return failed or any(each.violations for each in played)


def replay(options):
    saved = json.loads(options.replay.read_text())
    with Product(options.commit) as product:
        history = histories.replay(product, saved["setup"], saved["steps"], saved.get("seed"))
        if history.violations and options.shrink:
            print(report(product, history, *history.violations[-1], options, shrink=True))
        else:
            print(history.story(verbose=options.verbose))
    return bool(history.violations)


if __name__ == "__main__":
    given = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that coordinators and folders are cleared away
    sys.exit(int(replay(given) if given.replay else explore(given)))
