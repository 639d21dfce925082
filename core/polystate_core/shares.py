"""A share's outputs: reading them from the owner's export, and what each consumer may see."""

import hashlib
from collections.abc import Collection
from typing import Any, Literal

import msgspec
from msgspec import Struct

from polystate_core import jsontext

EVERYONE = "*"
DISABLED = "disabled"  # in place of the marks of a module that `enabled = false` has turned off
_EXPORT_PREFIX = "polystate_export_"

Repetition = Literal["single", "count", "for_each"]


def export_name(address: str) -> str:
    """The generated root output that carries a shared module's outputs."""
    return _EXPORT_PREFIX + address.removeprefix("module.")


def is_export(output_name: str) -> bool:
    return output_name.startswith(_EXPORT_PREFIX)


class Value(Struct):
    """One output. JSON inside a string, so that no layer rounds a number."""

    value: str
    type: str
    sensitive: bool


class Published(Struct):
    repetition: Repetition
    instances: dict[str, dict[str, Value]]  # by instance key: "" for a single module, "0"... for count
    names: list[str]  # the last known output names; with no instance, nothing else has them
    withheld: list[str] = []

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="deterministic")).hexdigest()


def read_export(raw: bytes, previous: Published | None) -> Published | None:
    """The outputs in an export, or None if any was unknown when it was written."""
    try:
        output = jsontext.decode(raw)
        repetition = output["value"]["repetition"]
        values, types = output["value"]["values"], output["type"][1]["values"]
        marks = output["value"]["marks"]
        if repetition == "single":
            instances = {} if marks == DISABLED else {"": _outputs(values, types, marks)}
        else:
            keys = range(len(values)) if repetition == "count" else values
            instances = {str(key): _outputs(values[key], _element(types, key), marks[key]) for key in keys}
        names = sorted({name for outputs in instances.values() for name in outputs})
        known = previous.names if previous and not instances else names
        return msgspec.convert(msgspec.to_builtins(Published(repetition, instances, known)), Published)
    except (LookupError, TypeError, ValueError):
        return None


def _element(container_type: Any, key: int | str) -> Any:
    kind, inner = container_type[:2]
    return inner[key] if kind in ("object", "tuple") else inner


def _outputs(values: Any, types: Any, marks: Any) -> dict[str, Value]:
    encode = msgspec.json.Encoder(decimal_format="number").encode
    return {
        name: Value(encode(values[name]).decode(), encode(_element(types, name)).decode(), marks[name])
        for name in values
    }


def may_use(project: str, grants: Collection[str]) -> bool:
    return project in grants or EVERYONE in grants


def seen_by(project: str, published: Published, grants: Collection[str]) -> Published:
    """Sensitive outputs go only to projects listed by name."""
    if project in grants:
        return published
    secret = {name for each in published.instances.values() for name, out in each.items() if out.sensitive}
    return Published(
        published.repetition,
        {
            key: {n: v for n, v in each.items() if n not in secret}
            for key, each in published.instances.items()
        },
        [name for name in published.names if name not in secret],
        sorted(secret),
    )
