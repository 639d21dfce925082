"""The `polystate` command. Each command's module is imported only when that command is asked for.

It parses and prints, and leaves all work to `Project` and `Coordinator`.
"""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from polystate._terraform import streams
from polystate_core.errors import Invalid, PolystateError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_SERVER = ""  # found by entry point, so that the client never imports the server
_OFFLINE = ("terraform.plain", "shim", "completion")

# Heading -> command -> (module, summary). The summaries are here so that --help imports no command.
_COMMANDS = {
    "Terraform": {
        "init": ("terraform.init", "Prepare this folder, and write a missing polystate.toml"),
        "plan": ("terraform.commands", "Show what applying this project would change"),
        "apply": ("terraform.commands", "Create or update this project's infrastructure"),
        "destroy": ("terraform.commands", "Destroy this project's infrastructure"),
        "output": ("terraform.commands", "Show this project's outputs"),
        "show": ("terraform.commands", "Show this project's state, or a saved plan"),
        "import": ("terraform.commands", "Bring an existing object into this project"),
        "state": ("terraform.state", "List or edit this project's part of the state"),
        "refresh": ("terraform.commands", "Bring this project's state up to date"),
        "taint": ("terraform.commands", "Have the next apply replace an object"),
        "untaint": ("terraform.commands", "Undo taint"),
        "console": ("terraform.commands", "Evaluate expressions against this project's state"),
        "graph": ("terraform.commands", "Print this project's dependency graph"),
        "workspace": ("terraform.workspace", "Choose an environment by its workspace"),
    },
    "Passed to Terraform": {
        "version": ("terraform.plain", "Show Terraform's version"),
        "fmt": ("terraform.plain", "Format the code"),
        "validate": ("terraform.plain", "Check the code"),
        "test": ("terraform.plain", "Run the code's tests"),
        "get": ("terraform.plain", "Install modules"),
        "modules": ("terraform.plain", "List the modules"),
        "providers": ("terraform.plain", "List, lock or mirror the providers"),
    },
    "Ownership": {
        "register": ("ownership", "Claim what this checkout declares"),
        "release": ("ownership", "Offer an address to another project, or give it up"),
        "recover": ("ownership", "Merge or discard a write that was kept aside"),
        "eject": ("ejection", "Give this folder a state of its own, for plain Terraform"),
        "merge-back": ("ejection", "Merge an ejected state into the shared one again"),
    },
    "Listings": {
        "owners": ("listings", "Who owns what, since when, and who uses it"),
        "projects": ("listings", "A state's projects, or those that must plan again"),
        "drift": ("listings", "What has changed outside Terraform, by owner"),
        "conflicts": ("listings", "What an admin must look at"),
        "leftovers": ("listings", "What no checkout declares any more"),
        "runs": ("listings", "Running, waiting and past runs"),
        "history": ("listings", "A state's versions"),
        "audit": ("listings", "The audit trail"),
    },
    "You": {
        "login": ("login", "Check a token, and store it for this coordinator"),
        "logout": ("login", "Remove the stored token"),
        "whoami": ("login", "Show who you are, and what you may do"),
    },
    "Upkeep": {
        "admin": ("admin", "Manage states, tokens, ownership, webhooks and CI logins"),
        "shim": ("shim", "Write terraform and tofu launchers that go through polystate"),
        "doctor": ("doctor", "Explain and mend a damaged state file"),
        "completion": ("completion", "Print the completion script for a shell"),
    },
    "Server": {
        "serve": (_SERVER, "Run the coordinator"),
        "worker": (_SERVER, "Run background jobs from the Redis queue"),
        "migrate": (_SERVER, "Bring the database's schema up to date"),
    },
}
_BY_NAME = {name: entry for section in _COMMANDS.values() for name, entry in section.items()}
_INSTEAD = {
    **dict.fromkeys(("metadata", "0.12upgrade", "0.13upgrade"), "Run it with Terraform itself."),
    "force-unlock": "A dead run's locks lapse by themselves. An admin can run `polystate admin unlock RUN`.",
    "query": "It needs the backend, and reads no state. Run it with Terraform, in a folder with no manifest.",
    "env": "Its name is `workspace`.",
    "debug": "Run it with Terraform, in a folder with no manifest.",
    "push": "It served a Terraform Enterprise that no longer exists.",
    "stacks": "HCP Terraform holds the state of a stack.",
}


def _import_requests() -> None:
    """Without its optional guessing of character sets, which no command uses and which slows every start."""
    if "charset_normalizer" not in sys.modules:
        sys.modules["charset_normalizer"] = None  # type: ignore[assignment]
        with warnings.catch_warnings(action="ignore"):
            import_module("requests")
        del sys.modules["charset_normalizer"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BY_NAME:
            return None
        module, _ = _BY_NAME[cmd_name]
        if module == _SERVER:
            from importlib.metadata import entry_points

            if not (found := entry_points(group="polystate.commands", name=cmd_name)):
                raise Invalid(
                    f"`{cmd_name}` is the server's, and only the client is installed here.",
                    "In a clone of polystate, run: pip install .",
                )
            command = found[cmd_name].load()
        else:
            if module not in _OFFLINE:
                _import_requests()
            name = cmd_name.replace("import", "import_").replace("-", "_")
            command = getattr(import_module(f"{__name__}.{module}"), name)
        assert isinstance(command, click.Command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in _BY_NAME and not name.startswith("-") and not ctx.resilient_parsing:
            from polystate_core.addresses import did_you_mean

            ctx.fail(
                f"No such command {name!r}. {_INSTEAD.get(name) or did_you_mean(name, _BY_NAME)}".strip()
            )
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in _COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(10), summary) for name, (_, summary) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [name for name in _BY_NAME if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=_BY_NAME[name][1]) for name in names), *options]


@click.group("polystate", cls=_Commands, context_settings={"help_option_names": ["-h", "-help", "--help"]})
@click.option("-chdir", "folder", metavar="DIR", help="Switch to this folder first.")
@click.option("-env", "--env", metavar="NAME", help="The manifest's environment. Default: POLYSTATE_ENV.")
@click.version_option(
    None, "-version", "--version", package_name="polystate", message="polystate %(version)s"
)
def root(folder: str | None, env: str | None) -> None:
    """Let several repos share one Terraform or OpenTofu state."""
    gc.freeze()  # the command's modules are loaded by now
    gc.enable()
    if folder is not None:
        try:
            os.chdir(folder)
        except OSError as error:
            raise Invalid(f"Cannot switch to {folder}: {error.strerror}.", "Check -chdir.") from None
    if env is not None:
        from pathlib import Path

        from polystate import manifest
        from polystate_core.rules import environments

        environments.by_name(manifest.read(Path()).env, env, "-env")
        streams.advise_with(f"-env={env}")


def main(args: Sequence[str] | None = None, *, as_terraform: bool = False) -> NoReturn:
    """`as_terraform` is for the launchers: Terraform has one exit code for every failure."""
    try:
        code = _run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Without this, Python's last flush would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    except OSError as error:
        code = _report(
            PolystateError(": ".join(map(str, filter(None, [error.filename, error.strerror or error]))))
        )
    sys.exit(1 if as_terraform and code > 2 else code)


def _run(args: Sequence[str] | None) -> int:
    try:
        code = root.main(args, "polystate", standalone_mode=False)
    except PolystateError as error:
        return _report(error)
    except click.ClickException as error:
        error.show()
        return 1  # click's own 2 would read as "the plan has changes"
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        return 1
    return code if isinstance(code, int) else 0


def _report(error: PolystateError) -> int:
    from polystate.cli.tables import printable

    label = "Refused" if error.exit_code == 3 else "Error"
    text = "\n".join(map(printable, streams.advised(str(error)).split("\n")))
    click.echo(f"{click.style(label + ':', fg='red', bold=True)} {text.removeprefix(label + ': ')}", err=True)
    return error.exit_code
