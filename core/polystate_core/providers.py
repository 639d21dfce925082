"""The provider configuration addresses that a state binds its resources to."""

import re
from typing import NamedTuple

_BINDING = re.compile(
    r"(?P<module>(?:module\.[^.\[]+\.)*)provider"
    r'(?:\["(?P<source>[^"]+)"\]|\.(?P<legacy>[^.\[]+))'
    r"(?:\.(?P<alias>[^.\[]+))?(?:\[.*\])?",
    re.DOTALL,
)


class Binding(NamedTuple):
    module: str  # where the provider block is, as in module.a.module.b; empty at the root
    source: str  # host/namespace/type; in Terraform 0.12's form, the type alone
    alias: str

    @property
    def type(self) -> str:
        return self.source.rpartition("/")[2]

    @property
    def is_legacy(self) -> bool:
        return "/" not in self.source

    @property
    def block(self) -> str:
        """The provider block that the code must have."""
        body = f' alias = "{self.alias}" ' if self.alias else ""
        return f'provider "{self.type}" {{{body}}}'


def parse_binding(text: str) -> Binding | None:
    match = _BINDING.fullmatch(text)
    if not match:
        return None
    return Binding(match["module"].rstrip("."), match["source"] or match["legacy"], match["alias"] or "")
