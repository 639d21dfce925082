"""Format 4 state files, split into entries that keep their bytes, unknown fields included."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Raw, Struct

from polystate_core import addresses, jsontext
from polystate_core.addresses import Address, AddressSet, Key, Step
from polystate_core.errors import Invalid, TooLarge

# Each change raises a serial by this much. Terraform raises it by one, so a copy that was edited
# elsewhere never passes for a newer version, and its serial tells which version it was made from.
SERIAL_STEP = 1000

_DOCTOR = "`polystate doctor FILE` says more about it."


class _InstanceHead(Struct, gc=False):
    index_key: Key = None
    deposed: str = ""
    provider: str = ""


class _EntryHead(Struct, gc=False):
    type: str
    name: str
    mode: str = "managed"
    module: str = ""
    provider: str = ""
    instances: list[_InstanceHead] | None = None


class _Instances(Struct):
    instances: list[Raw] | None = None


_read_head = msgspec.json.Decoder(_EntryHead).decode
_read_instance_head = msgspec.json.Decoder(_InstanceHead).decode
_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class ObjectId(NamedTuple):
    """One remote object of a resource: an instance's current object, or a deposed one."""

    key: Key
    deposed: str


class Entry(Struct, frozen=True, gc=False):
    """One item of a state's `resources`: a resource with all its instances."""

    address: Address
    raw: bytes
    size: int  # number of objects
    deposed: tuple[Key, ...]
    provider: str
    provider_per_instance: bool  # OpenTofu's provider for_each

    @classmethod
    def parse(cls, raw: bytes) -> "Entry":
        head = _read_head(raw)
        if not (addresses.is_name(head.type) and addresses.is_name(head.name)):
            raise Invalid("A resource in the state has no valid type or name.", _DOCTOR)
        step = Step("data" if head.mode == "data" else "managed", head.type, head.name)
        instances = head.instances or []
        instance_provider = next((each.provider for each in instances if each.provider), "")
        return cls(
            address=Address((*_module_steps(head.module), step)),
            raw=raw,
            size=len(instances),
            deposed=tuple(each.index_key for each in instances if each.deposed),
            provider=head.provider or instance_provider,
            provider_per_instance=bool(instance_provider),
        )

    @property
    def is_husk(self) -> bool:
        return not self.size

    @property
    def is_live(self) -> bool:
        """Whether it stands for real infrastructure."""
        return bool(self.size) and self.address.kind == "managed"

    def objects(self) -> dict[ObjectId, bytes]:
        found = {}
        for raw in msgspec.json.decode(self.raw, type=_Instances).instances or []:
            head = _read_instance_head(raw)
            found[ObjectId(head.index_key, head.deposed)] = bytes(raw)
        return found

    def with_objects(self, objects: Iterable[bytes]) -> "Entry":
        instances = Raw(b"[" + b",".join(objects) + b"]")
        return Entry.parse(msgspec.json.encode(_read_fields(self.raw) | {"instances": instances}))

    def at(self, address: Address, objects: Mapping[ObjectId, bytes]) -> "Entry":
        """Such an entry at another address, with these objects under these keys."""
        named = {"module": str(Address(address.steps[:-1])) or None, "name": address.steps[-1].name}
        named["type"] = address.steps[-1].type
        instances = [_with_fields(raw, {"index_key": each.key}) for each, raw in objects.items()]
        return Entry.parse(_with_fields(self.raw, named)).with_objects(instances)


def _with_fields(raw: bytes, fields: Mapping[str, object]) -> bytes:
    """None removes a field."""
    merged = {**_read_fields(raw), **fields}
    return msgspec.json.encode({name: value for name, value in merged.items() if value is not None})


def _module_steps(module: str) -> tuple[Step, ...]:
    if not module:
        return ()
    address = addresses.parse(module)
    if address.kind != "module":
        raise Invalid(f"A resource in the state names {address} as its module.", _DOCTOR)
    return address.steps


def keyed(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Entries by address. A damaged file may repeat an address, and both entries must be kept."""
    found: dict[str, Entry] = {}
    repeats: dict[str, int] = {}
    for entry in entries:
        key = str(entry.address)
        if key in found:
            repeats[key] = repeats.get(key, 1) + 1
            key = f"{key} #{repeats[key]}"
        found[key] = entry
    return found


@dataclass(frozen=True)
class StateFile:
    """A state file. Never changed in place, so versions share the groups that they have in common."""

    lineage: str
    serial: int
    header: Mapping[str, bytes] = field(default_factory=dict)  # every other top-level field
    outputs: Mapping[str, bytes] = field(default_factory=dict)
    groups: Mapping[str, Mapping[str, Entry]] = field(default_factory=dict)  # by root, then by key

    def entries(self) -> dict[str, Entry]:
        return {key: entry for group in self.groups.values() for key, entry in group.items()}

    def within(self, scope: Iterable[Address]) -> dict[str, Entry]:
        """The entries in `scope`, at the cost of the root blocks that it names."""
        found: dict[str, Entry] = {}
        partial = []
        for address in scope:
            if len(address.steps) == 1 and address.steps[0].key is None:
                found |= self.groups.get(address.root, {})
            else:
                partial.append(address)
        parts = AddressSet(partial)
        for root in sorted(parts.roots):
            found |= {key: e for key, e in self.groups.get(root, {}).items() if parts.covers(e.address)}
        return found

    def live(self, address: Address) -> list[Entry]:
        return [entry for entry in self.within([address]).values() if entry.is_live]

    def instances(self, scope: Iterable[Address]) -> list[Address]:
        """As `state list` names them."""
        entries = self.within(scope).values()
        return list(dict.fromkeys(e.address.with_key(each.key) for e in entries for each in e.objects()))

    def occupied(self, roots: Iterable[str]) -> AddressSet:
        """The live instances under these root blocks, for asking of many addresses what `holds` tells of one."""
        return AddressSet(at for at in self.instances(map(addresses.parse, roots)) if at.kind == "managed")

    def holds(self, address: Address) -> bool:
        """Whether any live object is at or under `address`, which may be one instance of a resource."""
        entries, key = self.live(address.claimable), address.steps[-1].key
        if address == address.claimable:
            return bool(entries)
        return any(identity.key == key for entry in entries for identity in entry.objects())

    @cached_property
    def size(self) -> int:
        return sum(len(entry.raw) for group in self.groups.values() for entry in group.values())

    def pieces(self) -> list[bytes]:
        entries = (group[key].raw for _, group in sorted(self.groups.items()) for key in sorted(group))
        return list(pieces(self.lineage, self.serial, self.header, self.outputs, entries))

    def render(self) -> bytes:
        return b"".join(self.pieces())


def pieces(
    lineage: str,
    serial: int,
    header: Mapping[str, bytes],
    outputs: Mapping[str, bytes],
    entries: Iterable[bytes],
) -> Iterator[bytes]:
    """A state file, in pieces that share the entries' memory."""
    fields = {
        "version": b"4",
        "terraform_version": b'"1.5.0"',
        "serial": str(serial).encode(),
        "lineage": msgspec.json.encode(lineage),
        **header,
        "outputs": b"{" + jsontext.members(dict(sorted(outputs.items())), 4) + b"\n  }",
    }
    yield b"{" + jsontext.members(fields, 2) + b',\n  "resources": ['
    for index, raw in enumerate(entries):
        yield b",\n    " if index else b"\n    "
        yield raw
    yield b"\n  ]\n}\n"


def parse(data: bytes, *, max_depth: int | None = None) -> StateFile:
    """Read a format 4 state. Errors never quote the file: it holds secrets."""
    try:
        state = _parse(jsontext.as_utf8(data))
    except RecursionError:
        raise TooLarge("The state's JSON is nested too deeply to read.") from None
    except msgspec.ValidationError as problem:
        raise Invalid(f"The state is malformed: {problem}.", _DOCTOR) from None
    except (msgspec.DecodeError, UnicodeError) as problem:
        raise Invalid(f"The state is cut short or is not JSON in UTF-8: {problem}.", _DOCTOR) from None
    if max_depth is not None:
        parts = [*state.header.values(), *state.outputs.values(), *(e.raw for e in state.entries().values())]
        if any(jsontext.nested_deeper(raw, max_depth - 2) for raw in parts):
            raise TooLarge(
                f"The state's JSON is nested more than {max_depth} levels deep.",
                "An admin can raise POLYSTATE_MAX_JSON_DEPTH.",
            )
    return state


class _Top(Struct):
    lineage: str = ""
    serial: Annotated[int, msgspec.Meta(ge=0, le=2**53)] = 0
    outputs: dict[str, Raw] | None = None
    resources: list[Raw] | None = None


def _parse(data: bytes) -> StateFile:
    if not data or data.isspace():
        raise Invalid("The state is an empty file.", _DOCTOR)
    fields = _read_fields(data)
    _check_format(fields)
    top = msgspec.json.decode(data, type=_Top)
    groups: dict[str, dict[str, Entry]] = {}
    for key, entry in keyed(_entries(top.resources or [])).items():
        groups.setdefault(entry.address.root, {})[key] = entry
    header = {name: bytes(raw) for name, raw in fields.items() if name not in _Top.__struct_fields__}
    outputs = {name: bytes(raw) for name, raw in (top.outputs or {}).items()}
    return StateFile(top.lineage, top.serial, header, outputs, groups)


def _entries(raws: list[Raw]) -> Iterator[Entry]:
    for number, raw in enumerate(map(bytes, raws)):
        try:
            yield Entry.parse(raw)
        except (msgspec.DecodeError, UnicodeError) as problem:
            from polystate_core.state.loading import entries as entry_checks  # slow to import

            # The decoder's own words do not say which resource it was reading.
            fault = next(entry_checks.faults([raw], start=number), f"resources[{number}]: {problem}")
            raise Invalid(f"The state is malformed: {fault}.", _DOCTOR) from None


def _check_format(fields: Mapping[str, Raw]) -> None:
    if "encrypted_data" in fields:
        raise Invalid(
            "The state is encrypted by OpenTofu, so it cannot be split by owner.",
            "Migrate it to the `unencrypted` method first, and let the storage encrypt it instead.",
        )
    version = bytes(fields.get("version", b""))
    if version in (b"1", b"2", b"3") and "backend" not in fields:
        raise Invalid(
            f"The state is in format {version.decode()}, from Terraform 0.11 or earlier.",
            "Apply it once with Terraform 0.12, which upgrades it to format 4.",
        )
    if version != b"4":
        raise Invalid("This is not a state in format 4.", _DOCTOR)
