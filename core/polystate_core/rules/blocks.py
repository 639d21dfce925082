"""What `moved` blocks would do to the objects of a state. A block that moves nothing is spent."""

from collections.abc import Iterable
from typing import NamedTuple

from polystate_core.addresses import Address, parse
from polystate_core.wire import Move


class MovedBlock(NamedTuple):
    source: Address
    to: Address

    @property
    def names_instances(self) -> bool:
        """With a key at either end, an end without one is the instance that has no key, not all of them."""
        return self.source.steps[-1].key is not None or self.to.steps[-1].key is not None

    def carry(self, address: Address) -> Address | None:
        """Where this takes `address`, if it takes it anywhere."""
        if not self.source.contains(address):
            return None
        depth = len(self.source.steps)
        key = address.steps[depth - 1].key
        if self.names_instances and key != self.source.steps[-1].key:
            return None
        to = self.to if self.names_instances else self.to.with_key(key)
        return Address((*to.steps, *address.steps[depth:]))


class Pending(NamedTuple):
    """One instance that is still to be moved, through a chain of blocks."""

    source: Address
    to: Address
    chain: tuple[MovedBlock, ...]

    @property
    def old_target(self) -> Address:
        """The -target that takes in its old address, and no object that stays where it is."""
        return self.source if _kind(self.chain[0]) == "instance" else self.source.claimable

    def carry(self, part: Address) -> Address:
        """Where a module or resource around the instance ends up."""
        for block in self.chain:
            part = block.carry(part) or block.to
        return part.claimable


def read(moved: Iterable[Move]) -> list[MovedBlock]:
    return [MovedBlock(parse(each.source), parse(each.to)) for each in moved]


def pending(blocks: Iterable[MovedBlock], instances: Iterable[Address]) -> list[Pending]:
    """Terraform leaves an object where it is if its destination is occupied, and so does this."""
    by_source: dict[Address, list[MovedBlock]] = {}
    for block in blocks:
        by_source.setdefault(block.source, []).append(block)
    held = list(instances) if by_source else []
    occupied = {kind: {_unit(each, kind) for each in held} for kind in ("module", "resource", "instance")}

    def step(address: Address) -> tuple[MovedBlock, Address] | None:
        for wider in reversed(list(address.enclosing())):
            for block in by_source.get(wider, []):
                kind = _kind(block)
                if (to := block.carry(address)) and _unit(to, kind) not in occupied[kind]:
                    return block, to
        return None

    found = []
    for source in held:
        address, chain = source, dict[MovedBlock, None]()
        while (following := step(address)) and following[0] not in chain:
            block, address = following
            chain[block] = None
        if chain:
            found.append(Pending(source, address, tuple(chain)))
    return found


def _kind(block: MovedBlock) -> str:
    return "module" if block.source.kind == "module" else "instance" if block.names_instances else "resource"


def _unit(instance: Address, kind: str) -> Address:
    """What Terraform moves in one piece."""
    if kind == "module":
        return Address(instance.steps[:-1])
    return instance if kind == "instance" else instance.claimable


def owned_blocks(
    declared: Iterable[str], uses: Iterable[str], owns: list[str] | None, skips: list[str] | None
) -> list[str] | None:
    """A checkout's `owns`, from its manifest's. With `skips`, that adds to the declared blocks."""
    if skips is None:
        return owns
    left_out = {*uses, *skips}
    return list(dict.fromkeys([*(address for address in declared if address not in left_out), *(owns or [])]))
