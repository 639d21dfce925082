"""A wrong clock for one process, by libfaketime."""

from pathlib import Path

_PLACES = ("lib/*/faketime", "lib*/faketime", "local/lib/faketime")


def skewed(seconds):
    """Settings that put a Python process's wall clock ahead, as in start_coordinator(**env, **skewed(90)).

    S3 refuses a request that is signed more than 15 minutes off.
    """
    found = [path for place in _PLACES for path in Path("/usr").glob(f"{place}/libfaketimeMT.so.1")]
    if not found:
        raise FileNotFoundError("libfaketime is missing: install it, or as root on Debian run ./dev test")
    return {
        "LD_PRELOAD": str(found[0]),
        "FAKETIME": f"{seconds:+d}",
        "DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, a thread that waits for the GIL spins
        "NO_FAKE_STAT": "1",
        "PYTHONPATH": str(Path(__file__).with_name("faketime")),
    }
