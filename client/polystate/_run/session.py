"""Terraform at work in a prepared folder, against one run's slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from polystate._code import code
from polystate._code.code import Module
from polystate._code.opened_code import OpenedCode
from polystate._run import diagnosis
from polystate._run.run import Run
from polystate._terraform.terraform import Completed, Terraform
from polystate._workspace.workspace import DATA_DIR, Workspace
from polystate.options import Options
from polystate.results import TerraformFailed
from polystate_core import guard
from polystate_core.plans import planfile, planjson
from polystate_core.plans.parsed import ParsedPlan
from polystate_core.wire import Checkout, Permit
from polystate_core.wording import shell_word


@dataclass
class Session:
    terraform: Terraform
    workspace: Workspace
    opened: OpenedCode
    checkout: Checkout
    run: Run
    options: Options
    tell: Callable[[str], None]
    echo: bool
    printed: list[str] = field(default_factory=list)
    _missing_providers: list[str] = field(default_factory=list)

    @property
    def permit(self) -> Permit:
        return self.run.permit

    @property
    def root(self) -> Module:
        return self.opened.root

    def prepare(self, *, always_init: bool = False) -> None:
        terraform, workspace, root, permit = self.terraform, self.workspace, self.root, self.permit
        self.run.on_superseded = terraform.interrupts.stop
        for note in permit.notes:
            self.tell(note)
        diagnosis.check_readable(permit, tofu=terraform.is_tofu)
        workspace.generate(root, permit, terraform)
        stamp = workspace.initialised_for
        children = cache(self.children)
        if (
            always_init
            or not stamp.exists()
            or stamp.read_text() != workspace.fingerprint(root, permit, terraform)
        ):
            self._init(shown=always_init)
            for warning in diagnosis.second_copies(permit, root, children()) if permit.shares else []:
                self.tell(warning)
        self._missing_providers = diagnosis.missing_providers(permit, root, self.checkout, children)
        for warning in self._missing_providers:
            self.tell(warning)

    def name_preserved(self) -> None:
        skipped = guard.skipped(self.checkout, self.permit)  # those get advice of their own
        for address in (each for each in self.permit.preserved if each not in skipped):
            self.tell(
                f"{address} is preserved: this project owns it, but this checkout does not declare it. "
                f"To destroy it, run: polystate destroy -target={shell_word(address)}"
            )

    def children(self) -> dict[str, Module]:
        return self.workspace.modules(tofu=self.terraform.is_tofu, downloaded=True)

    def _init(self, *, shown: bool) -> None:
        if not shown:
            self.tell(f"Initialising {self.terraform.name}.")
        colour = [flag for flag in self.options.display_flags if flag.startswith("-no-color")]
        for command in self.workspace.init_commands([*self.options.init_flags, *colour]):
            self.require(command, shown=shown)
        self.workspace.initialised_for.write_text(
            self.workspace.fingerprint(self.root, self.permit, self.terraform)
        )

    def attempt(self, args: Sequence[str], *, shown: bool) -> Completed:
        env = {**self.run.backend_env, "TF_DATA_DIR": DATA_DIR}
        try:
            done = self.terraform.run(args, cwd=self.workspace.folder, env=env, echo=shown and self.echo)
        finally:
            if self.terraform.cut_short and args[0] in ("apply", "import"):
                self.run.outcome = replace(self.run.outcome, status="abandoned")
        if shown:
            self.printed.append(done.stdout.decode(errors="replace"))
        return done

    def require(self, args: Sequence[str], *, shown: bool, good: Sequence[int] = (0,)) -> Completed:
        done = self.attempt(args, shown=shown)
        if done.code in good and not (args[0] == "plan" and done.reported_error):
            return done
        errors = done.stderr.decode(errors="replace").strip()
        # With -json, Terraform's diagnostics are on standard output.
        said = errors + done.stdout.decode(errors="replace") if shown else errors
        raise TerraformFailed(
            f"{self.terraform.name}'s {args[0]} failed{'.' if shown and self.echo else f':{chr(10)}{errors}'}",
            diagnosis.after_failure(said, self.permit, self.root, self._missing_providers),
        )

    def code_digest(self) -> str:
        called = (
            each
            for key, each in sorted(self.children().items())
            if f"module.{key.partition('.')[0]}" in self.root.calls
        )
        return code.digest([self.root, *called])

    def configured(self) -> list[str]:
        return list(code.configured(self.root, self.children()))

    def scratch_file(self, name: str, content: bytes | None = None) -> Path:
        path = self.workspace.scratch.absolute() / name
        if content is not None:
            path.write_bytes(content)
        return path

    def variable_flags(self) -> list[str]:
        options = self.options
        files = list(options.var_files)
        if options.variables:
            # In a file, because a command line is visible to every user of the machine.
            files.append(self.scratch_file("given.tfvars.json", msgspec.json.encode(dict(options.variables))))
        return [*options.variable_flags, *(f"-var-file={Path(file)}" for file in files)]

    def common_flags(self) -> list[str]:
        options = self.options
        parallelism = [] if options.parallelism is None else [f"-parallelism={options.parallelism}"]
        return [f"-input={str(options.may_prompt).lower()}", *parallelism, *options.display_flags]

    def read_plan(self, file: Path) -> ParsedPlan:
        """Refuses a plan that cannot be read, or was not made from this run's slice."""
        content = file.read_bytes()
        plan = planfile.read(content, tofu=self.terraform.is_tofu)
        if plan is None:
            shown = self.attempt(["show", "-json", "-no-color", str(file)], shown=False)
            if shown.code:
                said = shown.stderr.decode(errors="replace").strip()
                raise planjson.Unreadable(f"{self.terraform.name}'s show failed.\n{said}".rstrip())
            plan = planfile.with_sources(planjson.read(shown.stdout), content)
        guard.check_state(plan, self.permit)
        return plan

    def read_new_plan(self, file: Path) -> ParsedPlan:
        """One that this run has made, and so must be of the code that the run was opened for."""
        plan = self.read_plan(file)
        if plan.root_files is None:
            flags = (flag.partition("=") for flag in self.options.plan_flags)
            written = [self.root.folder / path for name, _, path in flags if name == "-generate-config-out"]
            self.opened.check_folder(ignoring=written)
        else:
            self.opened.check(plan.root_files)
        return plan
