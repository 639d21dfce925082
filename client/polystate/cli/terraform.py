"""Terraform's own commands, for one project."""

import dataclasses
from pathlib import Path

import click

from polystate import manifest
from polystate._terraform import streams
from polystate.cli import first_manifest, summary
from polystate.cli.flags import COMMON, CONSENTS, INIT, Flags, command
from polystate.options import Options
from polystate.project import Project
from polystate_core.errors import Invalid, PolystateError

_PLANNING = f"var var-file target replace refresh parallelism {CONSENTS} json compact-warnings {COMMON}"


def here() -> Project:
    return Project.load(echo=True)


@command("init", INIT)
def init(flags: Flags) -> None:
    """Prepare this folder, and write a missing polystate.toml."""
    options, state, project = flags.options(for_init=True), flags.last("state"), flags.last("project")
    if not manifest.path(Path()).exists():
        made = first_manifest.write(Path(), state, project)
        uses = f" It uses {', '.join(made.uses)}." if made.uses else ""
        skips = f" It skips {', '.join(made.skips)}, where other projects have claims." if made.skips else ""
        streams.tell(
            f"Wrote {manifest.path(Path())} for project {made.project} in state {made.state}.{uses}{skips}"
        )
    loaded = here()
    if state not in (None, loaded.manifest.state) or project not in (None, loaded.manifest.project):
        raise Invalid(
            f"{manifest.path(Path())} names another state or project.", "Edit it, or leave out the flags."
        )
    loaded.init(options)


@command("plan", f"out detailed-exitcode summary destroy refresh-only generate-config-out {_PLANNING}")
def plan(flags: Flags) -> int:
    """Show what applying this project would change."""
    out, report = flags.last("out"), flags.last("summary")
    made = here().plan(flags.options(), out=out)
    if report:
        Path(report).write_text(summary.markdown(made), encoding="utf-8")
    if out:
        streams.tell(f"Saved the plan. To apply exactly this, run: polystate apply {out}")
    return 2 if made.has_changes and flags.on("detailed-exitcode") else 0


@command("apply", f"auto-approve destroy refresh-only {_PLANNING}", "[PLAN]")
def apply(flags: Flags) -> None:
    """Create or update this project's infrastructure, or apply a saved plan."""
    if flags.arguments:
        here().apply(flags.arguments[0], flags.options())
    else:
        _plan_and_apply(flags, flags.options())


@command("destroy", f"auto-approve {_PLANNING}")
def destroy(flags: Flags) -> None:
    """Destroy what this checkout declares, or with -target a leftover."""
    _plan_and_apply(flags, dataclasses.replace(flags.options(), destroy=True))


def _plan_and_apply(flags: Flags, options: Options) -> None:
    project = here()
    if flags.on("auto-approve"):
        project.apply(None, options)
        return
    if not options.may_prompt:
        raise Invalid(
            "There is no terminal to ask for approval on, or -input=false or -json rules it out.",
            "Nothing was changed.\nAdd -auto-approve, or apply a saved plan.",
        )
    # Two runs, so that no lock is held while the prompt waits.
    made = project.plan(options)
    if made.has_changes:
        question = f"\n{'Destroy' if options.destroy else 'Apply'} this? Only 'yes' goes ahead"
        if click.prompt(question, default="", show_default=False, err=True).strip() != "yes":
            raise PolystateError("Cancelled.", "Nothing was changed.")
    project.apply(made, options.for_saved_plan())


@command("import", f"var var-file parallelism {CONSENTS} {COMMON}", "ADDRESS ID")
def import_(flags: Flags) -> None:
    """Bring an existing object into this project. A free address is claimed."""
    address, object_id = flags.arguments
    here().import_object(address, object_id, flags.options())


@command("output", "json raw no-color", "[NAME]")
def output(flags: Flags) -> None:
    """Show this project's outputs."""
    here().state_command(
        ["output", *flags.switches("json", "raw", "no-color"), "--", *flags.arguments], Options()
    )


@command("show", "json no-color", "[PLAN]")
def show(flags: Flags) -> None:
    """Show this project's state, or a saved plan."""
    files = [str(Path(name).absolute()) for name in flags.arguments]
    here().show(["show", *flags.switches("json", "no-color"), *files])
