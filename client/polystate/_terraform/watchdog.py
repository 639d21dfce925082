"""Letting Terraform stop gracefully when the client is killed outright.

Terraform dies without saving as soon as it writes to a pipe that nobody reads. The watchdog holds the
read ends of its pipes. If the client vanishes, the watchdog interrupts Terraform and drains them.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The pipes arrive as descriptors 1 and 2, because some shells cannot name a descriptor above 9.
_SCRIPT = """
exec 3<&1 4<&2 >/dev/null 2>&1
read -r dismissed && exit
cat <&3 &
cat <&4 &
"$2" -P -m polystate._terraform.signalling "$1" || kill -INT "$1"
wait
"""


@contextmanager
def watching(process: subprocess.Popen[bytes]) -> Iterator[None]:
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "polystate-watchdog", str(process.pid), sys.executable],
        stdin=subprocess.PIPE,
        stdout=process.stdout,
        stderr=process.stderr,
        start_new_session=True,
    )
    try:
        yield
    finally:
        watchdog.communicate(b"" if process.poll() is None else b"\n")
