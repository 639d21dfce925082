"""What the client adds where there is little else to do."""

import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import Cost, judge, median, spread, timed
from benchmarks.workload import Bench, s3_backend
from tests.support import tools
from tests.support.repos import Repo, call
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
    """Plain Terraform's `plan -out` is the baseline of both plans, and the first half of its apply."""
    print("Changing a small AWS network, on moto", flush=True)
    network = (tools.ROOT / "examples" / "aws" / "modules" / "network" / "main.tf").read_text()
    terraform = tools.tool("terraform")
    with Moto() as moto, bench.service() as coordinator:
        code = s3_backend(moto.new_bucket(), "plain") + call("base", "./network")
        plain = bench.team(coordinator).repo("plain", code)
        alone = bench.team(coordinator).repo("alone", code)
        sharing = bench.team(coordinator).repo("sharing", code, shares={"module.base": ["*"]})

        def cost(repo: Repo, *args: str, says: str = "") -> Cost:
            done = timed([terraform if repo is plain else tools.POLYSTATE, *args], repo.folder, repo.env)
            assert says in done.output, done.output
            return done

        def prepare(repo: Repo) -> None:
            repo.write(network, "network/main.tf").write(_tagged(0), "network/more.tf").env |= moto.env
            cost(repo, "init")
            cost(repo, "apply", "-auto-approve")

        with ThreadPoolExecutor() as pool:  # not measured
            list(pool.map(prepare, (plain, alone, sharing)))
        plans, applies, bare_plans, summaries, our_applies = (list[Cost]() for _ in range(5))
        for number in range(1, bench.rounds + 1):
            for repo in (plain, alone, sharing):
                repo.write(_tagged(number), "network/more.tf")
            plans.append(cost(plain, "plan", "-out=saved", says="1 to change"))
            bare_plans.append(cost(alone, "plan", "-out=saved", says="1 to change"))
            summaries.append(cost(sharing, "plan", "-out=saved", "--summary=plan.md", says="1 to change"))
            applies.append(plans[-1] + cost(plain, "apply", "saved", says="1 changed"))
            our_applies.append(cost(sharing, "apply", "-auto-approve", says="1 changed"))
    _compare({"plain plan": plans, "polystate plan, with no share": bare_plans}, 1.15)
    _compare({"plain plan": plans, "polystate plan --summary, with a share": summaries}, 1.1)
    _compare({"plain plan -out and apply": applies, "polystate apply, with a share": our_applies}, 1.1)


def _tagged(number: int) -> str:
    return f'resource "aws_vpc" "another" {{\n  cidr_block = "10.1.0.0/16"\n  tags = {{ round = {number} }}\n}}\n'
