"""What the doctor reports. It names addresses, never values."""

from msgspec import Struct


class Finding(Struct):
    kind: str
    address: str
    breaks: str  # what it will break
    remedy: str
    fixable: bool = False  # by --fix, without risk


class Report(Struct):
    format: int
    addresses: list[str]  # as `terraform state list` prints them
    findings: list[Finding]
