"""A state of many modules, each of 100 `terraform_data` instances, and the servers that hold it."""

import json
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from polystate_core.state import statefile
from tests.support import tools
from tests.support.coordinators import Served, Worker, production_settings
from tests.support.repos import BASE, Repo, Team, call, run
from tests.support.servers import Minio, Postgres, Redis

DATABASES = ["SQLite", "PostgreSQL"]
MODULE = """
variable "network" {}
variable "turn" {}
resource "terraform_data" "item" {
  count = 100
  input = format("%s %s %01880d", var.network, count.index < 20 ? var.turn : "", count.index)
}
"""
TURN = 'variable "turn" { default = "0" }\n'
CONSUMER = TURN + call("base", "./base") + call("m0", "./items", network="module.base.cidr", turn="var.turn")


@dataclass
class Bench:
    folder: Path
    minio: Minio
    postgres: Postgres
    redis: Redis
    rounds: int
    databases: list[str]  # for the benchmarks that run on each

    @property
    def env(self) -> dict[str, str]:
        return tools.offline_env(self.folder / "home") | self.minio.env | {"TF_CLI_ARGS": "-no-color"}

    def root(self, name: str, code: str) -> Path:
        files = {"main.tf": code, "base/main.tf": BASE, "items/main.tf": MODULE}
        for path, text in files.items():
            (self.folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name / path).write_text(text)
        return self.folder / name

    def terraform(self, folder: Path, *args: str) -> None:
        run([tools.tool("terraform"), *args], cwd=folder, env=self.env)

    def shared_state(self, modules: int) -> bytes:
        """Terraform applies base and one module. The others are copies of that one under other names."""
        seed = self.folder / "seed"
        if not seed.exists():
            self.terraform(self.root("seed", CONSUMER), "init")
            self.terraform(seed, "apply", "-auto-approve")
        state = statefile.parse((seed / "terraform.tfstate").read_bytes())
        [base], [first] = (state.groups[name].values() for name in ("module.base", "module.m0"))
        copies = (first.raw.replace(b'"module.m0"', b'"module.m%d"' % number) for number in range(modules))
        return b"".join(statefile.pieces(state.lineage, state.serial, state.header, {}, [base.raw, *copies]))

    @contextmanager
    def service(self, database: str = "PostgreSQL", **settings: object) -> Iterator[Served]:
        """One coordinator: with one worker on PostgreSQL, Redis and the S3 server, or alone on SQLite and a folder."""
        if database == "SQLite":
            with Served(**settings) as coordinator:
                yield coordinator
            return
        env = production_settings(self.postgres, self.redis, self.minio) | settings
        with Served(**env) as coordinator, Worker(**env):
            yield coordinator

    def team(self, coordinator: Served, data: bytes | None = None) -> Team:
        name = f"state-{len(list(self.folder.iterdir()))}"
        if data:
            coordinator.api.import_state(name, data)
        (self.folder / name).mkdir()
        return Team(coordinator, self.folder / name, self.folder / "home", state=name if data else None)

    def consumer(self, team: Team) -> Repo:
        """The owner of module.m0, which uses platform's module.base."""
        team.admin("admin", "assign", "module.base", "platform")
        team.admin("admin", "assign", "module.m0", "m0")
        team.platform()
        repo = team.repo("m0", CONSUMER, uses=["module.base"]).write(MODULE, "items/main.tf")
        repo.plan()
        return repo


def s3_backend(bucket: str, key: str) -> str:
    """The endpoint and the credentials come from the environment."""
    settings = {"bucket": bucket, "key": key, "use_lockfile": True, "use_path_style": True}
    settings |= {"skip_credentials_validation": True, "skip_requesting_account_id": True}
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    return f'terraform {{\n  backend "s3" {{\n{textwrap.indent(lines, "    ")}  }}\n}}\n'


@contextmanager
def started(rounds: int, databases: list[str]) -> Iterator[Bench]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="polystate-bench-")))
        yield Bench(
            folder, *(stack.enter_context(server()) for server in (Minio, Postgres, Redis)), rounds, databases
        )
