"""Lengths of time as Terraform writes them, with days and weeks too."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|[smhdw])"


def seconds(text: str) -> float | None:
    if text == "0" or re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    return None
