"""The difference between two versions of a state file, which can be played in both directions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import Struct

from polystate_core import jsontext
from polystate_core.addresses import Address, parse
from polystate_core.state.statefile import Entry, StateFile

BeforeAfter = tuple[bytes | None, bytes | None]  # before and after; None where there is nothing


class Patch(Struct):
    entries: dict[str, BeforeAfter] = {}
    outputs: dict[str, BeforeAfter] = {}
    header: dict[str, BeforeAfter] = {}
    private_before: dict[str, bytes] = {}  # by project: what it kept outside the shared file
    format: int = 1

    @property
    def parts(self) -> tuple[dict[str, BeforeAfter], ...]:
        return self.entries, self.outputs, self.header

    @property
    def touches_file(self) -> bool:
        return any(self.parts)


def address_of(key: str) -> Address:
    """An entry's key is its address, with a number after it where a damaged file repeats the address."""
    return parse(re.sub(r" #\d+$", "", key))


def changes(before: Mapping[str, bytes], after: Mapping[str, bytes]) -> dict[str, BeforeAfter]:
    pairs = ((key, (before.get(key), after.get(key))) for key in {**before, **after})
    return {key: pair for key, pair in pairs if not jsontext.same(*pair)}


def entry_changes(before: Mapping[str, Entry], after: Mapping[str, Entry]) -> dict[str, BeforeAfter]:
    return changes({k: e.raw for k, e in before.items()}, {k: e.raw for k, e in after.items()})


def between(before: StateFile, after: StateFile) -> Patch:
    return Patch(
        entry_changes(before.entries(), after.entries()),
        changes(before.outputs, after.outputs),
        changes(before.header, after.header),
    )


def apply(state: StateFile, patch: Patch, serial: int) -> StateFile:
    touched: dict[str, dict[str, Entry]] = {}
    for key, (before, after) in patch.entries.items():
        entry = Entry.parse(after or before or b"")
        root = entry.address.root
        if root not in touched:
            touched[root] = dict(state.groups.get(root, {}))
        if after is None:
            touched[root].pop(key, None)
        else:
            touched[root][key] = entry
    return replace(
        state,
        serial=serial,
        groups={root: group for root, group in {**state.groups, **touched}.items() if group},
        outputs=_changed(state.outputs, patch.outputs),
        header=_changed(state.header, patch.header),
    )


def fitting(state: StateFile, patch: Patch) -> tuple[Patch, list[str]]:
    """The changes that find what they replace, and the entries that hold a third value."""
    entries = {key: entry.raw for key, entry in state.within(map(address_of, patch.entries)).items()}
    fit = Patch()
    for values, part, kept in zip(
        (entries, state.outputs, state.header), patch.parts, fit.parts, strict=True
    ):
        for key, pair in part.items():
            if any(jsontext.same(values.get(key), side) for side in pair):
                kept[key] = pair
    return fit, sorted(patch.entries.keys() - fit.entries.keys())


def _changed(values: Mapping[str, bytes], by: Mapping[str, BeforeAfter]) -> dict[str, bytes]:
    merged = {**values, **{name: after for name, (_, after) in by.items()}}
    return {name: raw for name, raw in merged.items() if raw is not None}


class _Substance(Struct):
    """What an object says of the infrastructure. The rest is Terraform's bookkeeping."""

    attributes: msgspec.Raw = msgspec.Raw(b"null")
    attributes_flat: msgspec.Raw = msgspec.Raw(b"null")
    status: msgspec.Raw = msgspec.Raw(b"null")


def _substance(raw: bytes) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(raw, type=_Substance))


def same_substance(one: bytes | None, other: bytes | None) -> bool:
    return jsontext.same(one and _substance(one), other and _substance(other))


@dataclass
class Summary:
    """A patch in addresses, with no values."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    altered: list[Address] = field(default_factory=list)  # entries whose live objects changed in substance


def summarise(entries: Mapping[str, BeforeAfter]) -> Summary:
    summary = Summary()
    for _, pair in sorted(entries.items()):
        before, after = (Entry.parse(raw) if raw else None for raw in pair)
        entry = after or before
        assert entry is not None
        old, new = (each.objects() if each else {} for each in (before, after))
        if not old and not new:
            (summary.added if after else summary.removed).append(str(entry.address))
        altered = old.keys() != new.keys()
        for identity in {**old, **new}:
            was, now = old.get(identity), new.get(identity)
            if jsontext.same(was, now):
                continue
            listed = summary.added if was is None else summary.removed if now is None else summary.changed
            listed.append(f"{entry.address.with_key(identity.key)}{' (deposed)' if identity.deposed else ''}")
            altered = altered or not same_substance(was, now)
        if altered and entry.address.kind == "managed":
            summary.altered.append(entry.address)
    return summary
