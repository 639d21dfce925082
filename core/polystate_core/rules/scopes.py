"""The scope that a checkout gets: for a plan, for reading, and for editing the state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from polystate_core.addresses import Address, AddressSet, did_you_mean, parse, parse_claim
from polystate_core.errors import Invalid, Refused
from polystate_core.rules import blocks
from polystate_core.rules.blocks import MovedBlock
from polystate_core.rules.ownership import OwnershipView, tombstoned
from polystate_core.wire import Checkout, Contents
from polystate_core.wording import NOTHING_CHANGED, shell_word


@dataclass(frozen=True)
class ComputedScope:
    scope: AddressSet
    wanted: AddressSet  # the claims that the checkout asks for
    uses: AddressSet
    needs_targets: bool = False
    declared: AddressSet = field(default_factory=AddressSet)  # the wanted claims that have a block
    moves: Sequence[MovedBlock] = ()  # pending


def _read_uses(checkout: Checkout) -> AddressSet:
    uses = AddressSet.parse(checkout.uses)
    for address in [*uses, *map(parse, checkout.shares)]:
        if not address.is_root_call:
            raise Invalid(
                f"{address} cannot be shared or used: only a whole module call of the root can.",
                "Name it as in module.base.",
            )
    return uses


def mentions(checkout: Checkout) -> list[str]:
    """Every address on which the scope of this checkout depends."""
    ends = [end for move in checkout.moved for end in (move.source, move.to)]
    return [
        *checkout.declared,
        *(checkout.owns or []),
        *checkout.uses,
        *ends,
        *checkout.removed,
        *checkout.imports,
    ]


def fewest_claims(checkout: Checkout) -> int:
    """How many claims it asks for, as far as that shows without reading an address."""
    return len({*checkout.declared} - {*checkout.uses} if checkout.owns is None else {*checkout.owns})


def _asked_for(checkout: Checkout) -> tuple[AddressSet, AddressSet, AddressSet]:
    declared = AddressSet(map(parse_claim, checkout.declared))
    uses = _read_uses(checkout)
    if checkout.owns is None:
        wanted = AddressSet(address for address in declared if not uses.covers(address))
    else:
        wanted = AddressSet(map(parse_claim, checkout.owns))
    if both := [address for address in wanted if uses.covers(address)]:
        raise Invalid(f"{both[0]} is under both `owns` and `uses`.", "Remove it from one in polystate.toml.")
    for address in map(parse, checkout.shares):
        if address.root in declared.roots and not wanted.covers(address):
            raise Invalid(
                f"{address} is under [shares], but the project does not own all of it.",
                "Only its owner can share a module. Correct polystate.toml.",
            )
    return declared, wanted, AddressSet(address for address in uses if address.root in declared.roots)


def declared_claims(checkout: Checkout) -> AddressSet:
    """The claims that a checkout asks for and has a block for."""
    declared, wanted, _ = _asked_for(checkout)
    return AddressSet(address for address in wanted if address.root in declared.roots)


def compute_scope(
    view: OwnershipView,
    checkout: Checkout,
    *,
    targets: Iterable[Address] = (),
    destroy: bool = False,
    takes: Iterable[Address] = (),
    revive: bool = False,
) -> ComputedScope:
    """The scope of a plan, an apply or a registration. `revive` lets it claim tombstoned addresses."""
    declared, wanted, uses = _asked_for(checkout)
    taken = [address.claimable for address in takes if address.kind != "data"]
    wanted |= [_claim_for(view, each) for each in taken if not wanted.covers(each)]
    moves = _pending_moves(view, checkout, wanted)
    sources, destinations = [move.source for move in moves], [move.to for move in moves]
    removed = [part for end in _removed(view, checkout) for part in view.own_part(end)]
    imports = [address.claimable for address in map(parse, checkout.imports) if address.kind != "data"]
    arriving = [*destinations, *imports, *taken]
    wanted |= [source for source in sources if not view.mine.covers(source)]  # on offer

    disputes = [dispute for address in wanted for dispute in view.disputes(address)]
    ends = [end for end in arriving if not wanted.covers(end)]
    view.require(disputes + [dispute for end in ends for dispute in view.trespasses(end)])
    if mine := [address for address in uses if view.mine.overlapping(address)]:
        raise Refused(
            f"{mine[0]} is under `uses`, but project {view.project} owns it.",
            f"{NOTHING_CHANGED}\nRemove it from `uses`, or hand it over: polystate release {mine[0]} --to PROJECT",
        )
    # Taking back forgotten objects by accident would let this plan destroy them.
    if not revive and (
        given_up := [each for address in wanted for each in view.forgotten.overlapping(address)]
    ):
        raise tombstoned(given_up[0])
    present = AddressSet(address for address in wanted if address.root in declared.roots)
    if not revive and not destroy:
        _check_tombstones(view, present, AddressSet(arriving))

    # A claim follows its objects. Terraform can also put them where no block is: to destroy what was moved,
    # or to write code for an import.
    blockless = [end for end in imports if end.root not in declared.roots]
    landings = [
        end for end in (*destinations, *blockless) if not (wanted.covers(end) or view.state.live(end))
    ]
    present |= [end for end in landings if end.root in declared.roots]
    wanted, scope = wanted | landings, present | [*sources, *removed, *landings]
    for target in targets:
        if destroy:
            scope |= view.own_part(target.claimable)
        _check_target(view, target, scope)
    needs_targets = any(not scope.covers(address) and not uses.covers(address) for address in declared)
    return ComputedScope(AddressSet(scope.outermost()), wanted, uses, needs_targets, present, moves)


def _pending_moves(view: OwnershipView, checkout: Checkout, wanted: AddressSet) -> list[MovedBlock]:
    """The parts of the project that `moved` blocks would move, each with where it would land."""
    moved = blocks.read(checkout.moved)
    instances = view.state.instances(end.claimable for block in moved for end in block)
    mine = [each for each in instances if view.is_at_hand(each)]
    found = []
    for move in blocks.pending(moved, mine):
        claim, source = view.claims.covering(move.source), move.chain[0].source.claimable
        part = claim if claim and source.contains(claim) else source
        found.append(MovedBlock(part, move.carry(part)))

    # The rest is spent, unless the code counts on objects that are another's: it would build them again.
    filled, emptied = AddressSet(mine), AddressSet(at for at, is_empty in view.former.items() if is_empty)
    theirs = (each for each in instances if each.kind == "managed" and not view.is_at_hand(each))
    counted_on = (
        move.chain[0].source.claimable
        for move in blocks.pending(moved, theirs)
        if wanted.covers(move.to)
        and not (filled.overlapping(move.chain[-1].to) or emptied.overlapping(move.source))
    )
    view.require((each for source in dict.fromkeys(counted_on) for each in view.trespasses(source)), "moved")
    return list(dict.fromkeys(found))


def _removed(view: OwnershipView, checkout: Checkout) -> list[Address]:
    """What `removed` blocks name of the project's objects. One that was never the project's is refused."""
    named = [address.claimable for address in map(parse, checkout.removed) if address.kind != "data"]
    once_mine = view.mine | view.former
    foreign = (at for at in named if view.state.live(at) and not once_mine.overlapping(at))
    view.require((each for address in foreign for each in view.trespasses(address)), "removed")
    return [address for address in named if view.state.within(view.own_part(address))]


def scope_for_reading(
    view: OwnershipView, checkout: Checkout | None, targets: Iterable[Address]
) -> ComputedScope:
    """Reading asks for nothing: the scope is what the project already owns."""
    targets = [target.claimable for target in targets]
    view.require(d for target in targets for d in view.trespasses(target) if d.owner)
    if checkout is None:
        return ComputedScope(view.mine, AddressSet(), AddressSet())
    declared, wanted, uses = _asked_for(checkout)
    asked = [address for address in wanted if address.root in declared.roots] + targets
    return ComputedScope(AddressSet(p for each in asked for p in view.own_part(each)), AddressSet(), uses)


def scope_for_editing(
    view: OwnershipView, targets: Iterable[Address], takes: Iterable[Address]
) -> ComputedScope:
    """`state rm`, `mv` and `push` work on all that the project owns. A free destination is claimed."""
    view.require(d for target in targets for d in view.trespasses(target.claimable))
    free = [each.claimable for each in takes if each.kind != "data" and not view.mine.covers(each)]
    view.require(d for address in free for d in view.disputes(address))
    wanted = AddressSet(_claim_for(view, address) for address in free)
    return ComputedScope(view.mine | wanted, wanted, AddressSet())


def _claim_for(view: OwnershipView, address: Address) -> Address:
    """The widest claim around a new object that takes nothing else with it."""
    for wider in address.enclosing():
        if view.mine.covers(wider) or not (view.claims.overlapping(wider) or view.state.live(wider)):
            return wider
    return address


def _check_tombstones(view: OwnershipView, wanted: AddressSet, arriving: AddressSet) -> None:
    for address in wanted:
        if view.tombstones.covers(address) and not arriving.overlapping(address):
            raise tombstoned(address)


def declares(checkout: Checkout, wanted: AddressSet, inside: Iterable[Contents]) -> Callable[[Address], bool]:
    """Whether a checkout declares an address. A module that could not be read may declare anything."""
    contents = {call: known for each in inside for known in [set(each.addresses)] for call in each.calls}
    moved = blocks.read(checkout.moved)

    def is_declared(address: Address) -> bool:
        rest = str(Address(address.keyless.steps[1:]))
        is_absent = bool(rest) and address.root in contents and rest not in contents[address.root]
        # Terraform refuses code that declares the source of a move, unless the move only gives it a key.
        has_left = any((to := each.carry(address)) and not address.contains(to) for each in moved)
        is_a_block = str(address) in checkout.declared
        return bool(wanted.overlapping(address)) and (is_a_block or not (is_absent or has_left))

    return is_declared


def _check_target(view: OwnershipView, target: Address, scope: AddressSet) -> None:
    if scope.overlapping(target) or (target.kind != "managed" and target.steps[0].kind != "module"):
        return
    view.require(view.trespasses(target.claimable))
    if view.mine.overlapping(target):
        raise Refused(
            f"{target} is a leftover: the project owns it, but this checkout does not declare it.",
            f"{NOTHING_CHANGED}\nTo destroy it, run: polystate destroy -target={shell_word(target)}",
        )
    nearest = did_you_mean(str(target), map(str, scope | view.mine))
    raise Refused(f"{target} matches nothing in project {view.project}.", nearest + NOTHING_CHANGED)
