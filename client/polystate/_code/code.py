"""A module's folder as Terraform loads it: which files count, and what they declare."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from polystate._code import generated, hcl
from polystate._code.hcl import Block
from polystate.manifest import Manifest
from polystate_core.addresses import Address, Step, is_name, parse
from polystate_core.errors import Invalid, PolystateError
from polystate_core.rules.blocks import owned_blocks
from polystate_core.shares import Repetition
from polystate_core.wire import Checkout, Contents, Move

_FILE = re.compile(r"(?!\.)(?P<stem>.*)\.(?P<tool>tf|tofu)(?P<json>\.json)?", re.DOTALL)
_MAYBE_HTTP = re.compile(rb'\bbackend"?\s*+[=:]\s*+(?!"(?!http")\w+")')


def is_override(path: Path) -> bool:
    return bool(re.fullmatch(r"(.*_)?override\.(tf|tofu)(\.json)?", path.name, re.DOTALL))


def files(folder: Path, *, tofu: bool) -> list[Path]:
    names = {path.name for path in folder.iterdir() if not path.is_dir() and not generated.is_ours(path)}
    found = []
    for name in sorted(names):
        match = _FILE.fullmatch(name)
        if match and (tofu if match["tool"] == "tofu" else not (tofu and _tofu_twin(match) in names)):
            found.append(folder / name)
    return found


def _tofu_twin(match: re.Match[str]) -> str:
    return f"{match['stem']}.tofu{match['json'] or ''}"


@dataclass(frozen=True)
class Module:
    folder: Path
    sources: dict[Path, bytes]  # each file as it was when it was read
    blocks: list[Block]  # those of override files last

    @property
    def files(self) -> list[Path]:
        return list(self.sources)

    def of_type(self, *kinds: str) -> list[Block]:
        return [block for block in self.blocks if block.type in kinds]

    @cached_property
    def calls(self) -> dict[str, Block]:
        """The module blocks by address, with their overrides merged in."""
        calls: dict[str, Block] = {}
        for block in self.of_type("module"):
            first = calls.get(address := str(_declared(block)), block)
            calls[address] = replace(
                first, attributes=first.attributes | block.attributes, blocks=block.blocks or first.blocks
            )
        return calls

    @cached_property
    def declared(self) -> list[str]:
        return list(dict.fromkeys(str(_declared(block)) for block in self.of_type("module", "resource")))

    def settings(self, kind: str) -> list[Block]:
        return [inner for block in self.of_type("terraform") for inner in block.blocks if inner.type == kind]

    def provider_source(self, local_name: str) -> str:
        for block in reversed(self.settings("required_providers")):
            if local_name in block.attributes and "source" in block.attributes[local_name].members:
                return block.attributes[local_name].members["source"].text.lower()
        return f"hashicorp/{local_name}"

    @property
    def needs(self) -> list[object]:
        """All that `init` installs for it."""
        users = self.of_type("resource", "data", "ephemeral", "action", "provider")
        return [
            [(address, call.text("source"), call.text("version")) for address, call in self.calls.items()],
            [
                {name: value.text for name, value in each.attributes.items()}
                for each in self.settings("required_providers")
            ],
            sorted({block.labels[0].partition("_")[0] for block in users}),
            sorted({(*each.labels, each.text("version")) for each in self.of_type("provider")}),
            self.may_read_http_state,
        ]

    @property
    def computes_sources(self) -> bool:
        """Whether a variable can change which modules it calls."""
        given = (call.attributes.get(name) for call in self.calls.values() for name in ("source", "version"))
        return any(value and not value.is_constant for value in given)

    @property
    def may_read_http_state(self) -> bool:
        """Such a data source takes its settings from TF_HTTP_*. The text is searched: it can be in any block."""
        texts = self.sources.values()
        return any(b"terraform_remote_state" in text for text in texts) and any(
            map(_MAYBE_HTTP.search, texts)
        )

    @cached_property
    def dependencies(self) -> list[hcl.Reference]:
        found = (each for file in self.sources.items() for each in hcl.references(*file))
        return [each for each in found if each.block.type not in ("moved", "removed")]

    @cached_property
    def references(self) -> list[hcl.Reference]:
        """Those that read a value."""
        return [each for each in self.dependencies if each.member != "depends_on"]

    def repetition(self, address: str) -> Repetition:
        attributes = self.calls[address].attributes
        return "count" if "count" in attributes else "for_each" if "for_each" in attributes else "single"

    @property
    def moved(self) -> list[Move]:
        return [Move(_end(block, "from"), _end(block, "to")) for block in self.of_type("moved")]

    @property
    def removed(self) -> list[str]:
        return [_end(block, "from") for block in self.of_type("removed")]

    def forgotten(self, *, tofu: bool) -> list[str]:
        """Those of `removed` that are left running. Where a block does not say, only OpenTofu leaves them."""

        def forgets(block: Block) -> bool:
            said = next((inner.text("destroy") for inner in block.blocks if inner.type == "lifecycle"), "")
            return said.lower() == "false" if said else tofu

        return [_end(block, "from") for block in self.of_type("removed") if forgets(block)]

    def checkout(self, manifest: Manifest) -> Checkout:
        return Checkout(
            declared=self.declared,
            owns=owned_blocks(self.declared, manifest.uses, manifest.owns, manifest.skips),
            uses=manifest.uses,
            shares=manifest.shares,
            moved=self.moved,
            removed=self.removed,
            imports=[_end(block, "to") for block in self.of_type("import")],
        )


def read(folder: Path, *, tofu: bool) -> Module:
    sources = {file: hcl.load(file) for file in sorted(files(folder, tofu=tofu), key=is_override)}
    return Module(folder, sources, [block for each in sources.items() for block in hcl.read(*each)])


def configured(module: Module, children: Mapping[str, Module], path: tuple[str, ...] = ()) -> Iterator[str]:
    """Every module and resource in the code, without keys. `children` are by path, as in `a.b`."""
    prefix = "".join(f"module.{name}." for name in path)
    yield from (prefix + address for address in module.declared)
    yield from (prefix + ".".join((each.type, *each.labels)) for each in module.of_type("data", "ephemeral"))
    for call in module.calls.values():
        if child := children.get(".".join(inner := (*path, *call.labels))):
            yield from configured(child, children, inner)


def contents(root: Module, installed: Mapping[str, Module], *, tofu: bool) -> list[Contents]:
    """What the root's calls declare, as far as all their code is at hand. It needs no `init` for local modules."""
    known: dict[Path, list[str] | None] = {}

    def inside(parent: Module, call: Block, path: tuple[str, ...]) -> list[str] | None:
        source, downloaded = call.text("source"), installed.get(".".join(path))
        place = parent.folder / source if source.startswith(".") else downloaded and downloaded.folder
        if place and (folder := place.resolve()) not in known:
            known[folder] = None  # until it has been read whole, which also ends a cycle
            with suppress(OSError, Invalid):
                module = read(folder, tofu=tofu)
                below = {at: inside(module, each, (*path, *each.labels)) for at, each in module.calls.items()}
                if None not in below.values():
                    known[folder] = [
                        *module.declared,
                        *(f"{at}.{a}" for at in below for a in below[at] or []),
                    ]
        return known[folder] if place else None

    calls: dict[tuple[str, ...], list[str]] = {}
    for address, call in root.calls.items():
        if (found := inside(root, call, call.labels)) is not None:
            calls.setdefault(tuple(found), []).append(address)
    return [Contents(same, list(found)) for found, same in calls.items()]


def digest(modules: Iterable[Module]) -> str:
    # Line ends differ between checkouts of one commit.
    texts = (text.replace(b"\r", b"") for module in modules for text in module.sources.values())
    return hashlib.sha256(b"\0".join(texts)).hexdigest()


def _declared(block: Block) -> Address:
    if not all(map(is_name, block.labels)):
        raise Invalid(
            f"{block.place}: a {block.type} cannot be named {'.'.join(block.labels)!r}.", "Correct it."
        )
    kind = ("module", "") if block.type == "module" else ("managed", block.labels[0])
    return Address((Step(*kind, block.labels[-1]),))


def _end(block: Block, name: str) -> str:
    text = block.text(name).strip()
    for candidate in _widening(text) if block.type == "import" else [text]:
        try:
            return str(parse(candidate))
        except PolystateError:
            continue
    raise Invalid(
        f"{block.place}: `{name}` of this {block.type} block is not an address.", "Nothing was changed."
    )


def _widening(text: str) -> Iterator[str]:
    """An import's keys may be computed. It then counts for all that stands before the first such key."""
    yield text
    yield from (text[: bracket.start()] for bracket in reversed(list(re.finditer(r"\[", text[:4096]))))
