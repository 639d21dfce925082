"""The faults of a state's outputs, check results and other top-level fields."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Raw

from polystate_core import jsontext
from polystate_core.addresses import is_name, quote
from polystate_core.state.loading import layout, references, values
from polystate_core.state.loading.faults import Fault

_TAGS = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
_VERSION = re.compile(rf"v?0*[0-9]{{1,18}}(?:\.0*[0-9]{{1,18}})*(?:(?=[A-Za-z~-]){_TAGS})?(?:\+{_TAGS})?")
_CHECK_KINDS = ("resource", "output", "check", "var")  # the binaries skip any other


def output_faults(outputs: Mapping[str, bytes]) -> Iterator[Fault]:
    for name, raw in outputs.items():
        output, problems = layout.read(raw, layout.Output)
        if not problems and (problem := values.problem(output.type, output.value)):
            problems.append(problem)
        if not layout.is_utf8(raw):
            problems.append(("", layout.NOT_UTF8))
        yield from (Fault(f"output.{name if is_name(name) else quote(name)}", *each) for each in problems)


def faults(fields: Mapping[str, bytes]) -> Iterator[Fault]:
    """It does not look inside `outputs` and `resources`."""
    top, problems = layout.read(b"{%b}" % jsontext.members(fields, 0), layout.Top)
    if top.terraform_version and not _VERSION.fullmatch(top.terraform_version):
        problems.append(("terraform_version", "is not a version"))
    if not layout.is_count(bytes(top.serial)):
        problems.append(("serial", layout.NO_COUNT))
    if not all(map(_is_check, top.check_results or [])):
        problems.append(("check_results", "holds a malformed result"))
    for name, raw in fields.items():
        if not layout.is_utf8(raw):
            problems.append((name if is_name(name) else "", layout.NOT_UTF8))
    return (Fault("", *each) for each in problems)


def loadable(fields: Mapping[str, bytes]) -> dict[str, bytes]:
    """Less those at fault. They are bookkeeping, which Terraform writes anew."""
    return {name: raw for name, raw in fields.items() if not any(faults({name: raw}))}


def _is_check(raw: Raw) -> bool:
    check, problems = layout.read(raw, layout.Check)
    objects = [layout.read(each, layout.CheckedObject) for each in check.objects or []]
    if problems or any(misread for _, misread in objects):
        return False
    kind = check.object_kind or ""
    return kind not in _CHECK_KINDS or (
        references.is_checkable(kind, check.config_addr or "", keys=False)
        and all(references.is_checkable(kind, each.object_addr or "", keys=True) for each, _ in objects)
    )
