"""Any state file, damaged or old, as resources and objects that can be listed and mended in place.

Values stay as the bytes that they arrived in.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw

from polystate_core import jsontext
from polystate_core.addresses import Address, Key, Step, parse
from polystate_core.errors import Invalid
from polystate_core.state.loading import references

Fields = dict[str, Any]  # a JSON object whose members are Raw until something changes them

_LEGACY_KEY = re.compile(r"(data\.)?([^.]+)\.([^.]+)(?:\.([0-9]{1,18}|\*))?")


def member(fields: Fields, name: str, kind: Any, default: Any) -> Any:
    found = msgspec.json.decode(fields.get(name, b"null"), type=kind | None)
    return default if found is None else found


def _objects_in(fields: Fields, name: str) -> list[Fields]:
    return [each for each in member(fields, name, list[dict[str, Raw] | None], []) if each]


@dataclass(eq=False)
class Object:
    fields: Fields
    key: Key
    deposed: str = ""
    tainted: bool = False
    provider: str = ""


@dataclass(eq=False)
class Resource:
    fields: Fields
    address: Address
    provider: str
    objects: list[Object]
    # Each with what it refers to, or None where it is no address at all.
    dependencies: dict[str, Address | None] = field(default_factory=dict)


class Inventory(ABC):
    def __init__(self, top: Fields, version: int) -> None:
        self.top, self.version = top, version
        self.resources = list(self._read())

    @abstractmethod
    def _read(self) -> Iterator[Resource]: ...

    @abstractmethod
    def _write(self) -> Fields:
        """The top-level fields that hold `self.resources`."""

    def empty_modules(self) -> list[Address]:
        return []

    def render(self, serial: int) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.top | self._write() | {"serial": serial})) + b"\n"


class Current(Inventory):
    """Format 4."""

    def _read(self) -> Iterator[Resource]:
        for entry in _objects_in(self.top, "resources"):
            module = member(entry, "module", str, "")
            mode = "data" if member(entry, "mode", str, "") == "data" else "managed"
            step = Step(mode, member(entry, "type", str, ""), member(entry, "name", str, ""))
            address = Address((*(parse(module).steps if module else ()), step))
            objects = [
                Object(
                    each,
                    member(each, "index_key", int | str, None),
                    member(each, "deposed", str, ""),
                    member(each, "status", str, "") == "tainted",
                    member(each, "provider", str, ""),
                )
                for each in _objects_in(entry, "instances")
            ]
            needs = {
                text: None for each in objects for text in member(each.fields, "dependencies", list[str], [])
            }
            provider = member(entry, "provider", str, "")
            yield Resource(entry, address, provider, objects, {text: _address(text) for text in needs})

    def _write(self) -> Fields:
        return {
            "resources": [
                r.fields | {"instances": [self._instance(r, o) for o in r.objects]} for r in self.resources
            ]
        }

    def _instance(self, resource: Resource, found: Object) -> Fields:
        fields = {name: raw for name, raw in found.fields.items() if name != "deposed" or found.deposed}
        if needs := member(fields, "dependencies", list[str], []):
            fields["dependencies"] = [text for text in needs if text in resource.dependencies]
        return fields


def _address(text: str) -> Address | None:
    try:
        return parse(text) if references.is_dependency(text) else None
    except Invalid:
        return None


class Legacy(Inventory):
    """Formats 1 to 3, in which each instance is a resource of its own, listed by module."""

    def _read(self) -> Iterator[Resource]:
        self._modules: list[tuple[Fields, tuple[Step, ...], dict[str, Resource]]] = []
        self._with_outputs: list[tuple[Step, ...]] = []
        for module in _objects_in(self.top, "modules"):
            path = tuple(Step("module", "", name) for name in member(module, "path", list[str], [])[1:])
            entries = member(module, "resources", dict[str, dict[str, Raw] | None], {})
            resources = {name: self._resource(path, name, entry or {}) for name, entry in entries.items()}
            self._modules.append((module, path, resources))
            self._with_outputs += [path] if member(module, "outputs", dict[str, Raw], {}) else []
            yield from resources.values()

    def _resource(self, path: tuple[Step, ...], name: str, entry: Fields) -> Resource:
        address = _legacy_address(path, name)
        if address is None:
            raise Invalid(f"The state has a resource named {name[:200]!r}, which is no resource's name.")
        key = address.steps[-1].key
        primary = member(entry, "primary", dict[str, Raw], {})
        objects = [Object(primary, key, tainted=member(primary, "tainted", bool, False))] if primary else []
        objects += [
            Object(each, key, str(n)) for n, each in enumerate(_objects_in(entry, "deposed"), start=1)
        ]
        objects += [Object(each, key, tainted=True) for each in _objects_in(entry, "tainted")]
        # A dependency may also name a module, a variable or a local, which the state cannot confirm.
        needs = {
            text: _legacy_address(path, text)
            for text in member(entry, "depends_on", list[str], [])
            if not text.startswith(("module.", "var.", "local."))
        }
        return Resource(entry, address.with_key(None), member(entry, "provider", str, ""), objects, needs)

    def empty_modules(self) -> list[Address]:
        inhabited = {r.address.steps[:n] for r in self.resources for n in range(len(r.address.steps))}
        # A module may have outputs and no resources. A destroyed one has neither.
        inhabited |= {path[: n + 1] for path in self._with_outputs for n in range(len(path))}
        return [Address(path) for _, path, _ in self._modules if path and path not in inhabited]

    def _write(self) -> Fields:
        staying, empty = set(self.resources), set(self.empty_modules())
        modules = [
            module | {"resources": {name: self._entry(r) for name, r in resources.items() if r in staying}}
            for module, path, resources in self._modules
            if Address(path) not in empty
        ]
        return {"modules": modules}

    def _entry(self, resource: Resource) -> Fields:
        entry = dict(resource.fields)
        deposed = [each.fields for each in resource.objects if each.deposed]
        if len(deposed) != len(_objects_in(entry, "deposed")):
            entry["deposed"] = deposed
            entry["primary"] = next(each.fields for each in resource.objects if not each.deposed)
        if needs := member(entry, "depends_on", list[str], []):
            entry["depends_on"] = [
                text
                for text in needs
                if text in resource.dependencies or text.startswith(("module.", "var.", "local."))
            ]
        return entry


def _legacy_address(path: tuple[Step, ...], name: str) -> Address | None:
    match = _LEGACY_KEY.fullmatch(name)
    if not match:
        return None
    key = int(match[4]) if match[4] not in (None, "*") else None
    return Address((*path, Step("data" if match[1] else "managed", match[2], match[3], key)))


def read(data: bytes) -> Inventory:
    """Raises Invalid, naming what the file is, if it is not a state that can be read."""
    if data.startswith(b"PK\x03\x04"):
        raise Invalid("This is a saved plan (a zip archive), not a state.", _PULL)
    try:
        top = _top(jsontext.as_utf8(data))
        version = member(top, "version", int, 0)
        if version not in (1, 2, 3, 4):
            raise Invalid(
                f"This JSON file is not a state in format 1 to 4: its `version` is {version or 'missing'}.",
                _PULL,
            )
        return (Current if version == 4 else Legacy)(top, version)
    except RecursionError:
        raise Invalid("The file's JSON is nested too deeply to read.") from None
    except msgspec.ValidationError as problem:
        raise Invalid(f"The file is JSON, but not laid out as a state is: {problem}.", _PULL) from None
    except (msgspec.DecodeError, UnicodeError) as problem:
        if "truncated" in str(problem):
            raise Invalid("The file is truncated: its JSON stops part of the way through.", _BACKUP) from None
        raise Invalid(f"The file is not JSON, so it is not a state: {problem}.", _BACKUP) from None


_PULL = "`terraform state pull` prints the state."
_BACKUP = "Do not push it. Take terraform.tfstate.backup, or an earlier version from the bucket."


def _top(data: bytes) -> Fields:
    if not data.strip():
        raise Invalid(
            "The file is empty. Terraform would read it as no state, and plan to create everything.", _BACKUP
        )
    top = msgspec.json.decode(data, type=dict[str, Raw])
    if "encrypted_data" in top:
        raise Invalid(
            "This state, or plan, is encrypted by OpenTofu.",
            "Where its keys are set up, run: tofu state pull | polystate doctor -",
        )
    if "format_version" in top:
        what = "a plan" if "planned_values" in top else "a state"
        raise Invalid(f"This is {what} as `show -json` prints it, not a state file.", _PULL)
    return top
