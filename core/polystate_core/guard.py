"""Refusing a plan that reaches past its run's scope, or was made from other code or another state.

Every run loads this, so what only a refusal needs is imported then.
"""

from collections.abc import Callable, Collection, Iterable, Mapping

from polystate_core.addresses import Address, AddressSet, did_you_mean, parse
from polystate_core.errors import PolystateError, Refused
from polystate_core.plans.parsed import Change as Change  # released programs import it from here
from polystate_core.plans.parsed import ParsedPlan
from polystate_core.shares import export_name
from polystate_core.state.statefile import StateFile
from polystate_core.wire import Checkout, Export, Permit
from polystate_core.wording import NOTHING_CHANGED, shell_word


class MissedState(PolystateError):
    """Terraform planned without the project's state."""


def check_state(plan: ParsedPlan, permit: Permit) -> None:
    """Terraform reads a 404 as "no state yet", and plans to create everything."""
    lacks_objects = bool(permit.providers) and not plan.saw_objects
    if lacks_objects if plan.lineage is None else plan.lineage != permit.lineage:
        raise MissedState(
            "Terraform did not get this project's state, so its plan could create everything again.",
            f"{NOTHING_CHANGED}\nA proxy in front of the coordinator may have answered 404 or an empty page. "
            "Try again.\nIf it happens again, have the proxy pass on /v1/runs/, and answer 502 or 503 when it cannot.",
        )


def check_same_code(opened: Mapping[str, bytes], found: Mapping[str, bytes]) -> None:
    """The scope was worked out from the `opened` files. Under it, other code destroys what it lacks."""
    if changed := sorted(name for name in {*opened, *found} if opened.get(name) != found.get(name)):
        more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
        raise Refused(
            f"{', '.join(changed[:5])}{more} changed after this command had read the folder.",
            f"{NOTHING_CHANGED}\nRun the command again, and leave the folder as it is until it ends.",
        )


class Trespass(Refused):
    """The plan reaches outside the run's scope."""

    def __init__(self, found: list[tuple[str, Address]], permit: Permit) -> None:
        from polystate_core.rules.ownership import Owner

        self.addresses = [str(address) for _, address in found]
        owners = {parse(claim.address): Owner(claim.project, claim.repo) for claim in permit.others}
        claims = AddressSet(owners)
        lines = []
        for action, address in found[:20]:
            claim = claims.covering(address)
            whose = f"belongs to {owners[claim]}" if claim else "is outside this project's claims"
            lines.append(f"The plan would {action} {address}, which {whose}.")
        super().__init__(
            "\n".join(lines),
            f"{NOTHING_CHANGED}\nTerraform also plans whatever your code depends on. Remove that dependency,\n"
            "read the module through `uses`, or add the address to `owns` in polystate.toml.",
        )


def check_scope(plan: ParsedPlan, permit: Permit) -> None:
    scope = AddressSet.parse(permit.scope)
    ends = [(c.action, end) for c in plan.changes for end in (c.moved_from, c.address) if end]
    outside = [(action, address) for action, address in ends if not scope.covers(address)]
    if outside:
        raise Trespass(outside, permit)
    tombstones = AddressSet.parse(permit.tombstones)
    for change in plan.changes:
        if change.action == "create" and tombstones.covers(change.address):
            from polystate_core.rules.ownership import tombstoned

            raise tombstoned(change.address)


def check_available(permit: Permit, plan: ParsedPlan | None) -> None:
    """The stand-in of a share that cannot be had holds a data source, which a plan that needs it would read.

    A refresh lists none, so it is checked with no plan, and needs them all.
    """
    for address, problem in permit.unavailable.items():
        if plan is None or any(parse(each).root == address for each in plan.mentioned):
            raise Refused(problem.message, problem.remedy)


def check_siblings(permit: Permit, keys_read: Callable[[Collection[str]], Iterable[Address]]) -> None:
    """Refuse to read another's key of a module that this project has a key of: an apply would fail half way.

    `keys_read` gives the module instances that some root blocks refer to.
    """
    roots = AddressSet.parse(permit.scope).roots
    siblings = {address for each in permit.others if (address := parse(each.address)).root in roots}
    if siblings and (read := siblings.intersection(keys_read(roots))):
        raise Trespass([("read", address) for address in sorted(read)], permit)


def check_targets(
    plan: ParsedPlan, targets: list[Address], replacements: list[Address], configured: Callable[[], list[str]]
) -> None:
    """Terraform answers a mistyped address with "No changes". `configured` gives all blocks, without keys."""
    mentioned = AddressSet.parse(plan.mentioned if targets or replacements else [])
    for address in [*targets, *replacements]:
        if any(map(address.contains, mentioned.overlapping(address))):
            continue
        if address in targets and str(address) in configured():
            continue
        nearest = did_you_mean(str(address), [*plan.mentioned, *configured()])
        raise Refused(
            f"{address} matches nothing in this project's code or state.", nearest + NOTHING_CHANGED
        )


def check_exclusions(excluded: list[Address], configured: list[str], served: StateFile) -> None:
    """OpenTofu says nothing of a mistyped address, and changes what it was meant to spare."""
    for address in excluded:
        if str(address.keyless) not in configured and not served.holds(address):
            raise Refused(
                f"-exclude={address} matches nothing in this project's code or state.",
                did_you_mean(str(address), configured) + NOTHING_CHANGED,
            )


def check_asked(
    plan: ParsedPlan, checkout: Checkout, targets: list[Address], added: list[Address], *, destroy: bool
) -> None:
    """A pending move brings a whole resource into a run, and Terraform would then plan its other keys too.

    `added` are the targets that polystate gave for such moves.
    """
    chosen, widened = AddressSet(targets), AddressSet(added if targets else ())
    named = [*checkout.declared, *checkout.removed, *(move.to for move in checkout.moved)]
    may_delete = AddressSet.parse(named) | (targets if destroy else ())
    for change in plan.changes:
        address = change.address
        if change.moved_from:
            continue
        if change.action == "delete" and not may_delete.covers(address):
            raise Refused(
                f"The plan would destroy {address}, which this checkout does not declare: a `moved` block takes "
                "only a part of that resource.",
                f"{NOTHING_CHANGED}\nTo preserve the rest, make that move with `polystate state mv`. "
                f"To destroy it, add a `removed` block for {address.claimable}.",
            )
        if widened.covers(address) and not chosen.covers(address):
            raise Refused(
                f"The plan would also {change.action} {address}: Terraform can move a key of a resource only "
                "by planning all of them.",
                f"{NOTHING_CHANGED}\nTo go ahead, add: -target={shell_word(address.claimable)}",
            )


def skipped(checkout: Checkout, permit: Permit) -> list[str]:
    """Declared blocks that the manifest leaves out and no other project owns: nobody would ever apply them."""
    if checkout.owns is None:
        return []
    others = (claim.address for claim in permit.others)
    cared_for = AddressSet.parse([*permit.scope, *checkout.owns, *checkout.uses, *others]).roots
    return [address for address in checkout.declared if address not in cared_for]


def changed_shares(plan: ParsedPlan, permit: Permit) -> list[Export]:
    return [
        export
        for export in permit.exports
        if plan.under(parse(export.address)) or export_name(export.address) in plan.changed_outputs
    ]


def destroyed_shares(plan: ParsedPlan, permit: Permit, *, destroy: bool) -> list[Export]:
    """Judged by resource deletions, because a targeted destroy lists no output changes."""
    destroyed = []
    for export in permit.exports:
        module = parse(export.address)
        changes = plan.under(module)
        gone = [c for c in changes if c.action in ("delete", "forget") or not module.contains(c.address)]
        if gone and (destroy or len(changes) == len(gone) >= export.objects):
            destroyed.append(export)
    return destroyed


def check_dependents(destroyed: list[Export]) -> None:
    """The coordinator judges this too, but one of protocol 1 does so only when the plan is applied."""
    if destroyed:
        from polystate_core.rules import gate

        gate.require(gate.taking_away({parse(each.address): each.dependents for each in destroyed}), ())
