"""What to tell the user about the code before a run, and after Terraform has failed on it."""

from collections.abc import Callable, Iterable, Mapping

from polystate._code import reading
from polystate._code.code import Module
from polystate._run import fitness
from polystate_core.addresses import AddressSet, did_you_mean, is_name, parse
from polystate_core.errors import Invalid, PolystateError
from polystate_core.state import providers, statefile
from polystate_core.state.providers import Binding
from polystate_core.wire import BoundProvider, Checkout, Permit
from polystate_core.wording import NOTHING_CHANGED


def check_variables(root: Module, names: Iterable[str]) -> None:
    """They reach Terraform in a file, where a misspelt name is only a warning and the default is applied."""
    declared = [block.labels[0] for block in root.of_type("variable")]
    for name in names:
        if name not in declared:
            raise Invalid(
                f"The root module declares no variable {name!r}.",
                did_you_mean(name, declared) + NOTHING_CHANGED,
            )


def earlier_state(permit: Permit, root: Module) -> list[str]:
    """Code that was applied before polystate would be built a second time. Returns warnings, or refuses."""
    if permit.providers:  # it has live objects already
        return []
    local = root.folder / "terraform.tfstate"
    try:
        entries = statefile.parse(local.read_bytes()).within(map(parse, permit.scope))
    except (OSError, PolystateError):
        entries = {}
    for entry in entries.values():
        if entry.is_live:
            raise Invalid(
                f"terraform.tfstate in this folder holds {entry.address}, and the shared state does not. "
                "An apply would create it again.",
                f"{NOTHING_CHANGED}\nTo bring those objects in, run: polystate state push -merge terraform.tfstate\n"
                "If they are gone, move the file away.",
            )
    return [
        f"{block.place}: polystate does not read this backend, and the project has no object in the shared state. "
        "If this code has been applied there, adopt that state first, or everything is created again."
        for block in [*root.settings("backend"), *root.settings("cloud")]
    ]


def missing_providers(
    permit: Permit, root: Module, checkout: Checkout, children: Callable[[], Mapping[str, Module]]
) -> list[str]:
    """Warnings for provider blocks that objects are bound to, or an error where the run is sure to fail."""
    moving = AddressSet.parse(move.source for move in checkout.moved)
    warnings = []
    for bound in permit.providers:
        binding = providers.parse_binding(bound.provider)
        if not binding or not (binding.module or binding.alias) or _is_declared(binding, root, children):
            continue
        address = parse(bound.address)
        # An object that the code still declares is simply bound anew.
        if address.root not in root.declared and not moving.overlapping(address):
            raise Invalid(_lack(bound, binding), f"{NOTHING_CHANGED}\n{binding.remedy}")
        warnings.append(f"{_lack(bound, binding)} {binding.remedy}")
    return warnings


def _lack(bound: BoundProvider, binding: Binding) -> str:
    return f"{bound.address} is bound to {binding.description}, which the code no longer has."


def _is_declared(binding: Binding, root: Module, children: Callable[[], Mapping[str, Module]]) -> bool:
    module: Module | None = root
    if binding.module:
        steps = parse(binding.module).steps
        module = (
            children().get(".".join(step.name for step in steps)) if steps[0].label in root.calls else None
        )
    return module is not None and any(
        block.text("alias") == binding.alias
        and module.provider_source(block.labels[0]).endswith(f"/{binding.type}")
        for block in module.of_type("provider")
    )


def second_copies(permit: Permit, root: Module, children: Mapping[str, Module]) -> list[str]:
    """Only a root call can be swapped for a stand-in. A child that calls the same source builds it again."""

    def source(module: Module, address: str) -> object:
        text = module.calls[address].text("source")
        return (module.folder / text).resolve() if text.startswith(".") else text

    used = {source(root, address): address for address in permit.shares if address in root.calls}
    return [
        f"{call.place} calls the source of {used[source(child, address)]}. That makes a second copy, "
        "which this project owns. To use the shared one, pass its outputs down from the root."
        for child in {each.folder: each for each in children.values()}.values()
        for address, call in child.calls.items()
        if source(child, address) in used
    ]


def unloadable(served: bytes) -> str:
    """A coordinator that did not check uploads may have stored what Terraform refuses."""
    from polystate_core.state.loading import faults, files  # slow to import

    if not (found := files.in_state(statefile.parse(served))):
        return ""
    return (
        f"This project's part of the state is damaged: {faults.summary(found)}.\n"
        "Save it with `polystate state pull > FILE`, correct what `polystate doctor FILE` lists, and raise its "
        "`serial` by one.\nThen run: polystate state push FILE"
    )


def after_failure(said: str, permit: Permit, root: Module, missing: list[str]) -> str:
    """Terraform has no error codes, so its words are all there is to go by. They only add advice."""
    advice = []
    if "Provider configuration not present" in said:
        bindings = filter(None, (providers.parse_binding(each.provider) for each in permit.providers))
        advice += missing or [each.remedy for each in bindings if each.module or each.alias]
    advice += [
        f"{each.message}\n{each.remedy.removeprefix(NOTHING_CHANGED).strip()}"
        for each in permit.unavailable.values()
    ]
    for address, names in reading.outputs_read(root, permit.shares).items():
        published = permit.shares[address]
        known = [*published.names, *published.withheld] if published and published.instances else names
        if lacking := [name for name in names if is_name(name) and name not in known and name in said]:
            advice.append(
                f"{address} has no output {', '.join(lacking)}, as its owner last applied it. To try an owner's "
                "plan that adds one, run: polystate plan --with-plan RUN"
            )
    for address in permit.shares:
        if "depends_on" in said and address in root.calls and root.calls[address].text("depends_on"):
            advice.append(
                f"A stand-in keeps the `depends_on` of {address}. Remove what this repo does not declare."
            )
    return "\n".join([*advice, *fitness.advice(said, permit, root)])
