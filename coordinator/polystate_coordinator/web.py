"""What the API and the console both ask of the current request."""

import re

from flask import current_app, request

from polystate_coordinator.stack import Stack

_COMPLAINTS = {
    r"Expected `str` matching regex '\^\[\^.*": "cannot hold a tab, a line break or another control character",
    r"Expected `str` matching regex '\^\[0-9a-f.*": "must be an id, of digits and the letters a to f",
    r"Expected `str` matching regex '\^\[A-Za-z0-9\].*": "must be a name: up to 64 letters, digits, and . - _",
    r"Expected `str` matching regex .*": "is not written as it should be",
    r"Expected `str` of length <= (\d+)": r"is longer than \1 characters",
    r"Expected `str` of length >= 1": "is empty",
    r"Expected `array` of length <= (\d+)": r"has more than \1 items",
    r"Expected `int` >= (\d+)": r"must be \1 or more",
    r"Expected `int` <= (\d+)": r"must be \1 or less",
    r"Expected `int.*|Integer value out of range|Number out of range": "must be a whole number",
    r"Expected `bool.*": "must be true or false",
    r"Invalid enum value (.*)": r"cannot be \1",
    r".*(RFC3339|`datetime).*": "must be a time with its zone, such as 2031-05-17T09:30:00Z",
}


def in_words(problem: Exception) -> str:
    """msgspec's complaint about a field, for someone who does not read types or regular expressions."""
    text, _, place = str(problem).partition(" - at `$")
    field = f"`{place.lstrip('.')}" if place else "it"
    for pattern, words in _COMPLAINTS.items():
        if found := re.fullmatch(pattern, text):
            return f"{field} {found.expand(words)}"[:300]
    return re.sub("^Object missing required field (.*)", r"\1 is missing", str(problem))[:300]


def current_stack() -> Stack:
    stack: Stack = current_app.extensions["polystate"]
    return stack


def is_heartbeat() -> bool:
    return request.path.endswith("/heartbeat")


def source() -> str:
    """The caller's network address. Behind POLYSTATE_PROXIES proxies, the one that they report."""
    return "".join(filter(str.isprintable, request.remote_addr or "unknown"))[:64]
