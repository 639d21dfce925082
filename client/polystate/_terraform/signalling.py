"""Sending one SIGINT to Terraform itself, which may run behind a wrapper.

Some wrappers pass a signal on, and some die of it and leave Terraform running. So none is sent one.
The watchdog runs this module, with a process id.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from polystate._terraform import binaries


def interrupt(pid: int) -> None:
    import psutil  # few runs are interrupted

    with suppress(psutil.Error, ProcessLookupError):
        started = psutil.Process(pid)
        for each in [started, *started.children(recursive=True)]:
            with suppress(psutil.Error, OSError):
                if binaries.is_real(Path(each.exe())):
                    each.send_signal(signal.SIGINT)
                    return
        # It is not started yet, or has a name of its own.
        send = os.killpg if os.getpgid(pid) == pid else os.kill
        send(pid, signal.SIGINT)


if __name__ == "__main__":
    interrupt(int(sys.argv[1]))
