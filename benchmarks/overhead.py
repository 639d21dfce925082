"""What the client adds where there is little else to do."""

import sys

from benchmarks.measuring import Cost, judge, median, spread, timed
from benchmarks.workload import Bench, s3_backend
from tests.support import tools
from tests.support.repos import call
from tests.support.servers import Moto


def _compare(costs: dict[str, list[Cost]], limit: float) -> None:
    for name, each in costs.items():
        print(f"  {name}: {spread(each)}")
    baseline, *others = costs
    for name in others:
        judge(f"{name}, over {baseline}", median(costs[name]) / median(costs[baseline]), at_most=limit)


def start_up(bench: Bench) -> None:
    print("Client start-up", flush=True)
    with bench.service() as coordinator:
        repo = bench.team(coordinator).platform()
        commands = {
            "import requests": [sys.executable, "-c", "import requests"],
            "polystate owners": [tools.POLYSTATE, "owners"],
        }
        costs: dict[str, list[Cost]] = {name: [] for name in commands}
        for _ in range(bench.rounds * 6):
            for name, command in commands.items():
                costs[name].append(timed(command, repo.folder, repo.env))
    _compare(costs, 1.5)


def aws_plan(bench: Bench) -> None:
    print("A plan that adds to a small AWS network, on moto", flush=True)
    network = (tools.ROOT / "examples" / "aws" / "modules" / "network" / "main.tf").read_text()
    addition = 'resource "aws_vpc" "another" { cidr_block = "10.1.0.0/16" }'
    with Moto() as moto, bench.service() as coordinator:
        code = s3_backend(moto.new_bucket(), "plain") + call("base", "./network")
        repos = {
            "plain Terraform": bench.team(coordinator).repo("plain", code),
            "polystate": bench.team(coordinator).repo("alone", code),
            "polystate, owning a share": bench.team(coordinator).repo(
                "sharing", code, shares={"module.base": ["*"]}
            ),
        }
        programs = dict.fromkeys(repos, tools.POLYSTATE) | {"plain Terraform": tools.tool("terraform")}
        for name, repo in repos.items():
            repo.write(network, "network/main.tf").env |= moto.env
            timed([programs[name], "init"], repo.folder, repo.env)
            timed([programs[name], "apply", "-auto-approve"], repo.folder, repo.env)
            repo.write(addition, "network/more.tf")
        costs: dict[str, list[Cost]] = {name: [] for name in repos}
        for _ in range(bench.rounds):
            for name, repo in repos.items():
                costs[name].append(timed([programs[name], "plan", "-out=saved"], repo.folder, repo.env))
    _compare(costs, 1.15)
