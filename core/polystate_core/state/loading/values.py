"""Values that are stored with their type, as outputs are. The rules are those of cty, Terraform's type system."""

import re
import unicodedata
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Raw

from polystate_core import jsontext
from polystate_core.state.loading.layout import Problem


class _Compound(NamedTuple):
    kind: str
    inner: Any  # the type of each element; for a tuple a list of types, and for an object a dict
    optional: frozenset[str] = frozenset()


_Type = str | _Compound

_NUMBER = re.compile(r"[+-]?(?:[Ii]nf|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEpP][+-]?0*([0-9]{1,10}))?)")
# What fits without a closer look.
_PLAIN: dict[str, set[type]] = {
    "string": {str, int, Decimal, bool},
    "number": {int},
    "bool": {bool},
    "dynamic": set(),
}


class _Unfit(Exception):
    pass


def problem(kind: Raw, value: Raw) -> Problem | None:
    field, wrong = "type", "is missing or is not a type"
    try:
        declared = _type(jsontext.decode(kind) if len(kind) else None)
        field, wrong = "value", "is missing or does not fit the type"
        _require(len(value))
        _fit(jsontext.decode(value), declared)
    except _Unfit:
        return field, wrong
    except RecursionError:
        return field, "is nested too deeply"
    return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


def _type(written: Any) -> _Type:
    match written:
        case str() if written in _PLAIN:
            return written
        case ["list" | "set" | "map" as kind, inner]:
            return _Compound(kind, _type(inner))
        case ["tuple", list() | None as inner]:
            return _Compound("tuple", [_type(each) for each in inner or []])
        case ["object", dict() | None as inner]:
            return _Compound("object", {_normal(name): _type(each) for name, each in (inner or {}).items()})
        case ["object", dict() | None as inner, list() | None as optional]:
            _require(all(isinstance(name, str | None) for name in optional or []))
            names = frozenset(_normal(name or "") for name in optional or [])
            _require(names <= set(map(_normal, inner or {})))
            return _Compound("object", {_normal(n): _type(each) for n, each in (inner or {}).items()}, names)
    raise _Unfit


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _fit(value: Any, declared: _Type) -> _Type:
    """Returns the type that the value turns out to have, where `declared` leaves that open."""
    if value is None:
        return declared
    if isinstance(declared, str):
        return declared if type(value) in _PLAIN[declared] else _convert(value, declared)
    kind, inner, _ = declared
    _require(type(value) is (dict if kind in ("map", "object") else list))
    if kind == "object":
        _require(value.keys() <= inner.keys())
        return _Compound(kind, {name: _fit(value.get(name), each) for name, each in inner.items()})
    if kind == "tuple":
        _require(len(value) == len(inner))
        return _Compound(kind, list(map(_fit, value, inner)))
    elements = value.values() if kind == "map" else value
    if isinstance(inner, str) and set(map(type, elements)) <= _PLAIN[inner]:
        return declared
    common = None
    for each in elements:
        if (found := _fit(each, inner)) != "dynamic":
            _require(common in (None, found))
            common = found
    return _Compound(kind, common or inner)


def _convert(value: Any, declared: str) -> _Type:
    if declared == "dynamic":
        _require(isinstance(value, dict) and value.keys() == {"type", "value"})
        return _fit(value["value"], _type(value["type"]))
    if declared == "number":
        number = isinstance(value, str | Decimal) and _NUMBER.fullmatch(str(value))
        _require(number and int(number[1] or 0) < 2**31)
    else:
        _require(declared == "bool" and value in ("true", "false", "1", "0"))
    return declared
