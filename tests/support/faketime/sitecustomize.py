"""Python loads this first in a process whose clock is skewed. It makes libfaketime fit to run a server."""

import os
import select
import time
from pathlib import Path

# libfaketime shifts the deadline that time.sleep gives on the monotonic clock, which then fails with EINVAL.
time.sleep = lambda seconds: select.select([], [], [], seconds) and None

# Its shared memory would outlive a SIGKILL. What is mapped stays usable.
if names := os.environ.pop("FAKETIME_SHARED", "").split():
    semaphore, memory = (name.lstrip("/") for name in names)
    for name in (f"sem.{semaphore}", memory):
        Path("/dev/shm", name).unlink(missing_ok=True)
