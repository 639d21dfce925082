"""The signing keys of OIDC issuers, fetched by discovery and followed through rotation."""

import threading
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from polystate_core.errors import Invalid, Unavailable

_TRUSTED_SECONDS = 600  # how long a withdrawn key may still be accepted
_PAUSE_SECONDS = 1  # between fetches, so that made-up key ids cannot flood the issuer


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        on_loopback = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
        if parts.hostname and (parts.scheme == "https" or on_loopback):
            return url
    except ValueError:
        pass
    raise Invalid(
        "An issuer's address must be an https:// URL.", "Over plain HTTP anyone could swap its keys."
    )


class _Fetched(NamedTuple):
    keys: dict[str | None, Any]
    at: float


class Issuers:
    def __init__(self) -> None:
        self._known: dict[str, _Fetched] = {}
        self._locks: dict[str, threading.Lock] = {}

    def key(self, issuer: str, key_id: str | None) -> Any:
        import jwt  # with requests, 15 MB that a worker never needs

        with self._locks.setdefault(issuer, threading.Lock()):
            known = self._known.get(issuer)
            age = time.monotonic() - known.at if known else _TRUSTED_SECONDS
            if not known or age >= (_TRUSTED_SECONDS if key_id in known.keys else _PAUSE_SECONDS):
                known = self._known[issuer] = _Fetched(_fetch(issuer), time.monotonic())
        if key_id not in known.keys:
            raise jwt.InvalidKeyError("its issuer publishes no such key")
        return known.keys[key_id]


def _fetch(issuer: str) -> dict[str | None, Any]:
    import jwt
    import requests

    def get(url: str) -> Any:
        reply = requests.get(checked_url(url), timeout=10, allow_redirects=False)
        reply.raise_for_status()
        return reply.json()

    try:
        found = jwt.PyJWKSet.from_dict(
            get(get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")["jwks_uri"])
        )
    except (OSError, LookupError, TypeError, AttributeError, Invalid, jwt.PyJWTError) as problem:
        raise Unavailable(
            f"The keys of {issuer} could not be fetched ({type(problem).__name__}).",
            "Check that the coordinator can reach it.",
        ) from None
    return {each.key_id: each.key for each in found.keys if each.key_type == "RSA"}
