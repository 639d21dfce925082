"""Values in a plan file: MessagePack pairs of a type, written as JSON, and a value."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

_JSON = msgspec.json.Encoder(decimal_format="number", order="deterministic")


def has_unknown(packed: memoryview) -> bool:
    """Every extension type stands for a value that is not known until the apply."""
    found: list[int] = []
    msgspec.msgpack.decode(packed, ext_hook=lambda code, _: found.append(code))
    return bool(found)


def as_variable_file(variables: Mapping[str, memoryview]) -> bytes:
    return _JSON.encode({name: _plain(msgspec.msgpack.decode(v), "dynamic") for name, v in variables.items()})


def _plain(value: Any, kind: Any) -> Any:
    match kind, value:
        case (_, None) | ("string", str()) | ("bool", bool()):
            return value
        # A number that fits neither an integer nor a float exactly is written as a string.
        case "number", int() | float() | str() if Decimal(value).is_finite():
            return Decimal(value)
        case "dynamic", [bytes(inner_kind), inner]:
            return _plain(inner, msgspec.json.decode(inner_kind))
        case ["list" | "set", element], list():
            return [_plain(each, element) for each in value]
        case ["tuple", kinds], list():
            return [_plain(*pair) for pair in zip(value, kinds, strict=True)]
        case ["map", element], dict():
            return {name: _plain(each, element) for name, each in value.items()}
        case ["object", kinds, *_], dict():
            return {name: _plain(each, kinds[name]) for name, each in value.items()}
    raise ValueError("a variable's value does not fit its type")
