"""Projects write while processes and servers are killed. No acknowledged write may be lost: ./dev soak"""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from polystate_core.errors import WrongMoment
from tests.support.coordinators import Production, production_settings
from tests.support.servers import Minio, Postgres, Redis
from tests.support.simulated import SimulatedProject, contents_of


def work(project: SimulatedProject, writes: int) -> Counter[str]:
    """Each write adds one instance to what the run was served, so a lost one stays missing for good."""
    address, tally = f"module.{project.name}", Counter[str]()
    for number in range(writes):
        run = project.open([address]).wait()
        held = contents_of(run.read()).get(address, {})
        tally["served without an acknowledged write"] += len(held) != number
        try:
            run.write({address: held | {f"write-{number}": run.id}})
        except WrongMoment:
            project.recover(run.id)
            tally["kept, then recovered"] += 1
        run.finish()
        tally["acknowledged"] += 1
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--projects", type=int, default=50)
    parser.add_argument("--writes", type=int, default=42, help="for each project")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    chance, began, kills = random.Random(args.seed), time.monotonic(), Counter[str]()
    settings = {"POLYSTATE_SWEEP_SECONDS": 5, "POLYSTATE_JOB_SECONDS": 20, "POLYSTATE_LEASE_SECONDS": 10}
    with (
        Postgres() as postgres,
        Redis() as redis,
        Minio() as minio,
        Production(production_settings(postgres, redis, minio) | settings, workers=2) as service,
        ThreadPoolExecutor(args.projects) as pool,
    ):
        state, names = service.new_state(), [f"p{number}" for number in range(args.projects)]
        projects = [
            SimulatedProject(service.urls, service.token("apply", state, n), state, n, patience=300)
            for n in names
        ]
        working = [pool.submit(work, project, args.writes) for project in projects]
        victims = []
        while not all(each.done() for each in working):
            time.sleep(chance.uniform(1, 4))
            everyone = [*service.coordinators, *service.workers, postgres, redis, minio]
            victims = victims or chance.sample(everyone, len(everyone))
            victim = victims.pop()
            victim.restart()
            kills[type(victim).__name__.replace("Served", "Coordinator")] += 1
        tally = sum((each.result() for each in working), Counter[str]())
        # Straight from the bucket, as plain Terraform would read it.
        key = f"polystate/states/{state}/terraform.tfstate"
        final = contents_of(minio.client().get_object(Bucket=service.bucket, Key=key)["Body"].read())
        conflicts = service.api.conflicts(state, status="all")
        surprises = sum(each.log.count("Unexpected failure") for each in service.coordinators)

    lost = sum(
        f"write-{n}" not in final.get(f"module.{name}", {}) for name in names for n in range(args.writes)
    )
    print(f"{time.monotonic() - began:.0f} s; killed with SIGKILL and restarted: {dict(kills)}")
    print(
        f"writes: {dict(tally)}; lost: {lost}; conflicts: {len(conflicts)}; unexpected server errors: {surprises}"
    )
    sys.exit(bool(lost or tally["served without an acknowledged write"]))


if __name__ == "__main__":
    main()
