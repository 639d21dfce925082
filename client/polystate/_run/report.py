"""Making what an apply prints read as Terraform's own command would.

polystate always applies a saved plan, and Terraform words that differently. Only wording depends on this.
"""

import re

_COMPLETE = re.compile(rb"Apply complete! Resources: (?:0 imported, )?0 added, 0 changed, (?=\d+ destroyed)")
_OUTPUTS = re.compile(rb"(\x1b\[\d+m)*Outputs:\n")
_JSON_TYPE = re.compile(rb'\{"@level".*"type":"(\w+)"')
_TOLD_BY_THE_PLAN = (b"version", b"planned_change", b"resource_drift")


class Report:
    def __init__(self, *, destroy: bool = False, after_plan: bool = False) -> None:
        self._destroy, self._after_plan = destroy, after_plan
        self._is_complete = self._in_outputs = False
        self.outputs = b""  # held back, since a narrowed apply may yet bring them up to date

    def edit(self, line: bytes) -> bytes:
        kind = found[1] if (found := _JSON_TYPE.match(line)) else b""
        if self._after_plan and kind in _TOLD_BY_THE_PLAN:
            return b""
        self._is_complete |= b"Apply complete!" in line
        self._in_outputs |= self._is_complete and bool(_OUTPUTS.fullmatch(line))
        if self._in_outputs or kind == b"outputs":
            self.outputs += b"" if self._destroy else line
            return b""
        if self._destroy and _COMPLETE.search(line):
            line = _COMPLETE.sub(b"Destroy complete! Resources: ", line)
            return line.replace(b'"operation":"apply"', b'"operation":"destroy"')
        return line
