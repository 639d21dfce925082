"""What a checkout needs of other projects' blocks, and so what its manifest must say."""

from collections.abc import Iterable

from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.adoption import Candidate, ManifestKeys
from polystate_core.graphs import reachable
from polystate_core.rules.adoption.owners import Division, wanted
from polystate_core.rules.blocks import owned_blocks


def foreign(candidate: Candidate, division: Division) -> set[str]:
    """The blocks that it declares and gets no part of."""
    declared = candidate.checkout.declared
    return {block for block in declared if not division.parts(parse(block), candidate.project)}


def reached(candidate: Candidate, starts: Iterable[str], ends: set[str]) -> set[str]:
    """Those of `ends` that the starts refer to. Another project's block is not evaluated, so it leads nowhere."""
    links = {name: {*to} for name, to in candidate.links.items() if name not in ends}
    return reachable("", links | {"": {*starts}}) & ends


def needed(candidate: Candidate, division: Division) -> set[str]:
    """The foreign blocks without which its own cannot be planned."""
    others = foreign(candidate, division)
    providers = (name for name in candidate.links if name.startswith("provider."))
    return reached(candidate, [*{*candidate.checkout.declared} - others, *providers], others)


def keys(candidate: Candidate, division: Division, named: AddressSet) -> ManifestKeys:
    """`named` is what the admin has given it by name, which alone takes an address out of `uses` or `skips`."""
    checkout, project, asked = candidate.checkout, candidate.project, AddressSet(wanted(candidate))
    needs, declared = needed(candidate, division), list(map(parse, checkout.declared))

    def is_mine(address: Address) -> bool:
        return division.owner(address) == project

    def is_shared(block: Address) -> bool:
        is_carried = bool(asked.overlapping(block)) or str(block) in needs
        return block.is_root_call and is_carried and division.owner(block) not in (None, project)

    uses = [text for text in checkout.uses if not named.overlapping(parse(text))]
    uses = list(dict.fromkeys([*uses, *map(str, filter(is_shared, declared))]))
    skips = candidate.skips
    if checkout.owns is None or skips is not None:
        stays = [at for at in map(parse, skips or []) if not (named.overlapping(at) and is_mine(at))]
        lost = (block for block in declared if not is_mine(block))
        listed = [text for text in dict.fromkeys(map(str, [*stays, *lost])) if text not in uses]
        skips = listed if listed or skips is not None else None

    owns = [text for text in checkout.owns or [] if is_mine(parse(text))]
    whole = owned_blocks(checkout.declared, uses, checkout.owns and owns, skips)
    if whole is not None:
        covered, meant = AddressSet.parse(whole), asked | named
        parts = (part for block in declared for part in division.parts(block, project))
        owns += sorted(str(part) for part in parts if meant.overlapping(part) and not covered.covers(part))
    shares = {text: to for text, to in checkout.shares.items() if is_mine(parse(text))}
    return ManifestKeys(uses, owns if owns or checkout.owns is not None else None, skips, shares)
