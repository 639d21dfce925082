"""A root module's folder, made ready for one run: generated files, and `init` when it is needed."""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from polystate._code import code, generated, hcl
from polystate._code.code import Module
from polystate._terraform.terraform import Terraform
from polystate._workspace import exports, standins
from polystate._workspace.standins import StandIn
from polystate_core.errors import Invalid, Locked
from polystate_core.wire import Permit

DATA_DIR = ".polystate/data"

_BACKEND = 'terraform {\n  backend "http" {}\n}\n'
# With a backend on record, `init` never offers to migrate a stray terraform.tfstate.
_BACKEND_POINTER = '{"version": 3, "backend": {"type": "http", "config": {}, "hash": 1}}'


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.private = folder / ".polystate"
        self.scratch = self.private / "scratch"  # holds secrets, and goes when the run ends
        self._data = folder / DATA_DIR
        self._lock_file = folder / ".terraform.lock.hcl"
        self._stand_ins: list[StandIn] = []

    def create(self) -> None:
        self.private.mkdir(mode=0o700, exist_ok=True)
        if not (self.private / ".gitignore").exists():
            (self.private / ".gitignore").write_text("*\n")

    @contextmanager
    def held(self, timeout: float, tell: Callable[[str], None]) -> Iterator[None]:
        """Two runs in one folder would overwrite each other's generated files."""
        self.create()
        with (self.private / "lock").open("a") as lock:
            _wait_for(lock.fileno(), timeout, tell)
            self._clear()
            self.scratch.mkdir()
            try:
                yield
            finally:
                self._clear()

    def _clear(self) -> None:
        generated.remove(self.folder)
        for folder in (self.scratch, self.folder / standins.FOLDER):
            shutil.rmtree(folder, ignore_errors=True)

    def check(self, root: Module) -> None:
        """Refuse code under which a run would not use its slice, or could not be split."""
        selected = self.folder / os.environ.get("TF_DATA_DIR", ".terraform") / "environment"
        name = os.environ.get("TF_WORKSPACE") or (selected.read_text().strip() if selected.is_file() else "")
        if name not in ("", "default"):
            raise Invalid(
                f"Terraform's workspace here is {name}, and polystate works only in the default one.",
                "Make each workspace a state of its own, chosen by POLYSTATE_STATE. Then unset TF_WORKSPACE, "
                "or run `terraform workspace select default`.",
            )
        if root.settings("encryption") or os.environ.get("TF_ENCRYPTION"):
            raise Invalid(
                "OpenTofu's state encryption is set up here, and an encrypted state cannot be split by owner.",
                "Migrate to the `unencrypted` method, remove the block, and let the storage encrypt the state.",
            )
        if not root.files:
            raise Invalid(
                f"There is no Terraform code in {self.folder}.", "Run this in a root module's folder."
            )
        for file in root.files:
            if code.is_override(file) and file.name > generated.OVERRIDE:
                raise Invalid(
                    f"{file} would override polystate's backend.",
                    f"Rename it to sort before {generated.OVERRIDE}.",
                )

    def generate(self, root: Module, permit: Permit, terraform: Terraform) -> None:
        self._stand_ins = [
            StandIn(root, at, outputs) for at, outputs in permit.shares.items() if at in root.calls
        ]
        locked = (
            [b.labels[0] for b in hcl.read(self._lock_file) if b.labels]
            if self._stand_ins and self._lock_file.exists()
            else []
        )
        for stand_in in self._stand_ins:
            (self.folder / stand_in.folder).mkdir(parents=True)
            (self.folder / stand_in.folder / "main.tf").write_text(stand_in.code(locked), encoding="utf-8")
        generated.write(
            self.folder / generated.OVERRIDE, _BACKEND + "".join(s.override() for s in self._stand_ins)
        )
        if outputs := [
            exports.output(root, e.address, terraform) for e in permit.exports if e.address in root.calls
        ]:
            generated.write(self.folder / generated.EXPORTS, "".join(outputs))

    def _records(self) -> list[dict[str, str]]:
        with suppress(OSError, ValueError, LookupError):
            return list(json.loads((self._data / "modules" / "modules.json").read_bytes())["Modules"])
        return []

    def modules(self, *, tofu: bool, downloaded: bool) -> dict[str, Module]:
        """The child modules as of the last `init`, by path, as in `a.b`."""
        found: dict[str, Module] = {}
        by_folder: dict[str, Module] = {}
        for record in self._records():
            key, folder = record["Key"], record["Dir"]
            if key and (not folder.startswith(".polystate/") or (downloaded and folder.startswith(DATA_DIR))):
                # A module that is no longer called may be gone or broken. If it is called, Terraform says so.
                with suppress(OSError, Invalid):
                    by_folder[folder] = by_folder.get(folder) or code.read(self.folder / folder, tofu=tofu)
                    found[key] = by_folder[folder]
        return found

    def fingerprint(self, root: Module, permit: Permit, terraform: Terraform) -> str:
        """Of all that `init` depends on. A changed argument or a new resource is not among it."""
        facts = [
            (terraform.path, terraform.version),
            self._lock_file.exists() and self._lock_file.read_bytes(),
            root.needs,
            sorted(
                (key, each.needs)
                for key, each in self.modules(tofu=terraform.is_tofu, downloaded=False).items()
            ),
            [each.address for each in self._stand_ins],
            # Objects may need a provider that the code no longer names.
            sorted({each.provider for each in permit.providers if not self._is_installed(each.provider)}),
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def _is_installed(self, binding: str) -> bool:
        source = binding.partition('["')[2].partition('"]')[0]
        return source.startswith("terraform.io/builtin/") or (self._data / "providers" / source).is_dir()

    @property
    def initialised_for(self) -> Path:
        return self._data / "polystate-fingerprint"

    def init_commands(self, args: Sequence[str]) -> list[list[str]]:
        """Seeds the data folder, and returns what to run."""
        self.initialised_for.unlink(missing_ok=True)
        (self._data / "modules").mkdir(parents=True, exist_ok=True)
        (self._data / "terraform.tfstate").write_text(_BACKEND_POINTER)
        seeds = {each.name: record for each in self._stand_ins if (record := each.record)}
        upgrading = bool(seeds) and "-upgrade=true" in args
        kept = [] if upgrading else [record for record in self._records() if record["Key"] not in seeds]
        (self._data / "modules" / "modules.json").write_text(
            json.dumps({"Modules": [*kept, *seeds.values()]})
        )
        init = ["init", "-input=false", *args]
        # A bare -upgrade would ask a registry for the stand-in. With no record, `get` fetches the rest anew.
        return [["get"], [*init, "-get=false"]] if upgrading else [init]


def _wait_for(lock: int, timeout: float, tell: Callable[[str], None]) -> None:
    deadline, told = time.monotonic() + timeout, False
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if time.monotonic() >= deadline:
            raise Locked(
                "Another polystate command is running in this folder.", "Try again when it has finished."
            )
        if not told:
            tell("Waiting for another polystate command in this folder.")
            told = True
        time.sleep(0.1)
