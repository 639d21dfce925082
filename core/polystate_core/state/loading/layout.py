"""The JSON types that the binaries require of each field, and reading an object by them."""

from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from polystate_core import jsontext

Problem = tuple[str, str]  # a field, and what is wrong with it

ABSENT = Raw(b"")
NOT_UTF8 = "holds bytes that are not UTF-8"
NO_COUNT = "is not a whole number of 0 or more"


class Layout(Struct, forbid_unknown_fields=True, gc=False):
    """An unknown field is allowed, but takes the slow way in `read`. Go reads null as a field's zero."""


class Instance(Layout):
    index_key: float | str | None = None
    status: str | None = None
    deposed: str | None = None
    provider: str | None = None
    schema_version: Raw = ABSENT
    attributes: Raw = ABSENT
    attributes_flat: dict[str, str | None] | None = None
    sensitive_attributes: Raw = ABSENT
    identity_schema_version: Raw = ABSENT
    identity: Raw = ABSENT
    private: str | list[Annotated[int, msgspec.Meta(ge=0, le=255)] | None] | None = None
    dependencies: tuple[str | None, ...] | None = None
    create_before_destroy: bool | None = None


class Head(Layout):
    module: str | None = None
    mode: str | None = None
    type: str | None = None
    name: str | None = None
    each: str | None = None
    provider: str | None = None


class WholeEntry(Head):
    instances: list[Instance] | None = None


class SplitEntry(Head):
    instances: list[Raw] | None = None


class Output(Layout):
    value: Raw = ABSENT
    type: Raw = ABSENT
    sensitive: bool | None = None
    deprecated: str | None = None


class PathStep(Layout):
    type: str | None = None
    value: Raw = ABSENT


class Check(Layout):
    object_kind: str | None = None
    config_addr: str | None = None
    status: str | None = None
    objects: list[Raw] | None = None


class CheckedObject(Layout):
    object_addr: str | None = None
    status: str | None = None
    failure_messages: list[str | None] | None = None


class Top(Layout):
    version: Raw = ABSENT
    terraform_version: str | None = None
    serial: Raw = ABSENT
    lineage: str | None = None
    outputs: dict[str, Raw] | None = None
    resources: list[Raw] | None = None
    check_results: list[Raw] | None = None


L = TypeVar("L", bound=Layout)


@cache
def _decoders(layout: type[Layout]) -> dict[str, msgspec.json.Decoder[Any]]:
    return {each.name: msgspec.json.Decoder(each.type) for each in msgspec.structs.fields(layout)}


def read(raw: bytes | Raw, layout: type[L]) -> tuple[L, list[Problem]]:
    """A field that has a problem is left at its default."""
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(raw, type=layout), []
    try:
        fields = msgspec.json.decode(jsontext.readable(raw), type=dict[str, Raw] | None) or {}
    except msgspec.ValidationError:
        return layout(), [("", "is not a JSON object")]
    decoders, found, problems = _decoders(layout), {}, []
    for name, value in fields.items():
        if name in decoders:
            try:
                found[name] = decoders[name].decode(value)
            except msgspec.ValidationError:
                problems.append((name, "has the wrong JSON type"))
        elif name.casefold() in decoders:
            # Go matches names in any case, so it would read a field that the split by owner does not see.
            problems.append((name.casefold(), "is not written in lower case"))
    return layout(**found), problems


def is_count(raw: bytes) -> bool:
    """Whether it fits Go's uint64."""
    return raw in (b"", b"null") or (raw.isdigit() and len(raw) <= 20 and int(raw) < 2**64)


def is_utf8(raw: bytes) -> bool:
    return jsontext.readable(raw) is raw
