"""The faults of a whole state, and of a change to one."""

from collections.abc import Iterable, Iterator, Mapping

from polystate_core import jsontext
from polystate_core.state.loading import entries, header
from polystate_core.state.loading.faults import Fault
from polystate_core.state.statefile import StateFile

ENCODING = Fault("", "", "has a byte order mark or is in UTF-16")


def in_parts(fields: Mapping[str, bytes], outputs: Mapping[str, bytes], raws: Iterable[bytes]) -> list[Fault]:
    found = [*entries.faults(raws), *header.output_faults(outputs), *header.faults(fields)]
    return list(dict.fromkeys(found))


def in_state(file: StateFile, stored: StateFile | None = None) -> list[Fault]:
    """An entry that `stored` has too, byte for byte, is passed over."""
    return in_parts(file.header, file.outputs, _differing(file, stored))


def in_encoding(data: bytes) -> list[Fault]:
    """For bytes that the binaries are to read as they are."""
    return [] if jsontext.as_utf8(data) is data else [ENCODING]


def added(before: StateFile, after: StateFile) -> list[Fault]:
    """A fault that was stored before it was checked for must not stop a change that leaves it alone."""
    outputs = {name: raw for name, raw in after.outputs.items() if raw != before.outputs.get(name)}
    found = in_parts(
        {} if after.header == before.header else after.header, outputs, _differing(after, before)
    )
    known = set(in_state(before, after) if found else ())
    return [each for each in found if each not in known]


def _differing(file: StateFile, other: StateFile | None) -> Iterator[bytes]:
    for root, group in file.groups.items():
        theirs = other.groups.get(root, {}) if other else {}
        if group is theirs:
            continue
        # Entries that repeat an address are judged together.
        repeats = any(" #" in key for key in group)
        for key, entry in group.items():
            if repeats or key not in theirs or theirs[key].raw != entry.raw:
                yield entry.raw
