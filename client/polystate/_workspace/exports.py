"""The generated root outputs through which an owner publishes its shares."""

from polystate._code.code import Module
from polystate._terraform.terraform import Terraform
from polystate_core.errors import Invalid
from polystate_core.shares import DISABLED, Repetition, export_name


def repetition(root: Module, address: str) -> Repetition:
    attributes = root.calls[address].attributes
    return "count" if "count" in attributes else "for_each" if "for_each" in attributes else "single"


def _can_be_disabled(root: Module, address: str) -> bool:
    """OpenTofu's `enabled = false` makes the whole module null."""
    return any("enabled" in block.attributes for block in root.calls[address].blocks)


def output(root: Module, address: str, terraform: Terraform) -> str:
    """The module's outputs, and for each whether any part of it is sensitive."""
    has_ephemerals = terraform.is_at_least(terraform=(1, 10), tofu=(1, 11))
    values = f"ephemeralasnull({address})" if has_ephemerals else address
    kind = repetition(root, address)
    marks = f"{{ for name, value in {values if kind == 'single' else 'one'} : name => {_mark(terraform, address)} }}"
    if _can_be_disabled(root, address):
        marks = f'try({marks}, {address} == null ? "{DISABLED}" : null)'
    elif kind == "count":
        marks = f"[for one in {values} : {marks}]"
    elif kind == "for_each":
        marks = f"{{ for key, one in {values} : key => {marks} }}"
    return f"""
output "{export_name(address)}" {{
  sensitive = true
  value = {{
    repetition = "{kind}"
    values     = {values}
    marks      = {marks}
  }}
}}
"""


def _mark(terraform: Terraform, address: str) -> str:
    if terraform.version >= (1, 8):
        return "issensitive(jsonencode(value))"
    if terraform.version < (1, 7):
        return "can(nonsensitive(jsonencode(value)))"
    raise Invalid(
        f"Terraform 1.7 cannot tell which outputs are sensitive, so it cannot publish {address}.",
        "Nothing was changed.\nRun this project with any other version from 1.5 on.",
    )
