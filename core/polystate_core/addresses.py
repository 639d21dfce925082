"""Addresses of modules and resources: parsing, printing, and the one containment rule."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from polystate_core.errors import Invalid, TooLarge

Key = int | str | None

MAX_LENGTH = 4096
_PREFIXED_KINDS = ("data", "ephemeral", "action")
_RESERVED = ("module", "resource", *_PREFIXED_KINDS)
_WORD = re.compile(r"\s*([^\s.\[\]]+)\s*")
_KEY = re.compile(r'\[\s*(?:([0-9]{1,18})|"((?:[^"\\\n]|\\.)*)")\s*\]\s*')
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|\$\$\{|%%\{|[$%]\{")
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "\\": r"\\"}
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()} | {"$${": "${", "%%{": "%{"}


def quote(text: str) -> str:
    """`text` as an HCL string, escaped as `terraform state list` escapes it."""

    def escape(char: str) -> str:
        if char in _ESCAPES or char.isprintable():
            return _ESCAPES.get(char, char)
        return f"\\u{ord(char):04x}" if ord(char) < 0x10000 else f"\\U{ord(char):08x}"

    return '"' + "".join(map(escape, text)).replace("${", "$${").replace("%{", "%%{") + '"'


def unquote(body: str) -> str:
    """The text between the quotes of an HCL string. Raises ValueError unless it is a constant."""

    def unescape(match: re.Match[str]) -> str:
        found = match.group()
        if found in _UNESCAPES:
            return _UNESCAPES[found]
        point = int(found[2:], 16) if len(found) > 3 else -1
        if not 0 <= point <= 0x10FFFF or 0xD800 <= point <= 0xDFFF:
            raise ValueError(f"{found} is not allowed in a constant string")
        return chr(point)

    return unicodedata.normalize("NFC", _ESCAPE.sub(unescape, body))


def is_name(text: str) -> bool:
    return not text.startswith("-") and text.replace("-", "_").isidentifier()


class Step(NamedTuple):
    """A module call or a resource, with or without an instance key."""

    kind: str  # module, managed, data, ephemeral or action
    type: str  # empty for a module
    name: str
    key: Key = None

    @property
    def label(self) -> str:
        if self.kind == "module":
            return f"module.{self.name}"
        if self.kind == "managed":
            return f"{'resource.' if self.type in _RESERVED else ''}{self.type}.{self.name}"
        return f"{self.kind}.{self.type}.{self.name}"

    def __str__(self) -> str:
        if self.key is None:
            return self.label
        return f"{self.label}[{quote(self.key) if isinstance(self.key, str) else self.key}]"


@dataclass(frozen=True, slots=True)
class Address:
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return ".".join(map(str, self.steps))

    def __repr__(self) -> str:
        return f"Address({str(self)!r})"

    def __lt__(self, other: "Address") -> bool:
        return str(self) < str(other)

    def contains(self, other: "Address") -> bool:
        """Terraform's rule for -target: only the last step's missing key is a wildcard."""
        last = len(self.steps) - 1
        if len(other.steps) <= last or other.steps[:last] != self.steps[:last]:
            return False
        mine, theirs = self.steps[last], other.steps[last]
        return mine == theirs or (mine.key is None and mine[:3] == theirs[:3])

    def overlaps(self, other: "Address") -> bool:
        return self.contains(other) or other.contains(self)

    @property
    def root(self) -> str:
        """The top-level block that declares this address, as in `module.a`."""
        return self.steps[0].label

    @property
    def kind(self) -> str:
        return self.steps[-1].kind

    @property
    def is_root_call(self) -> bool:
        return self.kind == "module" and len(self.steps) == 1 and self.steps[0].key is None

    @property
    def claimable(self) -> "Address":
        """Without a resource's own key: a resource's instances always have one owner."""
        return self if self.kind == "module" else self.with_key(None)

    @property
    def keyless(self) -> "Address":
        """As the configuration names it."""
        return Address(tuple(step._replace(key=None) for step in self.steps))

    def with_key(self, key: Key) -> "Address":
        return Address((*self.steps[:-1], self.steps[-1]._replace(key=key)))

    def enclosing(self) -> Iterator["Address"]:
        """Every address that contains this one, widest first, ending with itself."""
        for length, step in enumerate(self.steps, start=1):
            prefix = Address(self.steps[:length])
            if step.key is not None:
                yield prefix.with_key(None)
            yield prefix

    lineage = enclosing  # its released name


@lru_cache(maxsize=8192)
def parse(text: str) -> Address:
    if len(text) > MAX_LENGTH:
        raise TooLarge(f"An address of {len(text)} characters is past the limit of {MAX_LENGTH}.")
    try:
        return Address(tuple(_steps(_parts(text))))
    except ValueError as problem:
        raise Invalid(
            f"{text!r} is not an address: {problem}.",
            "Addresses look like module.app, aws_s3_bucket.logs or, quoted for the shell, 'module.app[\"eu\"]'.",
        ) from None


def parse_claim(text: str) -> Address:
    address = parse(text)
    if address.kind not in ("module", "managed"):
        raise Invalid(f"{address} cannot be owned.", "Name a module or a managed resource.")
    if address != address.claimable:
        raise Invalid(
            f"{address} is one instance of a resource, and a resource has one owner.",
            f"Name {address.claimable} instead.",
        )
    return address


def _parts(text: str) -> list[tuple[str, Key]]:
    parts: list[tuple[str, Key]] = []
    position = 0
    while True:
        word = _WORD.match(text, position)
        if not word or not is_name(word.group(1)):
            raise ValueError(f"expected a name at character {position + 1}")
        position = word.end()
        key: Key = None
        if text.startswith("[", position):
            index = _KEY.match(text, position)
            if not index:
                raise ValueError("a key is a whole number or a string in double quotes")
            key = unquote(index.group(2)) if index.group(1) is None else int(index.group(1))
            position = index.end()
        parts.append((word.group(1), key))
        if position == len(text):
            return parts
        if text[position] != ".":
            raise ValueError(f"expected a dot at character {position + 1}")
        position += 1


def _steps(parts: list[tuple[str, Key]]) -> Iterator[Step]:
    start = 0
    while len(parts) - start >= 2 and parts[start] == ("module", None):
        yield Step("module", "", *parts[start + 1])
        start += 2
    rest = parts[start:]
    if not rest:
        return
    if any(key is not None for _, key in rest[:-1]):
        raise ValueError("only a module's or a resource's name takes a key")
    prefix = rest.pop(0)[0] if rest[0][0] in _RESERVED else "resource"
    if len(rest) != 2 or prefix == "module":
        raise ValueError("expected module.NAME or TYPE.NAME")
    yield Step("managed" if prefix == "resource" else prefix, rest[0][0], *rest[1])


class AddressSet:
    """Addresses and all that they contain. Look-ups cost the depth of the address, not the set's size."""

    def __init__(self, addresses: Iterable[Address] = ()) -> None:
        self._members = dict.fromkeys(addresses)
        self._below: dict[Address, list[Address]] = {}
        for member in self._members:
            for ancestor in member.enclosing():
                self._below.setdefault(ancestor, []).append(member)
        self.roots = {member.root for member in self._members}

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "AddressSet":
        return cls(map(parse, texts))

    def __iter__(self) -> Iterator[Address]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, address: object) -> bool:
        return address in self._members

    def __or__(self, other: Iterable[Address]) -> "AddressSet":
        return AddressSet([*self, *other])

    def covering(self, address: Address) -> Address | None:
        """The widest member that contains `address`."""
        return next((wider for wider in address.enclosing() if wider in self._members), None)

    def covers(self, address: Address) -> bool:
        return self.covering(address) is not None

    def overlapping(self, address: Address) -> list[Address]:
        wider = [each for each in address.enclosing() if each in self._members and each != address]
        return wider + self._below.get(address, [])

    def under(self, address: Address) -> list[Address]:
        """The members that `address` contains."""
        return self._below.get(address, [])

    def overlaps(self, addresses: Iterable[Address]) -> bool:
        return any(map(self.overlapping, addresses))

    def widest_apart(self, address: Address) -> Address:
        """The widest address around `address` that touches no member."""
        return next((wider for wider in address.enclosing() if not self.overlapping(wider)), address)

    def outermost(self) -> list[Address]:
        return sorted(member for member in self if self.covering(member) == member)

    def texts(self) -> list[str]:
        return [str(member) for member in self.outermost()]


def did_you_mean(text: str, candidates: Iterable[str]) -> str:
    """A sentence naming the nearest candidate, with a space after it, or nothing."""
    import difflib

    nearest = difflib.get_close_matches(text, list(candidates), n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}? " if nearest else ""
