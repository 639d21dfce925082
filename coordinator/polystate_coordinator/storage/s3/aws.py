"""AWS clients, and their errors in our words."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from polystate_coordinator.storage import Changed, Missing
from polystate_core.errors import Unavailable

_CHANGED = ("PreconditionFailed", "ConditionalRequestConflict", "ConditionalCheckFailedException")


class Aws:
    """AWS clients, made on first use from the standard AWS_* settings."""

    def __init__(self) -> None:
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def client(self, service: str) -> Any:
        with self._lock, explained(service):
            if service not in self._clients:
                import boto3  # slow to import, and a coordinator on a folder does not need it
                from botocore.config import Config

                config = Config(
                    connect_timeout=5,
                    read_timeout=60,
                    retries={"mode": "standard", "total_max_attempts": 3},
                    max_pool_connections=64,
                    # A checksum already covers the body. Hashing it again would slow every put.
                    s3={"payload_signing_enabled": False},
                )
                self._clients[service] = boto3.Session().client(service, config=config)  # type: ignore[call-overload]
            return self._clients[service]


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except ClientError as problem:
        code = problem.response.get("Error", {}).get("Code", "")
        if code in ("NoSuchKey", "404"):
            raise Missing(f"{what} does not exist.") from None
        if code in _CHANGED:
            raise Changed(f"{what} was changed by another writer.") from None
        raise Unavailable(
            f"AWS refused {problem.operation_name} on {what}: {code}.",
            "Check that it exists, and the coordinator's AWS_* settings and IAM policy.",
        ) from None
    except BotoCoreError as problem:
        raise Unavailable(
            f"{what} cannot be reached: {problem}", "Check the coordinator's AWS_* settings."
        ) from None
