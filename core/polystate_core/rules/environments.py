"""Which environment of a manifest a command is for. All the ways to choose one must agree."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from posixpath import normpath
from typing import NamedTuple

from msgspec import Struct

from polystate_core.addresses import did_you_mean
from polystate_core.errors import Invalid
from polystate_core.wording import NOTHING_CHANGED

DEFAULT_WORKSPACE = "default"
# Settings of Terraform's backends that say who asks, and not for which state. They cannot go in a manifest.
_CREDENTIALS = frozenset(
    {"access_key", "secret_key", "token", "username", "password"}
    | {"sas_token", "client_id", "client_secret", "access_token", "credentials"}
)


class Environment(Struct, frozen=True):
    """A state, and what goes with it and with no other."""

    state: str
    var_files: list[str] = []
    backend_config: list[str] = []
    workspace: str | None = None


Environments = Mapping[str, Environment]


class Choice(NamedTuple):
    source: str  # what the user did, as in "-env=prod"
    fits: Collection[str]  # the environments that agree with it
    undo: str = ""


class Undecided(Invalid):
    """No environment is chosen, or the choices fit several."""


def choose(environments: Environments, choices: Sequence[Choice], default_state: str) -> str | None:
    """None stands for a top-level state that is no environment's."""
    if not choices and default_state:
        return next((name for name, each in environments.items() if each.state == default_state), None)
    left = [name for name in environments if all(name in choice.fits for choice in choices)]
    if not left:
        said = "; ".join(f"{each.source} chooses {' or '.join(each.fits) or 'none'}" for each in choices)
        advice = [each.undo for each in choices if each.undo] or ["Keep one of them."]
        raise Invalid(f"The environment is in doubt: {said}.", "\n".join([NOTHING_CHANGED, *advice]))
    if len(left) > 1 or not choices:
        raise Undecided(
            f"No environment is chosen. It could be {' or '.join(left)}.",
            f"{NOTHING_CHANGED}\nPut -env={left[0]} before the command, or set POLYSTATE_ENV.",
        )
    return left[0]


def by_name(environments: Environments, name: str, source: str) -> Choice:
    if name not in environments:
        known = f"It has {', '.join(environments)}." if environments else "It has no [env.NAME] table."
        raise Invalid(
            f"{source} names {name!r}, which is not an environment of the manifest.",
            f"{did_you_mean(name, environments)}{known}",
        )
    return Choice(f"{source}={name}", [name])


def by_state(environments: Environments, state: str, source: str) -> Choice:
    return Choice(f"{source}={state}", [name for name, each in environments.items() if each.state == state])


def by_workspace(environments: Environments, workspace: str, source: str, undo: str) -> Choice | None:
    """The default workspace is where everyone starts, so it chooses only an environment that names it."""
    fits = [name for name, each in environments.items() if each.workspace == workspace]
    if not fits and workspace not in ("", DEFAULT_WORKSPACE):
        raise unknown_workspace(environments, workspace)
    if workspace == DEFAULT_WORKSPACE and fits:
        fits += [name for name, each in environments.items() if each.workspace is None]
    return Choice(source, fits, undo) if fits else None


def require_default_workspace(environments: Environments, name: str, *, is_chosen: bool) -> None:
    """Whoever has selected it does not mean an environment that has another."""
    if (own := environments[name].workspace) not in (None, DEFAULT_WORKSPACE):
        raise (Invalid if is_chosen else Undecided)(
            f"The default workspace is selected, and environment {name} has workspace {own}.",
            f"{NOTHING_CHANGED}\nChoose another environment. "
            f"Or, with no TF_WORKSPACE, run: polystate workspace select {own}",
        )


def unknown_workspace(environments: Environments, workspace: str) -> Invalid:
    if workspace in environments and environments[workspace].workspace != workspace:
        return Invalid(
            f"{workspace} is an environment of the manifest, but not a workspace.",
            f"{NOTHING_CHANGED}\nPut -env={workspace} before the command. If its objects were applied in workspace "
            f'{workspace}, give its table `workspace = "{workspace}"`, which changes `terraform.workspace`.',
        )
    return Invalid(
        f"Workspace {workspace} is not this environment's, or any in the manifest.",
        f"{NOTHING_CHANGED}\nEach workspace is a state of its own. Have an admin create or adopt one for it, "
        f'and add to polystate.toml:\n  [env.{workspace}]\n  state = "NAME"\n  workspace = "{workspace}"',
    )


def by_backend_config(environments: Environments, given: Iterable[str]) -> tuple[list[str] | None, list[str]]:
    """The environments that these values fit, or None if they choose nothing; and the values that none lists."""
    listed = {name: set(map(_setting, each.backend_config)) for name, each in environments.items()}
    values = list(map(_setting, given))
    known = {value for value in values if any(value in each for each in listed.values())}
    # Only names: a value may be a password.
    strange = [value.partition("=")[0] for value in values if value not in known]
    if not (values and any(listed.values())):
        return None, strange
    # Any other value, such as a `key`, may be what tells a review app from the environment that it copies.
    is_listed = bool(known) and _CREDENTIALS.issuperset(strange)
    fits = [name for name, each in listed.items() if is_listed and known <= each]
    if not fits:
        names = ", ".join(value.partition("=")[0] for value in values)
        raise Invalid(
            f"No environment of the manifest has this -backend-config ({names}).",
            f"{NOTHING_CHANGED}\nGive one environment's values, or list these under its `backend_config`.",
        )
    return fits, strange


def _setting(text: str) -> str:
    key, is_pair, value = map(str.strip, text.partition("="))
    return f"{key}={value}" if is_pair else normpath(key)
