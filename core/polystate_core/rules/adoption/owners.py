"""Who gets each address. Where two checkouts ask for one, only a claim or the admin decides."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from polystate_core.addresses import Address, AddressSet, parse, parse_claim
from polystate_core.adoption import Candidate
from polystate_core.rules import blocks
from polystate_core.rules.blocks import owned_blocks
from polystate_core.rules.ownership import remainder
from polystate_core.state.statefile import StateFile

Claims = Mapping[Address, str]
Asks = dict[Address, list[str]]


@dataclass(frozen=True)
class Division:
    claims: dict[Address, str] = field(default_factory=dict)  # all of the state's, afterwards
    contested: Asks = field(default_factory=dict)

    @cached_property
    def claimed(self) -> AddressSet:
        return AddressSet(self.claims)

    def owner(self, address: Address) -> str | None:
        """Of all of it."""
        claim = self.claimed.covering(address)
        return self.claims[claim] if claim else None

    def parts(self, address: Address, project: str) -> list[Address]:
        return [each for each in self.claimed.overlapping(address) if self.claims[each] == project]


def wanted(candidate: Candidate) -> list[Address]:
    checkout = candidate.checkout
    listed = owned_blocks(checkout.declared, checkout.uses, checkout.owns, candidate.skips)
    return list(map(parse_claim, {*checkout.declared} - {*checkout.uses} if listed is None else listed))


def divide(
    state: StateFile, held: Claims, given_up: AddressSet, candidates: Sequence[Candidate], named: Claims
) -> Division:
    """`named` is the admin's word. What was `given_up` is forgotten or moved away, and only that word revives it."""
    settled = _overruled(state, held, named)
    asks: Asks = {}
    for candidate in candidates:
        removed = filter(state.live, (parse(text).claimable for text in candidate.checkout.removed))
        for address in {*wanted(candidate), *(each for each in removed if not given_up.covers(each))}:
            asks.setdefault(address, []).append(candidate.project)
    first = _decide(state, settled, given_up, asks, named)
    # The source of a pending move goes with its destination, so a carried `moved` block asks for nothing.
    contested = AddressSet(first.contested)
    waiting: Asks = {}
    for candidate in candidates:
        for source, to in moves(state, candidate):
            if first.owner(to) == candidate.project and first.owner(source) != candidate.project:
                asks[source] = [*{*asks.get(source, []), candidate.project}]
            elif contested.overlapping(to):
                waiting[source] = []
    last = _decide(state, settled, given_up, asks, named)
    return Division(last.claims, waiting | last.contested)


def moves(state: StateFile, candidate: Candidate) -> Iterator[tuple[Address, Address]]:
    moved = blocks.read(candidate.checkout.moved)
    instances = state.instances(end.claimable for block in moved for end in block)
    for move in blocks.pending(moved, (each for each in instances if each.kind == "managed")):
        yield move.chain[0].source.claimable, move.to


def _overruled(state: StateFile, held: Claims, named: Claims) -> dict[Address, str]:
    """A narrower word goes before a wider one."""
    claims = dict(held)
    by_depth: dict[int, list[Address]] = {}
    for address in named:
        by_depth.setdefault(len(list(address.enclosing())), []).append(address)
    for _, addresses in sorted(by_depth.items()):
        before = Division(dict(claims))
        taken = AddressSet(each for each in addresses if before.owner(each) != named[each])
        for claim in {claim for address in taken for claim in before.claimed.overlapping(address)}:
            loser = claims.pop(claim)
            claims |= dict.fromkeys(remainder(claim, taken, state), loser)
        claims |= {address: named[address] for address in taken}
    return claims


def _decide(state: StateFile, settled: Claims, given_up: AddressSet, asks: Asks, named: Claims) -> Division:
    before, split = Division(dict(settled)), AddressSet(named)
    unsettled = AddressSet(address for address in asks if not before.owner(address))
    claims, contested = dict(settled), Asks()
    for address in unsettled:
        askers = sorted({name for each in unsettled.overlapping(address) for name in asks[each]})
        if parts := before.claimed.under(address):
            rest = unowned(state, [address], before.claimed)
            holders = {settled[part] for part in parts}
            if not holders.issuperset(askers):
                contested |= dict.fromkeys(rest, askers)
            elif len(holders) == 1 and not (rest or split.overlapping(address)):
                claims[address] = askers[0]
        elif len(askers) > 1 or given_up.overlapping(address):
            contested[address] = askers
        else:
            claims[address] = askers[0]
    return Division({address: claims[address] for address in AddressSet(claims).outermost()}, contested)


def unowned(state: StateFile, places: Iterable[Address], taken: AddressSet) -> list[Address]:
    """The widest addresses around the live objects in those places that are not `taken`."""
    live = (entry.address for entry in state.within(places).values() if entry.is_live)
    return AddressSet(taken.widest_apart(each) for each in live if not taken.covers(each)).outermost()
