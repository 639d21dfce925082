"""polystate.toml: which state a root module belongs to, and what it owns, uses and shares."""

import os
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from polystate._selection import Selection
from polystate_core.addresses import Address, did_you_mean, parse, parse_claim
from polystate_core.errors import Invalid, PolystateError
from polystate_core.rules import environments
from polystate_core.rules.environments import DEFAULT_WORKSPACE, Choice, Environment
from polystate_core.shares import EVERYONE
from polystate_core.wire import checked_name

_MOST_BYTES = 4 * 2**20
_EXAMPLE = 'A manifest looks like:\n  state = "prod"\n  project = "proxy"\n  uses = ["module.base"]'


class Manifest(Struct, frozen=True):
    state: str
    project: str
    uses: list[str] = []
    owns: list[str] | None = None
    shares: dict[str, list[str]] = {}
    skips: list[str] | None = None  # with it, `owns` adds to the declared blocks instead of replacing them
    env: dict[str, Environment] = {}
    chosen: str | None = None  # the name of the environment in force, whose state is `state`

    @property
    def environment(self) -> Environment:
        """The one in force. A top-level state counts as one with no settings."""
        return Environment(self.state) if self.chosen is None else self.env[self.chosen]

    @property
    def workspace(self) -> str:
        return self.environment.workspace or DEFAULT_WORKSPACE

    @property
    def label(self) -> str:
        named = f" (environment {self.chosen})" if self.chosen else ""
        return f"project {self.project} in state {self.state}{named}"


_KEYS = [name for name in Manifest.__struct_fields__ if name != "chosen"]


def path(folder: Path) -> Path:
    return folder / (os.environ.get("POLYSTATE_MANIFEST", "").strip() or "polystate.toml")


def load(folder: Path, env: str | None = None, *, backend_config: Sequence[str] = ()) -> Manifest:
    """With the environment that `env`, the settings and the folder's selection agree on."""
    return in_environment(read(folder), Selection.read(folder), env, backend_config)


def in_environment(
    described: Manifest, selected: Selection, env: str | None, backend_config: Sequence[str] = ()
) -> Manifest:
    known, state = described.env, os.environ.get("POLYSTATE_STATE", "").strip()
    named = {"-env": env, "POLYSTATE_ENV": os.environ.get("POLYSTATE_ENV", "").strip() or None}
    choices = [environments.by_name(known, name, by) for by, name in named.items() if name is not None]
    if selected.backend:
        undo = "To forget that `init`, run: polystate init -reconfigure"
        fits = [name for name in selected.backend if name in known]
        choices.append(Choice("the last `init -backend-config`", fits, undo))
    if given := environments.by_backend_config(known, backend_config)[0]:
        choices.append(Choice("-backend-config in TF_CLI_ARGS_init", given))
    if known and (workspace := _workspace_choice(described, selected)):
        choices.append(workspace)
    if state:
        choice = environments.by_state(known, state, "POLYSTATE_STATE")
        if not (choices or choice.fits) and (described.state or not known):
            return replace(described, state=checked_name("state", state))
        choices.append(choice)
    chosen = environments.choose(known, choices, described.state)
    if chosen and selected.workspace_in_force == DEFAULT_WORKSPACE:
        environments.require_default_workspace(known, chosen, is_chosen=bool(choices))
    return replace(described, state=known[chosen].state, chosen=chosen) if chosen else described


def _workspace_choice(described: Manifest, selected: Selection) -> Choice | None:
    name = selected.workspace_in_force
    if os.environ.get("TF_WORKSPACE"):
        return environments.by_workspace(described.env, name, f"TF_WORKSPACE={name}", "")
    undo = "To select another workspace, run: polystate workspace select NAME"
    return environments.by_workspace(described.env, name, f"the selected workspace {name}", undo)


def read(folder: Path) -> Manifest:
    """As it is written, with no environment chosen. `state` is empty if the file has none at the top."""
    file = path(folder)
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise Invalid("it is larger than 4 MB")
        return _checked(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise Invalid(
            f"There is no {file.name} in {file.parent.absolute()}.",
            "Run this in a root module's folder. `polystate init --state NAME` writes the file.",
        ) from None
    except UnicodeDecodeError:
        raise Invalid(f"{file} is not UTF-8 text.", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as problem:
        raise Invalid(f"{file}: {problem}.", _EXAMPLE) from None
    except PolystateError as problem:
        raise Invalid(f"{file}: {problem.message}", problem.remedy) from None


def _checked(fields: dict[str, Any]) -> Manifest:
    _check_keys(fields, _KEYS, "")
    tables = fields.get("env", {})
    if not (isinstance(tables, dict) and all(isinstance(each, dict) for each in tables.values())):
        raise Invalid("`env` takes one table for each environment.", 'Write [env.prod], then state = "prod".')
    for name, table in tables.items():
        for key in table.keys() & set(_KEYS) - {"state"}:
            raise Invalid(f"`{key}` stands below [env.{name}], so it counts for that.", "Move it above.")
        _check_keys(table, Environment.__struct_fields__, f" of [env.{name}]")
    has_state = "state" in fields
    if tables or os.environ.get("POLYSTATE_STATE", "").strip():
        fields.setdefault("state", "")
    if isinstance(shares := fields.get("shares"), dict):
        for key in shares.keys() & set(_KEYS):
            raise Invalid(
                f"`{key}` stands below [shares], so it counts as a share.", "Move it above [shares]."
            )
        # Without quotes, TOML reads module.base as a table named module.
        if isinstance(shares.get("module"), dict):
            shares |= {f"module.{name}": grants for name, grants in shares.pop("module").items()}
    given = msgspec.convert(fields, Manifest)
    return Manifest(
        checked_name("state", given.state.strip()) if has_state else "",
        checked_name("project", given.project.strip()),
        _addresses(given.uses, _root_call),
        None if given.owns is None else _addresses(given.owns, parse_claim),
        {
            str(_root_call(address)): [
                each if each == EVERYONE else checked_name("project", each) for each in map(str.strip, to)
            ]
            for address, to in given.shares.items()
        },
        None if given.skips is None else _addresses(given.skips, _root_block),
        _environments(given.env),
    )


def _check_keys(fields: dict[str, Any], keys: Sequence[str], place: str) -> None:
    for key in fields.keys() - set(keys):
        raise Invalid(
            f"`{key}` is not a key{place}.",
            f"{did_you_mean(key.lower(), keys)}The keys are {', '.join(keys)}.",
        )


def _environments(given: dict[str, Environment]) -> dict[str, Environment]:
    found, by_state = dict[str, Environment](), dict[str, str]()
    for name, each in given.items():
        state = checked_name("state", each.state.strip())
        if (first := by_state.setdefault(state, name)) != name:
            raise Invalid(
                f"[env.{first}] and [env.{name}] both have state {state}, so each would overwrite the other.",
                "Give each environment a state of its own.",
            )
        found[checked_name("environment", name)] = Environment(
            state,
            [file.strip() for file in each.var_files],
            each.backend_config,
            None if each.workspace is None else checked_name("workspace", each.workspace.strip()),
        )
    return found


def _addresses(texts: list[str], check: Callable[[str], Address]) -> list[str]:
    return list(dict.fromkeys(str(check(text)) for text in texts))


def _root_call(text: str) -> Address:
    if not parse(text).is_root_call:
        raise Invalid(
            f"{text} cannot be shared or used: only a whole module call can.", "Name it as in module.base."
        )
    return parse(text)


def _root_block(text: str) -> Address:
    address = parse_claim(text)
    if str(address) != address.root:
        raise Invalid(
            f"{address} cannot be under `skips`: only a whole block of the root module can.",
            f"Skip {address.root}, and list this project's parts of it under `owns`.",
        )
    return address


def write(folder: Path, manifest: Manifest) -> None:
    """Never over an existing file."""
    values = {
        "state": manifest.state,
        "project": manifest.project,
        "uses": manifest.uses or None,
        "skips": manifest.skips,
        "owns": manifest.owns,
    }
    lines = (
        f"{key} = {msgspec.json.encode(value).decode()}\n"
        for key, value in values.items()
        if value is not None
    )
    with path(folder).open("x", encoding="utf-8") as file:
        file.writelines(lines)
