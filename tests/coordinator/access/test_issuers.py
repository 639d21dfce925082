"""An issuer that hangs costs each caller one bounded wait at most."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from werkzeug import Response

from polystate_coordinator.issuers import Issuers
from polystate_coordinator.waits import TimedOut
from polystate_core.errors import Unavailable
from tests.support.listener import Issuer, Listener


class Hanging(Issuer):
    def __init__(self):
        super().__init__()
        self.fault, self.released, self.hung_up = None, threading.Event(), threading.Event()

    def answer(self, request):
        if self.fault == "trickle":
            return Response(self._trickle())
        if self.fault == "silence":
            self.released.wait()
        return super().answer(request)

    def _trickle(self):
        try:
            while not self.released.wait(0.05):
                yield b" "
        finally:
            self.hung_up.set()


@pytest.fixture
def issuer():
    with Hanging() as started:
        yield started
        started.released.set()


@pytest.mark.parametrize("fault", ["silence", pytest.param("trickle", marks=pytest.mark.thorough)])
def test_callers_share_one_bounded_wait_and_the_issuer_is_tried_again(issuer, eventually, caplog, fault):
    issuers, issuer.fault = Issuers(seconds=1), fault

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(issuers.key, issuer.url, "1") for _ in range(8)]

    assert {type(each.exception()) for each in calls} == {TimedOut}
    assert len(issuer.requests) == 1
    assert "did not arrive within 1 seconds" in caplog.text
    if fault == "trickle":
        eventually(issuer.hung_up.is_set)

    def key():
        with suppress(TimedOut):
            return issuers.key(issuer.url, "1")

    issuer.fault = None
    eventually(key)


def test_known_key_is_served_while_a_fetch_hangs(issuer, eventually, monkeypatch):
    monkeypatch.setattr("polystate_coordinator.issuers._PAUSE_SECONDS", 0)
    issuers = Issuers()
    known = issuers.key(issuer.url, "1")
    issuer.rotate()
    issuer.fault = "silence"

    with ThreadPoolExecutor(1) as pool:
        rotated = pool.submit(issuers.key, issuer.url, "2")
        eventually(lambda: len(issuer.requests) == 3)
        assert issuers.key(issuer.url, "1") is known
        issuer.released.set()
        assert rotated.result() is not known


def test_answer_without_keys_is_no_timeout():
    with Listener() as other, pytest.raises(Unavailable, match="could not be fetched"):
        Issuers().key(other.url, "1")
