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
    """Marks a request's field. An older coordinator can do without one that names no feature."""

    protocol: int
    feature: str = ""


def one_of(words: object) -> Meta:
    """For a word in a reply: the API's description lists these, and a client accepts any."""
    return Meta(extra_json_schema={"enum": sorted(get_args(words))})


def lowered(request: T, protocol: int) -> T:
    """The request as a coordinator of that protocol can read it, or an error if it would mean less."""
    if not isinstance(request, Struct):
        return request
    kept = {}
    for field in msgspec.structs.fields(request):
        value = getattr(request, field.name)
        since = next((each for each in get_args(field.type) if isinstance(each, Since)), Since(1))
        if since.protocol <= protocol:
            kept[field.name] = lowered(value, protocol)
        elif value and since.feature:
            raise needs_newer(since.feature)
    return type(request)(**kept)


def needs_newer(feature: str) -> Invalid:
    return Invalid(
        f"{feature} needs a newer coordinator than this one.",
        "Nothing was changed.\nHave an admin upgrade the coordinator.",
    )
