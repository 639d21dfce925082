"""Callers that arrive during a pass share the next one, and its error."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from polystate_coordinator import batching


def test_every_caller_of_a_failed_pass_gets_its_error_and_no_other_caller_does(monkeypatch, eventually):
    shared, problem = batching.SharedPass(), OSError("the put failed")
    passes, waiting, may_end = [], [], threading.Event()

    class Watched(Future):
        def result(self):
            waiting.append(self)
            return super().result(60)

    def work():
        passes.append(len(passes) + 1)
        assert may_end.wait(60)
        if passes[-1] == 2:
            raise problem

    monkeypatch.setattr(batching, "Future", Watched)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(shared.run, work)
        eventually(lambda: passes)
        later = [pool.submit(shared.run, work) for _ in range(3)]
        eventually(lambda: len(waiting) == 2)  # the third leads their pass
        may_end.set()

    assert first.exception() is None
    assert [each.exception() for each in later] == [problem] * 3
    shared.run(work)
    assert passes == [1, 2, 3]
