"""The coordinator's settings. Field `x` is read from POLYSTATE_X."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from polystate_core.errors import Invalid

Seconds = Annotated[float, Meta(ge=0, le=10**9)]
Period = Annotated[float, Meta(gt=0, le=10**9)]
Bound = Annotated[float, Meta(gt=0, le=86400)]
Count = Annotated[int, Meta(ge=1)]

_PROCFILE_NAMES = ("DATABASE_URL", "REDIS_URL")


class Settings(Struct, frozen=True):
    data_dir: str = ""
    admin_token: str = ""
    database_url: str = ""
    redis_url: str = ""
    storage_url: str = ""
    s3_encryption: Literal["", "AES256", "aws:kms"] = ""
    s3_kms_key_id: str = ""
    public_url: str = ""
    proxies: Annotated[int, Meta(ge=0)] = 0  # how many reverse proxies are trusted to set X-Forwarded-*

    lease_seconds: Period = 60
    grace_seconds: Seconds = 86400
    late_write_seconds: Seconds = 86400
    retention_seconds: Seconds = 30 * 86400
    drift_seconds: Period = 7 * 86400
    sweep_seconds: Period = 300
    job_seconds: Period = 300
    job_retry_seconds: Period = 5
    put_seconds: Seconds = 1
    max_hold_seconds: Period = 600
    turn_seconds: Seconds = 20  # Terraform tries a lock again after 16 s at most

    database_seconds: Bound = 30
    storage_seconds: Bound = 30
    socket_seconds: Bound = 30
    issuer_seconds: Bound = 10
    webhook_seconds: Bound = 10

    database_connections: Annotated[int, Meta(ge=2)] = 16
    cache_mb: Count = 256
    max_upload_mb: Count = 512
    max_request_mb: Count = 8
    max_json_depth: Annotated[int, Meta(ge=8, le=400)] = 128
    max_address_depth: Count = 32
    max_claims: Count = 20000
    max_addresses: Count = 100000
    max_connections: Annotated[int, Meta(ge=8, le=10**5)] = 4096
    max_queued_runs: Count = 1000
    max_failed_logins: Count = 30  # from one address in one minute

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> "Settings":
        values = {}
        for field in msgspec.structs.fields(cls):
            name = field.name.upper()
            text = env.get(f"POLYSTATE_{name}") or (env.get(name) if name in _PROCFILE_NAMES else None)
            if text and text.strip():
                try:
                    values[field.name] = msgspec.convert(text.strip(), field.type, strict=False)
                except msgspec.ValidationError as problem:
                    raise Invalid(f"POLYSTATE_{name} is not valid: {problem}.") from None
        data_home = env.get("XDG_DATA_HOME") or "~/.local/share"
        values.setdefault("data_dir", f"{data_home}/polystate")
        return cls(**values)

    @property
    def folder(self) -> Path:
        return Path(self.data_dir).expanduser().absolute()

    @property
    def to_be_shared(self) -> dict[str, str]:
        """Those by which one process would undo what another promises, if theirs differed."""
        names = ("lease", "grace", "late_write", "retention", "drift")
        return {
            f"POLYSTATE_{name.upper()}_SECONDS": f"{getattr(self, f'{name}_seconds'):.10g}" for name in names
        }

    def __repr__(self) -> str:
        return "Settings(...)"  # the URLs hold passwords
