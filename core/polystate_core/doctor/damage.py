"""The faults that keep a format 4 file from loading, as findings."""

import re
from collections.abc import Iterable

import msgspec
from msgspec import Raw

from polystate_core import jsontext
from polystate_core.findings import Finding
from polystate_core.state.loading import entries, files, layout
from polystate_core.state.loading.faults import Fault

_OWN_KEY = re.compile(r'\[(?:-?[0-9]+|"(?:[^"\\]|\\.)*")\]$')
_BY_HAND = "Correct it by hand, or take it from a backup."
_REMEDIES = {
    "private": "Take the field from a backup, or delete it and refresh.",
    "check_results": "Set it to null. The next apply writes it again.",
}
_OUTPUT = "Delete the output. The next apply writes it again."


def faults(data: bytes) -> list[Fault]:
    """Empty for what is not a state in format 4 at all."""
    try:
        text = jsontext.as_utf8(data)
        try:
            found = _faults(text)
        except (msgspec.DecodeError, UnicodeError):  # if it passes now, a name was not UTF-8
            found = [Fault("", "", layout.NOT_UTF8), *_faults(bytes(jsontext.readable(text)))]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return []
    return files.in_encoding(data) + found


def _faults(text: bytes) -> list[Fault]:
    fields = _members(text)
    if fields.get("version") != b"4":
        raise msgspec.DecodeError
    outputs = _members(fields.pop("outputs")) if fields.get("outputs", b"").startswith(b"{") else {}
    listed = fields.pop("resources") if fields.get("resources", b"").startswith(b"[") else b"[]"
    return files.in_parts(fields, outputs, map(bytes, msgspec.json.decode(listed, type=list[Raw])))


def _members(raw: bytes) -> dict[str, bytes]:
    return {name: bytes(value) for name, value in msgspec.json.decode(raw, type=dict[str, Raw]).items()}


def findings(found: Iterable[Fault], *, can_fix: bool) -> list[Finding]:
    return [_finding(each, can_fix) for each in found]


def is_told(fault: Fault, told: set[tuple[str, str]]) -> bool:
    """Whether a finding of its own, given by kind and address, says it already."""
    if fault.problem == entries.TWICE:
        return ("duplicate", fault.address) in told
    if fault.problem == entries.NO_RESOURCE:
        return ("dangling-dependency", _OWN_KEY.sub("", fault.address)) in told
    return fault.field == "provider" and ("missing-provider", fault.address) in told


def _finding(fault: Fault, can_fix: bool) -> Finding:
    if fault == files.ENCODING:
        remedy = "--fix saves it as UTF-8." if can_fix else "Save it as UTF-8."
        return Finding("encoding", "", f"The file {fault.problem}, so it does not load.", remedy, can_fix)
    address = fault.address or fault.field
    subject = f"Its `{fault.field}` field" if fault.address and fault.field else "It"
    if fault.problem == layout.NOT_UTF8:
        breaks = f"It {fault.problem}. Terraform reads them as U+FFFD, and polystate takes no such file."
        return Finding("encoding", address, breaks, "Write those characters in UTF-8.")
    breaks = f"{subject} {fault.problem}, so the state does not load."
    if can_fix and address == "check_results":
        return Finding("malformed", address, breaks, "--fix removes it.", True)
    remedy = _OUTPUT if address.startswith("output.") else _REMEDIES.get(fault.field, _BY_HAND)
    return Finding("malformed", address, breaks, remedy)
