"""The faults of a state's resources."""

import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

from polystate_core import jsontext
from polystate_core.addresses import Address, Key, Step, is_name
from polystate_core.state.loading import layout, references, values
from polystate_core.state.loading.faults import Fault
from polystate_core.state.loading.layout import Head, Instance, PathStep, Problem

TWICE = "is in the state twice"
NO_RESOURCE = "holds something that is not a resource's address"

_read_whole = msgspec.json.Decoder(layout.WholeEntry).decode
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_NO_PROVIDER = "provider", "is missing or is not a provider's address"

_Held = set[tuple[Key, str]]  # the instance key and the deposed key of each object


def faults(entries: Iterable[bytes], start: int = 0) -> Iterator[Fault]:
    # Two entries may have one address, as long as no object is in both.
    held: dict[tuple[Step, ...], _Held] = {}
    known: dict[object, list[Problem]] = {}
    for number, raw in enumerate(entries, start):
        head, instances, problems = _read(raw)
        calls = references.module(head.module or "")
        step = Step("data" if head.mode == "data" else "managed", head.type or "", head.name or "")
        steps = (*(calls or ()), step)
        problems += _head_problems(head, [each for each, _ in instances])
        if not layout.is_utf8(raw):
            problems.append(("", layout.NOT_UTF8))
        if calls is None or not (is_name(step.type) and is_name(step.name)):
            problems.append(
                ("module", "is not a module's address")
                if calls is None
                else ("", "has no valid type or name")
            )
            yield from (Fault(f"resources[{number}]", *each) for each in _one_for_each_field(problems))
            continue
        yield from (Fault(str(Address(steps)), *each) for each in _one_for_each_field(problems))
        seen = held.setdefault(steps, set())
        # Terraform looks no further into an entry whose provider it cannot read.
        bound = references.provider(head.provider or "", of_instance=False)
        tofu_only = not bound or bound.is_tofu_only
        for instance, misread in instances:
            identity = _key(instance.index_key), instance.deposed or ""
            found = misread + _instance_problems(instance, tofu_only, known)
            if identity in seen and not misread:
                found.append(("", TWICE))
            seen.add(identity)
            for each in found:
                yield Fault(str(Address(steps).with_key(identity[0])), *each)


def _one_for_each_field(problems: list[Problem]) -> Iterable[Problem]:
    """A field of the wrong type also reads as missing."""
    return dict(reversed(problems)).items() if problems else ()


def _read(raw: bytes) -> tuple[Head, list[tuple[Instance, list[Problem]]], list[Problem]]:
    try:
        whole = _read_whole(raw)
        return whole, [(each, []) for each in whole.instances or []], []
    except (msgspec.DecodeError, UnicodeError):
        split, problems = layout.read(raw, layout.SplitEntry)
        return split, [layout.read(each, Instance) for each in split.instances or []], problems


def _key(written: float | str | None) -> Key:
    """Go reads a number as a float and cuts it to an int64, so two numbers can be one key."""
    if isinstance(written, float):
        return int(written) if abs(written) < 2**63 else -(2**63)
    return written


def _head_problems(head: Head, instances: list[Instance]) -> Iterator[Problem]:
    if head.mode not in ("managed", "data"):
        yield "mode", 'is neither "managed" nor "data"'
    # Where OpenTofu refuses a provider, Terraform skips the entry, and its next write erases it.
    written = {each.provider for each in instances}
    own = {references.provider(text, of_instance=True) for text in written if text}
    is_bound = references.provider(head.provider, of_instance=False) if head.provider else all(written)
    if not is_bound or None in own:
        yield _NO_PROVIDER
    elif len(own) > 1:
        yield "provider", "names different provider blocks for its instances"


def _instance_problems(
    instance: Instance, tofu_only: bool, known: dict[object, list[Problem]]
) -> list[Problem]:
    """Most instances repeat these fields of another, so `known` remembers each verdict."""
    fields = (
        instance.status,
        instance.deposed,
        bytes(instance.schema_version),
        bytes(instance.identity_schema_version),
        bytes(instance.sensitive_attributes),
        instance.private if isinstance(instance.private, str) else None,
        instance.dependencies,
        tofu_only,
    )
    found = known.get(fields)
    if found is None:
        found = known[fields] = list(_judge(*fields))
    return found


def _judge(
    status: str | None,
    deposed: str | None,
    schema_version: bytes,
    identity_schema_version: bytes,
    sensitive: bytes,
    private: str | None,
    dependencies: tuple[str | None, ...] | None,
    tofu_only: bool,
) -> Iterator[Problem]:
    if status and status != "tainted":
        yield "status", 'is neither empty nor "tainted"'
    if deposed and len(deposed.encode()) != 8:
        yield "deposed", "is not 8 bytes long"
    if not layout.is_count(schema_version):
        yield "schema_version", layout.NO_COUNT
    if not layout.is_count(identity_schema_version):
        yield "identity_schema_version", layout.NO_COUNT
    if sensitive not in (b"", b"[]") and not _are_paths(sensitive):
        yield "sensitive_attributes", "is not a list of paths"
    if private and not _is_base64(private.replace("\n", "").replace("\r", "")):
        yield "private", "is not base64"
    if not all(text and references.is_dependency(text, tofu_only=tofu_only) for text in dependencies or ()):
        yield "dependencies", NO_RESOURCE


def _is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and _BASE64.fullmatch(text) is not None


def _are_paths(raw: bytes) -> bool:
    try:
        paths = msgspec.json.decode(raw, type=list[list[Raw] | None] | None)
    except msgspec.ValidationError:
        return False
    return all(_is_step(*layout.read(each, PathStep)) for path in paths or [] for each in path or [])


def _is_step(step: PathStep, problems: list[Problem]) -> bool:
    if problems or not len(step.value):
        return False
    if step.type == "get_attr":
        return isinstance(jsontext.decode(step.value), str | None)
    return step.type == "index" and not values.problem(Raw(b'"dynamic"'), step.value)
