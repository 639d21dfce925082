"""Reading a plan's JSON, and refusing a plan that reaches past its run's scope."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw, Struct

from polystate_core.addresses import Address, AddressSet, did_you_mean, parse
from polystate_core.errors import PolystateError, Refused
from polystate_core.ownership import NOTHING_CHANGED, Owner, tombstoned
from polystate_core.shares import export_name, is_export
from polystate_core.wire import Export, Grant


class _Change(Struct):
    actions: list[str]
    importing: Raw = Raw(b"null")


class _ResourceChange(Struct):
    address: str
    change: _Change
    previous_address: str | None = None
    deposed: str | None = None


class _OutputChange(Struct):
    actions: list[str]
    after_unknown: Any = False


class _Trigger(Struct):
    triggering_resource_address: str = ""


class _Invocation(Struct):
    address: str
    lifecycle_action_trigger: _Trigger | None = None


class _Named(Struct):
    address: str
    expressions: Raw = Raw(b"null")


class _Call(Struct):
    module: "_Module | None" = None
    expressions: Raw = Raw(b"null")


class _Module(Struct):
    resources: list[_Named] = []
    module_calls: dict[str, _Call] = {}


class _Configuration(Struct):
    root_module: _Module = msgspec.field(default_factory=_Module)


class _Variable(Struct):
    value: Raw = Raw(b"null")


class _Document(Struct):
    format_version: str
    resource_changes: list[_ResourceChange] = []
    output_changes: dict[str, _OutputChange] = {}
    action_invocations: list[_Invocation] = []
    configuration: _Configuration = msgspec.field(default_factory=_Configuration)
    variables: dict[str, _Variable] = {}


@dataclass(frozen=True)
class Change:
    """One thing that a plan does to one object."""

    address: Address
    action: str  # create, update, replace, delete, forget, move, import or invoke
    moved_from: Address | None = None
    deposed: bool = False


@dataclass(frozen=True)
class Reading:
    """What a plan does, in addresses."""

    changes: list[Change]
    mentioned: list[Address]  # every object that it considered, changed or not
    configured: list[str]  # every module and resource in the code, without keys
    arguments: dict[str, Raw]  # of each block of the root module
    changed_outputs: list[str]
    unknown_outputs: list[str]
    variables: bytes  # as a .tfvars.json file; may hold secrets

    def under(self, address: Address) -> list[Change]:
        return [c for c in self.changes if any(map(address.contains, (c.address, c.moved_from or c.address)))]

    @property
    def changed_root_outputs(self) -> list[str]:
        return [name for name in self.changed_outputs if not is_export(name)]


def read(plan_json: bytes) -> Reading:
    try:
        document = msgspec.json.decode(plan_json, type=_Document)
        if not document.format_version.startswith("1."):
            raise ValueError(f"its format is {document.format_version}")
        outputs, root = document.output_changes, document.configuration.root_module
        return Reading(
            changes=list(_changes(document)),
            mentioned=[parse(each.address) for each in document.resource_changes],
            configured=list(_configured(root, "")),
            arguments={each.address: each.expressions for each in root.resources}
            | {f"module.{name}": call.expressions for name, call in root.module_calls.items()},
            changed_outputs=[name for name, change in outputs.items() if change.actions != ["no-op"]],
            unknown_outputs=[name for name, change in outputs.items() if _any_true(change.after_unknown)],
            variables=msgspec.json.encode({name: each.value for name, each in document.variables.items()}),
        )
    except (ValueError, RecursionError, PolystateError) as problem:
        raise Refused(
            f"The plan could not be read, so it could not be checked: {problem}",
            f"{NOTHING_CHANGED}\nUse a version of Terraform or OpenTofu that this polystate supports.",
        ) from None


def _changes(document: _Document) -> Iterator[Change]:
    for each in document.resource_changes:
        address = parse(each.address)
        source = parse(each.previous_address) if each.previous_address else None
        actions = [action for action in each.change.actions if action not in ("no-op", "read")]
        if address.kind == "data":
            continue
        # A move or an import can be a no-op, and still alters the state.
        if not actions and bytes(each.change.importing) != b"null":
            actions = ["import"]
        elif not actions and source:
            actions = ["move"]
        if actions:
            yield Change(address, actions[0] if len(actions) == 1 else "replace", source, bool(each.deposed))
    for invocation in document.action_invocations:
        # An action at the root has no claim of its own: it belongs with the resource that triggers it.
        trigger = invocation.lifecycle_action_trigger
        at_root = trigger and invocation.address.startswith("action.")
        yield Change(
            parse(trigger.triggering_resource_address if trigger and at_root else invocation.address),
            "invoke",
        )


def _configured(module: _Module, prefix: str) -> Iterator[str]:
    yield from (prefix + resource.address for resource in module.resources)
    for name, call in module.module_calls.items():
        yield f"{prefix}module.{name}"
        yield from _configured(call.module or _Module(), f"{prefix}module.{name}.")


def _any_true(marks: Any) -> bool:
    if isinstance(marks, dict | list):
        return any(map(_any_true, marks.values() if isinstance(marks, dict) else marks))
    return marks is True


class Trespass(Refused):
    """The plan reaches outside the run's scope."""

    def __init__(self, found: list[tuple[str, Address]], grant: Grant) -> None:
        self.addresses = [str(address) for _, address in found]
        owners = {parse(claim.address): Owner(claim.project, claim.repo) for claim in grant.others}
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


def check_scope(plan: Reading, grant: Grant) -> None:
    scope = AddressSet.parse(grant.scope)
    ends = [(c.action, end) for c in plan.changes for end in (c.moved_from, c.address) if end]
    outside = [(action, address) for action, address in ends if not scope.covers(address)]
    if outside := outside or [("read", address) for address in _siblings_read(plan, grant, scope)]:
        raise Trespass(outside, grant)
    tombstones = AddressSet.parse(grant.tombstones)
    for change in plan.changes:
        if change.action == "create" and tombstones.covers(change.address):
            raise tombstoned(change.address)


def _siblings_read(plan: Reading, grant: Grant, scope: AddressSet) -> list[Address]:
    """Other projects' keys of a module that this one has a key of. Terraform fails on them half way through."""
    siblings = {each.address for each in grant.others if parse(each.address).root in scope.roots}
    blocks = [raw for block, raw in plan.arguments.items() if siblings and block in scope.roots]
    return sorted(
        {parse(text) for raw in blocks for text in _references(msgspec.json.decode(raw)) if text in siblings}
    )


def _references(expressions: Any) -> Iterator[str]:
    if isinstance(expressions, dict) and "constant_value" not in expressions:
        for name, inner in expressions.items():
            listed = name == "references" and isinstance(inner, list)
            yield from (each for each in inner if isinstance(each, str)) if listed else _references(inner)
    elif isinstance(expressions, list):
        for inner in expressions:
            yield from _references(inner)


def check_targets(plan: Reading, targets: list[Address], replacements: list[Address]) -> None:
    """Terraform answers a mistyped address with "No changes"."""
    for address in [*targets, *replacements]:
        if any(map(address.contains, plan.mentioned)):
            continue
        if address in targets and str(address) in plan.configured:
            continue
        nearest = did_you_mean(str(address), [*map(str, plan.mentioned), *plan.configured])
        raise Refused(
            f"{address} matches nothing in this project's code or state.", nearest + NOTHING_CHANGED
        )


def changed_shares(plan: Reading, grant: Grant) -> list[Export]:
    return [
        export
        for export in grant.exports
        if plan.under(parse(export.address)) or export_name(export.address) in plan.changed_outputs
    ]


def destroyed_shares(plan: Reading, grant: Grant, *, destroy: bool) -> list[Export]:
    """Judged by resource deletions, because a targeted destroy lists no output changes."""
    destroyed = []
    for export in grant.exports:
        module = parse(export.address)
        changes = plan.under(module)
        gone = [c for c in changes if c.action in ("delete", "forget") or not module.contains(c.address)]
        if gone and (destroy or len(changes) == len(gone) >= export.objects):
            destroyed.append(export)
    return destroyed


def check_dependents(destroyed: list[Export]) -> None:
    for export in destroyed:
        if export.dependents:
            raise Refused(
                f"This would take away {export.address}, which is used by {', '.join(export.dependents)}.",
                f"{NOTHING_CHANGED}\nHave them stop using it first, or repeat with --allow-dependents.",
            )
