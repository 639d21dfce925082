"""The addresses that a state holds as text: of modules, dependencies, checks and providers.

`addresses.parse` reads what people type, and takes forms that are errors in a state.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from polystate_core import addresses
from polystate_core.addresses import Key, Step

Part = tuple[str, Key]

_GAP = r"(?:[ \t]|\r?\n)*+"
_KEY = r'0*([0-9]{1,18})|"((?:[^"\\\r\n]|\\.)*+)"'
_PART = re.compile(rf'{_GAP}([^\s.\[\]"]+){_GAP}(?:\[{_GAP}(?:{_KEY}){_GAP}\]{_GAP})?(?:(\.)|\Z)')

# Terraform reads none of these as a resource's type. OpenTofu does.
_KEYWORDS = {"list", "resource", "var", "local", "each", "count", "path", "self", "terraform"}
_KEYWORDS |= {"template", "lazy", "arg"}

_LABEL = r"(?!..--)[^\W_](?:(?:[^\W_]|-)*[^\W_])?"
_HOST = re.compile(rf"(?:{_LABEL}\.)*{_LABEL}\.?(?::0*([0-9]{{1,5}}))?")
_SOURCE_PART = re.compile(r"[^\W_]+(?:(?:-|_+)[^\W_]+)*")
_REGISTRIES = ("registry.opentofu.org", "registry.terraform.io")


def _split(text: str) -> tuple[tuple[Step, ...], list[Part]] | None:
    """Its module calls, and the names and keys after them."""
    parts: list[Part] = []
    position, more = 0, True
    while more:
        found = _PART.match(text, position)
        if not found or not addresses.is_name(found[1]):
            return None
        try:
            key: Key = int(found[2]) if found[2] else found[3] and addresses.unquote(found[3])
        except ValueError:
            return None
        parts.append((found[1], key))
        position, more = found.end(), bool(found[4])
    start = 0
    while len(parts) - start >= 2 and parts[start] == ("module", None):
        start += 2
    return tuple(Step("module", "", *part) for part in parts[1:start:2]), parts[start:]


@lru_cache(maxsize=1024)
def module(text: str) -> tuple[Step, ...] | None:
    split = _split(text) if text else ((), [])
    return split[0] if split and not split[1] else None


def _is_resource(parts: list[Part], *, tofu_only: bool = False) -> bool:
    """Its own key is not looked at."""
    if any(key is not None for _, key in parts[:-1]) or len(parts) < 2:
        return False
    if parts[0][0] in ("data", "ephemeral"):
        return len(parts) == 3
    return len(parts) == 2 and parts[0][0] != "module" and (tofu_only or parts[0][0] not in _KEYWORDS)


@lru_cache(maxsize=8192)
def is_dependency(text: str, *, tofu_only: bool = False) -> bool:
    split = _split(text)
    return split is not None and _is_resource(split[1], tofu_only=tofu_only) and split[1][-1][1] is None


def is_checkable(kind: str, text: str, *, keys: bool) -> bool:
    if not (split := _split(text)):
        return False
    calls, parts = split
    if not keys and any(each[-1] is not None for each in (*calls, *parts)):
        return False
    if kind == "resource":
        return _is_resource(parts)
    return len(parts) == 2 and parts[0] == (kind, None) and parts[1][1] is None


class Provider(NamedTuple):
    """A provider block."""

    calls: tuple[Step, ...]
    source: tuple[str, ...]
    alias: str

    @property
    def is_tofu_only(self) -> bool:
        return self.source[:2] == (_REGISTRIES[0], "-")


@lru_cache(maxsize=1024)
def provider(text: str, *, of_instance: bool) -> Provider | None:
    """Only an instance's may end in a key, and only a resource's may be in Terraform 0.12's form."""
    calls, parts = _split(text) or ((), [])
    if not parts or parts[0][0] != "provider" or any(call.key is not None for call in calls):
        return None
    (_, written), *rest = parts
    if written is None and rest and rest[0][1] is None and not of_instance:
        source: tuple[str, ...] | None = ("-", rest.pop(0)[0])
    else:
        source = _source(written) if isinstance(written, str) else None
    alias, key = rest[0] if rest else ("", None)
    if not source or rest[1:] or (key is not None and not of_instance):
        return None
    # Only OpenTofu binds an instance, and only Terraform allows an underscore.
    if of_instance and "_" in "".join(source):
        return None
    return Provider(calls, source, alias)


def _source(text: str) -> tuple[str, ...] | None:
    parts = text.lower().split("/")
    if len(parts) > 3:
        return None
    host, namespace, name = (*(_REGISTRIES[0], "hashicorp")[: 3 - len(parts)], *parts)
    found = _HOST.fullmatch(host)
    if not found or int(found[1] or 0) > 65535 or not _SOURCE_PART.fullmatch(name):
        return None
    if len(parts) > 1 and name.startswith("terraform-"):
        return None
    # Each binary writes a provider of Terraform 0.12 with a dash, under its own registry.
    is_known = host in _REGISTRIES if namespace == "-" else _SOURCE_PART.fullmatch(namespace)
    return (host, namespace, name) if is_known else None
