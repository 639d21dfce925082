"""The table of backends, and choosing one by a URL's scheme."""

import secrets
from contextlib import suppress

from polystate_coordinator.settings import Settings
from polystate_coordinator.storage import Backend, Changed, Storage, s3
from polystate_coordinator.storage.folder import FolderStorage
from polystate_core.errors import Invalid
from polystate_core.listings import NewState

BACKENDS: dict[str, type[Backend]] = {
    "s3": s3.S3Backend,
}


class Backends:
    """One of each backend, so that a process reuses its connections."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_scheme = {scheme: backend(settings) for scheme, backend in BACKENDS.items()}

    def for_url(self, url: str) -> Backend:
        if backend := self._by_scheme.get(url.partition("://")[0]):
            return backend
        kinds = " or ".join(each.url_kind for each in BACKENDS.values())
        examples = " or ".join(each.url_example for each in BACKENDS.values())
        raise Invalid(f"{url!r} is not {kinds}.", f"It looks like {examples}.")

    def own_storage(self) -> Storage:
        """The coordinator's storage: for all history, and for the shared files that were not adopted."""
        url = self._settings.storage_url
        return self.for_url(url).storage(url) if url else FolderStorage(self._settings.folder)


def check_flags(asked: NewState) -> None:
    """Refuse lock flags that contradict each other, or that come without a file to adopt."""
    if (asked.lock != "tflock") != bool(asked.dynamodb_table) or (asked.dynamodb_table and not asked.at):
        raise Invalid("--dynamodb-table goes with --at, and with --lock dynamodb or --lock both.")


def check_conditional_puts(storage: Storage) -> None:
    """Some servers accept a condition and ignore it."""
    key = f"probes/{secrets.token_hex(8)}"
    first = storage.put_if(key, b"first", None)
    try:
        storage.put_if(key, b"second", first)
        with suppress(Changed):
            storage.put_if(key, b"third", None)
            raise Invalid(
                "The storage ignores conditional puts, so two writers could overwrite each other.",
                "Use S3, or a server that honours If-Match and If-None-Match.",
            )
    finally:
        storage.delete(key)
