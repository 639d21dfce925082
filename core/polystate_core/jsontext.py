"""JSON as bytes: comparing it, bounding it, and composing it without decoding the parts."""

import json
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from itertools import accumulate
from typing import Any

import msgspec

_EXACT = msgspec.json.Decoder(float_hook=Decimal)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_UP_AND_DOWN = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def decode(raw: bytes | msgspec.Raw) -> Any:
    """Decode with every digit of every number kept."""
    try:
        return _EXACT.decode(raw)
    except (msgspec.ValidationError, InvalidOperation):
        # Terraform loads numbers of any length.
        return json.loads(bytes(readable(raw)), parse_int=_number, parse_float=_number)
    except (msgspec.DecodeError, UnicodeError):
        if (replaced := readable(raw)) is raw:
            raise
        return decode(replaced)


def _number(text: str) -> Decimal | str:
    try:
        return Decimal(text)
    except InvalidOperation:
        return text


def readable(raw: bytes | msgspec.Raw) -> bytes | msgspec.Raw:
    """As Terraform reads it: with U+FFFD for what is not UTF-8. Otherwise it is the same object."""
    try:
        if not (isinstance(raw, bytes) and raw.isascii()):
            str(raw, "utf-8")
    except UnicodeError:
        return str(raw, "utf-8", "replace").encode()
    return raw


def as_utf8(data: bytes) -> bytes:
    """PowerShell saves `state pull` as UTF-16, and editors add a byte order mark."""
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding).encode()


def same(left: bytes | None, right: bytes | None) -> bool:
    """Equal but for white space, key order and escapes, in which Terraform and OpenTofu differ."""
    if left == right or left is None or right is None:
        return left == right
    # Bytes that are not UTF-8 differ from what Terraform makes of them, or a write could never replace them.
    return canonical(left) == canonical(right) and (readable(left) is left) == (readable(right) is right)


def canonical(raw: bytes) -> bytes:
    # Decoded values would not do: in Python, true equals 1.
    return msgspec.json.Encoder(order="deterministic", decimal_format="number").encode(decode(raw))


def nested_deeper(raw: bytes, limit: int) -> bool:
    """Whether valid JSON nests more than `limit` levels."""
    if raw.count(b"[") + raw.count(b"{") <= limit:
        return False
    structure = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_UP_AND_DOWN, _NOT_STRUCTURE)
    outside_strings = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0) > limit


def members(fields: Mapping[str, bytes], indent: int) -> bytes:
    """An object's members, one to a line."""
    start = b"\n" + b" " * indent
    return b",".join(start + msgspec.json.encode(name) + b": " + raw for name, raw in fields.items())
