"""Addresses as text. The product's own parser is not used, so that its faults cannot hide themselves."""

import re


def covers(outer, inner):
    return inner == outer or inner.startswith((f"{outer}.", f"{outer}["))


def overlaps(one, other):
    return covers(one, other) or covers(other, one)


def under(outers, inner):
    return any(covers(outer, inner) for outer in outers)


def root(address):
    return re.match(r"\w+\.\w+", address)[0]


def widening(address):
    """The address and each one around it, widest first."""
    ends = [step.end() for step in re.finditer(r"\w+\.\w+|\[[^]]*\]", address)]
    return [address[:end] for end in ends]


def keyed(address, key):
    """Keys are kept as text: "" for none, and digits for `count`."""
    return address if key == "" else f"{address}[{key}]" if key.isdigit() else f'{address}["{key}"]'
