"""One change to 20 instances of one module, made in four ways, and again in a state ten times larger."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import chart
from benchmarks.measuring import MB, Cost, await_put, judge, judge_memory, median, peak_of, spread, timed
from benchmarks.workload import CONSUMER, TURN, Bench, s3_backend
from tests.support import tools
from tests.support.repos import Repo, call

PRIVATE = TURN + 'variable "network" { default = "10.0.0.0/16" }\n'
PRIVATE += call("m0", "./items", network="var.network", turn="var.turn")
TERRAGRUNT = """
dependency "base" {
  config_path = "../terragrunt-base"
}
inputs = { network = dependency.base.outputs.cidr }
"""


@dataclass
class Way:
    program: list[str]
    folder: Path
    env: dict[str, str]
    flags: list[str] = field(default_factory=list)
    settle: Callable[[], object] = lambda: None
    plans: list[Cost] = field(default_factory=list)
    applies: list[Cost] = field(default_factory=list)

    def change(self, turn: int) -> None:
        saved = str(self.folder / "saved")
        self.plans.append(
            timed(
                [*self.program, "plan", f"-out={saved}", f"-var=turn={turn}", *self.flags],
                self.folder,
                self.env,
            )
        )
        self.applies.append(timed([*self.program, "apply", saved], self.folder, self.env))
        if "0 added, 20 changed, 0 destroyed" not in self.applies[-1].output:
            raise RuntimeError(f"That was another change:\n{self.applies[-1].output[-2000:]}")

    @property
    def totals(self) -> list[Cost]:
        return [plan + apply for plan, apply in zip(self.plans, self.applies, strict=True)]


def _through_polystate(repo: Repo) -> Way:
    return Way([tools.POLYSTATE], repo.folder, repo.env, settle=partial(await_put, repo.team.coordinator))


def _plain_ways(bench: Bench, data: bytes) -> dict[str, Way]:
    bucket, terraform = bench.minio.new_bucket(), tools.tool("terraform")
    bench.minio.client().put_object(Bucket=bucket, Key="shared", Body=data)
    base = call("base", "./base") + 'output "cidr" { value = module.base.cidr }\n'
    roots = {"shared": CONSUMER, "private": PRIVATE, "terragrunt-base": base, "terragrunt": PRIVATE}
    folders = {name: bench.root(name, s3_backend(bucket, name) + code) for name, code in roots.items()}
    for name, folder in folders.items():
        bench.terraform(folder, "init")
        if name != "shared":
            bench.terraform(folder, "apply", "-auto-approve")
    (folders["terragrunt-base"] / "terragrunt.hcl").write_text("")
    (folders["terragrunt"] / "terragrunt.hcl").write_text(TERRAGRUNT)
    return {
        "plain -target": Way([terraform], folders["shared"], bench.env, ["-target=module.m0"]),
        "private state": Way([terraform], folders["private"], bench.env),
        "Terragrunt": Way(
            [tools.tool("terragrunt")], folders["terragrunt"], bench.env | {"TG_TF_PATH": terraform}
        ),
    }


def _interleave(ways: dict[str, Way], rounds: int) -> None:
    """The first round warms up, and does not count."""
    for turn in range(1, rounds + 2):
        for way in ways.values():
            way.change(turn)
            time.sleep(0.5)  # so that the sweep and the put that follow an apply slow no other way
            way.settle()
    for name, way in ways.items():
        del way.plans[0], way.applies[0]
        peak = max(each.peak_bytes for each in way.totals) / MB
        print(
            f"  {name}: plan {spread(way.plans)}, apply {spread(way.applies)}, both {spread(way.totals)}, {peak:.0f} MB"
        )


def four_ways(bench: Bench, chart_file: Path | None) -> None:
    data = bench.shared_state(100)
    print(f"One change in a state of {len(data) / MB:.0f} MB", flush=True)
    with bench.service() as coordinator:
        ways = _plain_ways(bench, data) | {
            "polystate": _through_polystate(bench.consumer(bench.team(coordinator, data)))
        }
        _interleave(ways, bench.rounds)
        seconds = {name: median(way.totals) for name, way in ways.items()}
        judge("times faster than plain -target", seconds["plain -target"] / seconds["polystate"], at_least=14)
        judge("times the private state", seconds["polystate"] / seconds["private state"], at_most=1.4)
        judge("times faster than Terragrunt", seconds["Terragrunt"] / seconds["polystate"], at_least=1.3)
        judge_memory(peak_of(coordinator), len(data))
    if chart_file:
        chart_file.write_text(
            chart.bars(f"Seconds to plan and apply one change in a {len(data) / MB:.0f} MB state", seconds)
        )


def ten_times_larger(bench: Bench) -> None:
    small, large = bench.shared_state(100), bench.shared_state(1000)
    print(f"The same change in {len(small) / MB:.0f} MB and in {len(large) / MB:.0f} MB", flush=True)
    with bench.service() as one, bench.service() as other:
        repos = {
            "small": bench.consumer(bench.team(one, small)),
            "large": bench.consumer(bench.team(other, large)),
        }
        ways = {name: _through_polystate(repo) for name, repo in repos.items()}
        _interleave(ways, bench.rounds)
        judge("large over small", median(ways["large"].totals) / median(ways["small"].totals), at_most=1.15)
        print("With no pause, so that each change meets the put of the one before", flush=True)
        for name, repo in repos.items():
            way = _through_polystate(repo)
            for turn in range(2 * bench.rounds):
                way.change(100 + turn)
            began = time.perf_counter()
            way.settle()
            print(
                f"  {name}: both {spread(way.totals)}; the file is current {time.perf_counter() - began:.1f} s later"
            )
        judge_memory(peak_of(other), len(large))
