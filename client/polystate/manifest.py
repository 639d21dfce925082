"""polystate.toml: which state a root module belongs to, and what it owns, uses and shares."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from polystate_core.addresses import Address, did_you_mean, parse, parse_claim
from polystate_core.errors import Invalid, PolystateError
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


def path(folder: Path) -> Path:
    return folder / (os.environ.get("POLYSTATE_MANIFEST", "").strip() or "polystate.toml")


def load(folder: Path) -> Manifest:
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
    keys = Manifest.__struct_fields__
    for key in fields.keys() - set(keys):
        raise Invalid(
            f"`{key}` is not a key.", f"{did_you_mean(key.lower(), keys)}The keys are {', '.join(keys)}."
        )
    if state := os.environ.get("POLYSTATE_STATE", "").strip():
        fields["state"] = state
    if isinstance(shares := fields.get("shares"), dict):
        for key in shares.keys() & set(keys):
            raise Invalid(
                f"`{key}` stands below [shares], so it counts as a share.", "Move it above [shares]."
            )
        # Without quotes, TOML reads module.base as a table named module.
        if isinstance(shares.get("module"), dict):
            shares |= {f"module.{name}": grants for name, grants in shares.pop("module").items()}
    given = msgspec.convert(fields, Manifest)
    return Manifest(
        checked_name("state", given.state.strip()),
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
    )


def _addresses(texts: list[str], read: Callable[[str], Address]) -> list[str]:
    return list(dict.fromkeys(str(read(text)) for text in texts))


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
