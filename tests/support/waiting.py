"""Waiting for something that another thread or process does."""

import time


def eventually(check, seconds=60):
    """The first true value of `check()`. An assertion that fails in it counts as "not yet"."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while True:
        late = time.monotonic() > deadline
        try:
            if value := check():
                return value
        except AssertionError:
            if late:
                raise
        if late:
            raise AssertionError(f"{check} was still false after {seconds} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
