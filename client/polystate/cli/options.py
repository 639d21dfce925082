"""What the listings and the admin commands have in common."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import click

from polystate._terraform import streams
from polystate.cli import durations
from polystate.cli.tables import say
from polystate.coordinator import Coordinator
from polystate_core.errors import Invalid, Locked, PolystateError
from polystate_core.rules.events import Period, period
from polystate_core.wire import Changes

if TYPE_CHECKING:
    from polystate.manifest import Manifest

T = TypeVar("T")


class _Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = durations.seconds(value.strip())
        if seconds is None:
            self.fail(f"{value!r} is not a duration such as 30s, 10m, 1h30m or 90d.", param, ctx)
        return seconds


class _Moment(click.ParamType[Period]):
    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Period:
        try:
            if (ago := durations.seconds(value.strip())) is not None:
                return Period(*[datetime.now(UTC) - timedelta(seconds=ago)] * 2)
            return period(value.strip(), is_local=True)
        except (ValueError, OverflowError):
            self.fail(
                f"{value!r} is not a time such as 2026-03-01, 2026-03-01T14:00Z or 7d (ago).", param, ctx
            )


DURATION = _Duration()
MOMENT = _Moment()
NUMBER = click.IntRange(1, 2**53)


def named_environment() -> str | None:
    """By -env."""
    name: str | None = click.get_current_context().find_root().params["env"]
    return name


def manifest_here() -> "Manifest":
    from polystate import manifest

    backend_config = []
    if os.environ.get("TF_CLI_ARGS_init"):  # noqa: SIM112 - Terraform's own spelling
        from polystate.cli.terraform.flags import for_automatic_init

        backend_config = for_automatic_init().all("backend-config")
    return manifest.load(Path(), named_environment(), backend_config=backend_config)


def default_state(given: str | None = None) -> str | None:
    """`given` is --state, which must agree with an environment that is named."""
    state = os.environ.get("POLYSTATE_STATE", "").strip() or None
    state = state if given is None else given
    if state is not None and not (named_environment() or os.environ.get("POLYSTATE_ENV", "").strip()):
        return state
    from polystate import manifest

    if not manifest.path(Path()).exists():
        return state
    described = manifest_here()
    if given not in (None, described.state):
        raise Invalid(
            f"Environment {described.chosen} is state {described.state}, and --state is {given}.",
            "Keep one of them.",
        )
    return described.state


def required_state(given: str | None) -> str:
    state = default_state(given)
    if state is None:
        raise Invalid(
            "No state is named.",
            "Give --state NAME, set POLYSTATE_STATE, or run this next to a polystate.toml.",
        )
    return state


STATE_HELP = "The shared state. Default: POLYSTATE_STATE, then the one in polystate.toml."
state_option = click.option(
    "--state",
    metavar="NAME",
    help=STATE_HELP,
    callback=lambda ctx, _, given: given if ctx.resilient_parsing else required_state(given),
)
addresses_argument = click.argument("addresses", metavar="ADDRESS...", nargs=-1, required=True)
json_option = click.option("--json", "-json", "as_json", is_flag=True, help="Print an array of objects.")
lock_timeout_option = click.option(
    "--lock-timeout",
    "-lock-timeout",
    type=DURATION,
    default="10m",
    show_default=True,
    help="How long to wait for a running writer.",
)
dependents_option = click.option(
    "--allow-dependents", is_flag=True, help="Go ahead even if other projects use it."
)
duplicates_option = click.option(
    "--allow-duplicates",
    is_flag=True,
    help="Go ahead even if an object of the same type and id is held elsewhere.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    metavar="N",
    help="Show the newest N rows; 0 shows all.",
)
before_option = click.option(
    "--before", type=NUMBER, metavar="N", help="Go on below the row with this number."
)


def connect(state: str | None = None) -> Coordinator:
    coordinator = Coordinator.from_env(state)
    click.get_current_context().call_on_close(coordinator.close)
    return coordinator


def when_unlocked(change: Callable[[], T], timeout: float) -> T:
    """A change that meets a lock did nothing, so it is safe to ask again."""
    deadline, shown = time.monotonic() + timeout, ""
    while True:
        try:
            return change()
        except Locked as locked:
            left = deadline - time.monotonic()
            if left <= 0:
                raise
            if locked.message != shown:
                say(f"Waiting: {locked.message}", err=True)
                shown = locked.message
        time.sleep(min(left, 1.0))


def sides(taken: Sequence[str], side: T, current: Sequence[str]) -> dict[str, T | Literal["current"]]:
    """A merge's choices, from --take-SIDE and --take-current."""
    if both := set(taken) & set(current):
        raise click.UsageError(f"Give {both.pop()} to --take-{side} or to --take-current, not to both.")
    return {address: side if address in taken else "current" for address in (*taken, *current)}


def report(changes: Changes, *, dry_run: bool = False) -> None:
    if dry_run:
        say("A dry run, which changes nothing. Without --dry-run:")
    for mark, addresses in (("+", changes.added), ("~", changes.changed), ("-", changes.removed)):
        for address in addresses:
            say(f"  {mark} {address}")
    for note in changes.notes:
        say(streams.advised(note))


approve_option = click.option(
    "-auto-approve", "--auto-approve", "--yes", "approved", is_flag=True, help="Do not ask."
)


def confirm(question: str, otherwise: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise Invalid(
            "There is no terminal to ask on.", "Nothing was changed.\nTo go ahead, add -auto-approve."
        )
    answer = click.prompt(f"{question} Only 'yes' goes ahead", default="", show_default=False, err=True)
    if answer.strip() != "yes":
        raise PolystateError(otherwise, "Nothing was changed.")
