"""Writing a state's value as an HCL expression of exactly its type."""

from collections.abc import Iterable
from typing import Any

from polystate_core.addresses import quote


def literal(value: Any, kind: Any) -> str:
    """`kind` is a type as a state file writes it, such as ["list", "string"]."""
    if value is None:
        return _null(kind)
    match kind:
        case "string":
            return quote(value)
        case "number" | "bool":
            return str(value).lower()
        case "dynamic":
            return literal(value["value"], value["type"])
        case ["tuple", kinds]:
            return _tuple(map(literal, value, kinds))
        case ["object", kinds, *_]:
            return _object((name, literal(each, kinds[name])) for name, each in value.items())
        case ["map", element] if value:
            return f"tomap({_object((name, literal(each, element)) for name, each in value.items())})"
        case [collection, element] if value:
            return f"to{collection}({_tuple(literal(each, element) for each in value)})"
        case _:
            # A conditional gives its result the type of both branches, which no empty literal can state.
            return f"(true ? {'{}' if kind[0] == 'map' else '[]'} : {_example(kind)})"


def _null(kind: Any) -> str:
    if isinstance(kind, str):
        return "null" if kind == "dynamic" else f"to{kind}(null)"
    return f"(true ? null : {_example(kind)})"


def _example(kind: Any) -> str:
    match kind:
        case ["tuple", kinds]:
            return _tuple(map(_null, kinds))
        case ["object", kinds, *_]:
            return _object((name, _null(each)) for name, each in kinds.items())
        case ["map", element]:
            return f"tomap({_object([('key', _null(element))])})"
        case _:
            return f"to{kind[0]}([{_null(kind[1])}])"


def _tuple(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _object(members: Iterable[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{quote(name)} = {text}" for name, text in members) + "}"
