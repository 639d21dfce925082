"""Work that follows a pause."""

from polystate_coordinator import batching


def test_pause_is_the_setting_or_four_times_the_last_pass(monkeypatch):
    later, clock, pauses = batching.Later(1), [100], []
    monkeypatch.setattr(batching, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(later._hurry, "wait", pauses.append)

    def work(seconds):
        clock[0] += seconds
        return True

    for seconds in (3, 0.125, 0):
        later.ask(1, lambda seconds=seconds: work(seconds))
        later.finish()
    assert pauses == [1, 12, 1]
