"""One HTTP exchange with the coordinator: timeouts, retries, and answers turned into errors."""

import ipaddress
import math
import os
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from polystate_core import protocol
from polystate_core.errors import BY_CODE, Invalid, PolystateError, TooLarge, Unavailable
from polystate_core.wire import ErrorReply

T = TypeVar("T")

_CONNECT_SECONDS = 4.0
_BRIEF_SECONDS = 2.0
_CHECK_URL = "Check POLYSTATE_URL, and that `polystate serve` is running there."


@dataclass(frozen=True)
class Exchange:
    method: str
    path: str
    token: str
    query: Mapping[str, str]
    content: bytes | None
    repeatable: bool  # sending it twice does what sending it once does
    patient: bool  # worth waiting out a restart for


class _Bearer(requests.auth.AuthBase):
    """Given as `auth`, because an entry in ~/.netrc would replace a plain header."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class Transport:
    def __init__(self, url: str, *, answer_seconds: float | None = None, reached: bool = False) -> None:
        """`reached` says that a coordinator is known to be there, so that a failure is worth waiting out."""
        self.url = _checked_url(url)
        self._retry_seconds = retry_seconds()
        self._timeout_seconds = answer_seconds or _seconds("POLYSTATE_TIMEOUT_SECONDS", 120) or None
        self._connect_seconds = min(_CONNECT_SECONDS, answer_seconds or math.inf)
        self._session = requests.Session()
        self._reached = reached
        self._is_local = _is_loopback(urlsplit(self.url).hostname or "")
        self.protocol = protocol.CURRENT  # of the coordinator that answered last

    def close(self) -> None:
        self._session.close()

    def send(self, exchange: Exchange) -> bytes:
        """The body of a successful answer."""
        patience = self._retry_seconds
        if not (exchange.patient and self._reached):
            patience = min(patience, _BRIEF_SECONDS)
        # A run's patience starts at its first failure, so that one timeout does not use it all.
        deadline = math.inf if exchange.patient and self._reached else time.monotonic() + patience
        pause = 0.1
        while True:
            try:
                return self._attempt(exchange)
            except _Passing as passing:
                self._session.close()  # a balancer may give a new connection to a healthier coordinator
                deadline = min(deadline, time.monotonic() + patience)
                if time.monotonic() + pause > deadline:
                    raise passing.error from None
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, 2.0)

    def _attempt(self, exchange: Exchange) -> bytes:
        # What cannot be repeated gets a new connection: an idle one may have been closed under us.
        request = self._session.request if exchange.repeatable else requests.request
        try:
            answer = request(
                exchange.method,
                self.url + exchange.path,
                params=exchange.query,
                data=exchange.content,
                headers={"Content-Type": "application/json"} if exchange.content is not None else {},
                auth=_Bearer(exchange.token),
                timeout=(self._connect_seconds, self._timeout_seconds),
                allow_redirects=False,
                proxies=dict.fromkeys(("http", "https", "all"), "") if self._is_local else None,
            )
        except OSError as failure:  # requests' own exceptions among them
            raise self._unanswered(exchange, failure) from None
        if 200 <= answer.status_code < 300:
            self._heard(answer)
            return answer.content
        error = self._error_in(answer)
        raise _Passing(error) if isinstance(error, Unavailable) and exchange.repeatable else error

    def _heard(self, answer: requests.Response) -> None:
        spoken = answer.headers.get(protocol.HEADER, "")
        self._reached, self.protocol = True, int(spoken) if spoken.isdecimal() else 1

    def _unanswered(self, exchange: Exchange, failure: OSError) -> Exception:
        causes = _causes(failure)
        why = getattr(causes[-1], "strerror", None) or str(causes[-1])
        if isinstance(failure, requests.exceptions.SSLError) and not self._reached:
            return Unavailable(
                f"Cannot set up TLS with the coordinator at {self.url}: {why}.",
                "Check POLYSTATE_URL's scheme. For a private certificate authority, set REQUESTS_CA_BUNDLE.",
            )
        if not isinstance(failure, requests.RequestException):
            return Invalid(f"Cannot call the coordinator at {self.url}: {why}.")
        # urllib3 files every failure to connect under ConnectTimeoutError.
        if any(isinstance(cause, ConnectTimeoutError | ProxyError) for cause in causes):
            return _Passing(Unavailable(f"Cannot reach the coordinator at {self.url}: {why}.", _CHECK_URL))
        message = f"The coordinator at {self.url} did not answer: {why}."
        if exchange.repeatable:
            return _Passing(Unavailable(message, _CHECK_URL))
        return Unavailable(
            message, "The request was sent and may have taken effect. Check before you repeat it."
        )

    def _error_in(self, answer: requests.Response) -> PolystateError:
        status = answer.status_code
        try:
            problem = msgspec.json.decode(answer.content, type=ErrorReply).error
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        else:
            self._heard(answer)
            return BY_CODE.get(problem.code, PolystateError)(problem.message, problem.remedy)
        if answer.is_redirect:
            return Invalid(
                f"{self.url} redirects to {answer.headers['Location'].partition('?')[0]}.",
                "polystate follows no redirect, to keep your token safe. Set POLYSTATE_URL to the final address.",
            )
        if status in (502, 503, 504):
            return Unavailable(
                f"A proxy at {self.url} cannot reach the coordinator (HTTP {status}).", _CHECK_URL
            )
        if status == 413:
            return TooLarge(
                f"A proxy at {self.url} refused the upload as too large.", "Raise the proxy's limit."
            )
        return self.foreign(f"HTTP {status}")

    def decoded(self, content: bytes, reply: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.foreign(str(error)) from None

    def foreign(self, sign: str) -> PolystateError:
        return PolystateError(
            f"{self.url} does not answer like a polystate coordinator ({sign}).", _CHECK_URL
        )


class _Passing(Exception):
    """A failure after which it is safe to try again."""

    def __init__(self, error: PolystateError) -> None:
        self.error = error


def _causes(failure: BaseException) -> list[BaseException]:
    chain = [failure]
    while cause := chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__):
        chain.append(cause)
        if isinstance(cause, OSError):  # what lies beyond is whatever the caller was handling
            break
    return chain


def _is_loopback(host: str) -> bool:
    """Terraform never sends such a request to a proxy, and the token must not go there either."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked_url(text: str) -> str:
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        requests.Request("GET", url).prepare()
        (parts.hostname or "").encode("idna")
        plain = parts.scheme in ("http", "https") and not (
            parts.query or parts.fragment or "@" in parts.netloc
        )
    except ValueError:
        plain = False
    if not plain:
        # The text is not repeated: it may hold a password.
        raise Invalid(
            "POLYSTATE_URL is not a coordinator's address.",
            "Write it as https://HOST[:PORT] or http://HOST[:PORT], with no user name, password or query.",
        )
    return url


def retry_seconds() -> float:
    """How long a run waits for a coordinator that has stopped answering."""
    return _seconds("POLYSTATE_RETRY_SECONDS", 60)


def _seconds(name: str, default: float) -> float:
    text = os.environ.get(name, "").strip()
    try:
        seconds = float(text or default)
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= 86400:
        raise Invalid(f"{name} is {text!r}.", f"Give a number of seconds up to 86400, such as {default}.")
    return seconds
