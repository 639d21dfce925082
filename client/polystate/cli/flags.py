"""Terraform's flags, read as Terraform reads them. One that is not listed here never reaches it."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import click

from polystate._terraform import streams
from polystate.cli import durations
from polystate.options import Options
from polystate_core.addresses import did_you_mean
from polystate_core.errors import Invalid

# Name -> what it takes (nothing for a switch), and its help.
_FLAGS = {
    "allow-dependents": ("", "Go ahead even if it takes away a share that other projects use."),
    "allow-duplicates": ("", "Go ahead even if the state holds an object of the same type and id elsewhere."),
    "auto-approve": ("", "Do not ask before applying."),
    "backend": ("", "Ignored: the coordinator is the backend."),
    "backend-config": ("VALUE", "Ignored: the coordinator is the backend."),
    "compact-warnings": ("", "Show warnings in short form."),
    "destroy": ("", "Plan to destroy."),
    "detailed-exitcode": ("", "Exit with 2 if there are changes."),
    "dry-run": ("", "Only show what would be done."),
    "force": ("", "Push even a file of another lineage or an older serial."),
    "generate-config-out": ("FILE", "Write code for the import blocks that have none."),
    "get": ("", "-get=false downloads no module."),
    "id": ("ID", "Only the objects with this id."),
    "input": ("", "-input=false asks for no variable."),
    "json": ("", "Print JSON."),
    "lock": ("", "Ignored: locks cannot be turned off."),
    "lock-timeout": ("DURATION", "How long to wait for other runs. Default: 10m."),
    "lockfile": ("MODE", "readonly leaves the lock file as it is."),
    "merge": ("", "Add the file's objects, and keep all that the project has."),
    "no-color": ("", "Print no colour."),
    "out": ("FILE", "Save the plan."),
    "parallelism": ("N", "How many operations run at once."),
    "plugin-dir": ("DIR", "Take providers only from this folder."),
    "project": ("NAME", "For a new manifest. Default: the token's project, or the folder's name."),
    "raw": ("", "Print one output as plain text."),
    "reconfigure": ("", "Ignored: the coordinator is the backend."),
    "refresh": ("", "-refresh=false skips reading the real objects."),
    "refresh-only": ("", "Only bring the state up to date."),
    "replace": ("ADDRESS", "Replace this instance."),
    "state": ("NAME", "For a new manifest. Default: POLYSTATE_STATE, or the token's state."),
    "summary": ("FILE", "Write the plan as Markdown, without values."),
    "target": ("ADDRESS", "Narrow the plan to this address."),
    "upgrade": ("", "Take the newest allowed modules and providers."),
    "var": ("NAME=VALUE", "Set a variable."),
    "var-file": ("FILE", "Set variables from a file."),
}
COMMON = "no-color input lock lock-timeout"
CONSENTS = "allow-dependents allow-duplicates"
INIT = f"state project upgrade get lockfile plugin-dir backend backend-config reconfigure json {COMMON}"
_FOR_INIT = ("upgrade", "get", "lockfile", "plugin-dir")
_SWITCH = dict.fromkeys(("1", "t", "true"), "true") | dict.fromkeys(("0", "f", "false"), "false")


@dataclass
class Flags:
    given: list[tuple[str, str]] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)

    def all(self, name: str) -> list[str]:
        return [value for flag, value in self.given if flag == name]

    def last(self, name: str) -> str | None:
        return next(reversed(self.all(name)), None)

    def on(self, name: str) -> bool:
        return self.last(name) == "true"

    def written(self, *names: str) -> list[str]:
        return [f"-{flag}={value}" for flag, value in self.given if flag in names]

    def switches(self, *names: str) -> list[str]:
        return [f"-{name}" for name in names if self.on(name)]

    def options(self, *, for_init: bool = False) -> Options:
        timeout, parallelism = self.last("lock-timeout") or "10m", self.last("parallelism")
        if (seconds := durations.seconds(timeout)) is None:
            raise Invalid(f"-lock-timeout={timeout} is not a duration.", "Write it like 30s or 10m.")
        if parallelism is not None and not (parallelism.isdecimal() and 0 < len(parallelism.lstrip("0")) < 7):
            raise Invalid(f"-parallelism={parallelism} is not a whole number from 1 up.")
        # An `init` that runs by itself honours TF_CLI_ARGS_init, but upgrades nothing.
        init = self if for_init else _parse("init", INIT, _words("TF_CLI_ARGS_init"))
        return Options(
            targets=self.all("target"),
            replace=self.all("replace"),
            destroy=self.on("destroy"),
            refresh_only=self.on("refresh-only"),
            refresh=self.last("refresh") != "false",
            parallelism=int(parallelism) if parallelism else None,
            lock_timeout=seconds,
            allow_dependents=self.on("allow-dependents"),
            allow_duplicates=self.on("allow-duplicates"),
            variable_flags=self.written("var", "var-file"),
            display_flags=self.switches("no-color", "json", "compact-warnings"),
            plan_flags=self.written("generate-config-out"),
            init_flags=init.written(*(_FOR_INIT if for_init else ("lockfile", "plugin-dir"))),
            may_prompt=self.last("input") != "false" and not self.on("json") and streams.has_terminal(),
        )


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as problem:
        raise Invalid(f"{variable} cannot be split into words: {problem}.") from None


def _parse(command: str, known: str, words: list[str]) -> Flags:
    flags, rest = Flags(), iter(words)
    for word in rest:
        if word == "--" or not word.startswith("-") or word == "-" or word.startswith("-/"):
            flags.arguments += rest if word == "--" else [word]
            continue
        name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
        if name not in known.split():
            nearest = did_you_mean(f"-{name}", (f"-{each}" for each in known.split()))
            raise Invalid(f"`{command}` does not take -{name}.", f"{nearest}See `polystate {command} -help`.")
        found = (
            (value if has_value else next(rest, None))
            if _FLAGS[name][0]
            else _SWITCH.get(value.lower() or "true")
        )
        if found is None:
            raise Invalid(f"-{name} takes {_FLAGS[name][0] or 'true or false'}.")
        flags.given.append((name, found))
    return flags


class Command(click.Command):
    """A command whose callback takes `Flags`. `usage` names its arguments; brackets make one optional."""

    def __init__(self, name: str, known: str, usage: str, run: Callable[[Flags], int | None]) -> None:
        super().__init__(
            name.split()[-1], callback=run, help=run.__doc__, options_metavar=f"[FLAGS] {usage}".strip()
        )
        self._full_name, self._known, self._usage = name, known, usage.split()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return []
        if {"-h", "-help", "--help"} & set(args):
            click.echo(self.get_help(ctx))
            ctx.exit()
        # TF_CLI_ARGS goes to every command, so what this one does not know is left out.
        general = _parse(self._full_name, " ".join(_FLAGS.keys() - {"state"}), _words("TF_CLI_ARGS"))
        own = _words(f"TF_CLI_ARGS_{self._full_name.replace(' ', '_').replace('-', '_')}")
        flags = ctx.params["flags"] = _parse(self._full_name, self._known, own + args)
        flags.given[:0] = [(name, value) for name, value in general.given if name in self._known.split()]
        least = sum(not word.startswith("[") for word in self._usage)
        if len(flags.arguments) < least or (
            len(flags.arguments) > len(self._usage) and "..." not in "".join(self._usage)
        ):
            raise click.UsageError(f"Expected {' '.join(self._usage) or 'no argument'}.", ctx)
        if flags.last("lock") == "false":
            streams.tell("-lock=false has no effect: locks cannot be turned off.")
        return []

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(f"-{name}={_FLAGS[name][0]}".rstrip("="), _FLAGS[name][1]) for name in self._known.split()]
        with formatter.section("Flags"):
            formatter.write_dl(rows)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        names = (name for name in self._known.split() if f"-{name}".startswith(incomplete))
        return [CompletionItem(f"-{name}", help=_FLAGS[name][1]) for name in names]


def command(name: str, known: str, usage: str = "") -> Callable[[Callable[[Flags], int | None]], Command]:
    return lambda run: Command(name, known, usage, run)
