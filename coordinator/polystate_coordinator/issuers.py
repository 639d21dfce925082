"""The signing keys of OIDC issuers, fetched by discovery and followed through rotation."""

import json
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from polystate_coordinator import waits
from polystate_core.errors import Invalid, Unavailable

_TRUSTED_SECONDS = 600  # how long a withdrawn key may still be accepted
_PAUSE_SECONDS = 1  # between fetches, so that made-up key ids cannot flood the issuer
_REMEDY = "Check that the coordinator can reach it."

Keys = dict[str | None, Any]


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


class _Fetch:
    """One attempt, which callers share. It has its own thread, since no socket timeout bounds a name's lookup."""

    def __init__(self, issuer: str, seconds: float) -> None:
        self.keys: Keys | None = None
        self.failure = ""
        self.ends = time.monotonic() + seconds  # at the latest
        self._over = threading.Event()
        threading.Thread(target=self._run, args=[issuer], daemon=True).start()

    def _run(self, issuer: str) -> None:
        try:
            self.keys = _published(issuer, self.ends)
        except Exception as problem:  # whatever an issuer sends, its callers get an answer
            if time.monotonic() < self.ends:
                self.failure = type(problem).__name__
        self.ends = min(self.ends, time.monotonic())
        self._over.set()

    def wait(self) -> None:
        self._over.wait(self.ends - time.monotonic())

    @property
    def age(self) -> float:
        return time.monotonic() - self.ends


class Issuers:
    def __init__(self, seconds: float = 10) -> None:
        self._seconds = seconds
        self._latest: dict[str, _Fetch] = {}
        self._good: dict[str, _Fetch] = {}
        self._hanging: set[str] = set()
        self._lock = threading.Lock()  # never held across a wait

    def key(self, issuer: str, key_id: str | None) -> Any:
        import jwt  # with requests, 15 MB that a worker never needs

        good = self._good.get(issuer)
        if good and good.keys and key_id in good.keys and good.age < _TRUSTED_SECONDS:
            return good.keys[key_id]
        keys = self._fresh(issuer)
        if key_id not in keys:
            raise jwt.InvalidKeyError("its issuer publishes no such key")
        return keys[key_id]

    def _fresh(self, issuer: str) -> Keys:
        with self._lock:
            fetch = self._latest.get(issuer)
            # Once an issuer hangs, only the caller that tries it again is kept waiting.
            patient = issuer not in self._hanging
            if fetch is None or fetch.age >= _PAUSE_SECONDS:
                fetch = self._latest[issuer] = _Fetch(issuer, self._seconds)
                patient = True
        if patient:
            fetch.wait()
        if fetch.keys is None and not fetch.failure:
            self._hanging.add(issuer)
            message = f"The keys of {issuer} did not arrive within {self._seconds:g} seconds."
            raise waits.ran_out("issuer", message, _REMEDY)
        self._hanging.discard(issuer)
        if fetch.keys is None:
            raise Unavailable(f"The keys of {issuer} could not be fetched ({fetch.failure}).", _REMEDY)
        self._good[issuer] = fetch
        return fetch.keys


def _published(issuer: str, deadline: float) -> Keys:
    import jwt

    discovery = _get(f"{issuer.rstrip('/')}/.well-known/openid-configuration", deadline)
    found = jwt.PyJWKSet.from_dict(_get(discovery["jwks_uri"], deadline))
    return {each.key_id: each.key for each in found.keys if each.key_type == "RSA"}


def _get(url: str, deadline: float) -> Any:
    import requests

    body, seconds = bytearray(), deadline - time.monotonic()
    with requests.get(checked_url(url), timeout=seconds, allow_redirects=False, stream=True) as reply:
        reply.raise_for_status()
        for byte in reply.iter_content(1):  # the timeout is for each read, so a trickle would outlast it
            if time.monotonic() >= deadline:
                raise TimeoutError
            body += byte
    return json.loads(body)
