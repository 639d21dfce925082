"""How a client and a coordinator of different releases understand each other.

A request leaves out its defaults, so an older coordinator meets a newer field only where it is used. A reply
may gain fields, which every client ignores. A word in a reply, such as a kind or a status, stays among
those that protocol 1 knew, because its client reads no others: a finer one goes in a new field.
"""

from typing import NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from polystate_core.errors import Invalid

CURRENT = 2
HEADER = "Polystate-Protocol"  # on every reply. A coordinator that sends none speaks protocol 1

T = TypeVar("T")


class Since(NamedTuple):
    """Marks a field at the top of a request. An older coordinator can do without one that names no feature."""

    protocol: int
    feature: str = ""


def one_of(words: object) -> Meta:
    """For a word in a reply: the API's description lists these, and a client accepts any."""
    return Meta(extra_json_schema={"enum": sorted(get_args(words))})


def lowered(request: T, protocol: int) -> T:
    """The request as a coordinator of that protocol can read it, or an error if it would mean less."""
    if isinstance(request, Struct):
        for name, since in _newer(type(request), protocol).items():
            if getattr(request, name) and since.feature:
                raise needs_newer(since.feature)
    return stripped(request, protocol)


def stripped(value: T, protocol: int) -> T:
    """Without the fields that came after that protocol."""
    if not isinstance(value, Struct):
        return value
    newer = _newer(type(value), protocol)
    return type(value)(
        **{name: each for name, each in msgspec.structs.asdict(value).items() if name not in newer}
    )


def _newer(kind: type[Struct], protocol: int) -> dict[str, Since]:
    marks = ((field.name, mark) for field in msgspec.structs.fields(kind) for mark in get_args(field.type))
    return {name: mark for name, mark in marks if isinstance(mark, Since) and mark.protocol > protocol}


def needs_newer(feature: str) -> Invalid:
    return Invalid(
        f"{feature} needs a newer coordinator than this one.",
        "Nothing was changed.\nHave an admin upgrade the coordinator.",
    )
