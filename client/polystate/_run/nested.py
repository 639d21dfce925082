"""The `moved` and `removed` blocks of child modules, where they reach across a claim inside such a module."""

from msgspec.structs import replace

from polystate._run.session import Session
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.rules import blocks
from polystate_core.state import statefile
from polystate_core.wire import Checkout, Move


def completed(session: Session) -> Checkout | None:
    """The checkout with those blocks, if one of them may be pending. Child modules are known only after `init`."""
    permit, checkout = session.permit, session.checkout
    scope, preserved = AddressSet.parse(permit.scope), AddressSet.parse(permit.preserved)
    parents = {Address(at.steps[:depth]) for at in (*scope, *preserved) for depth in range(1, len(at.steps))}
    children = session.children() if parents else {}
    moved, removed = list[Move](), list[str]()
    for parent in sorted(parents):
        child = children.get(".".join(step.name for step in parent.steps))
        if child and parent.root in session.root.calls:
            moved += [Move(f"{parent}.{each.source}", f"{parent}.{each.to}") for each in child.moved]
            removed += [f"{parent}.{address}" for address in child.removed]
    if not (moved or removed):
        return None
    served = statefile.parse(session.run.read_slice())
    elsewhere = preserved | (parse(claim.address) for claim in permit.others)
    is_pending = (
        preserved.overlaps(map(parse, removed))
        or blocks.pending(blocks.read(moved), served.instances(scope))
        or any(
            elsewhere.overlapping(block.source.claimable) and not served.holds(block.to)
            for block in blocks.read(moved)
        )
    )
    if not is_pending:
        return None
    mine = [address for address in removed if (scope | preserved).overlapping(parse(address))]
    return replace(checkout, moved=[*checkout.moved, *moved], removed=[*checkout.removed, *mine])
