"""Starts `polystate` without paying for its imports each time. Runs under the Python of the commit under test.

For each line of JSON on standard input it forks, prints the process id, waits, and prints the exit code.
"""

import gc
import importlib
import json
import os
import pkgutil
import signal
import sys
import traceback

import polystate
from polystate.__main__ import main

HUNG_AFTER_SECONDS = 120


def become(asked, stdin):
    output = os.open(asked["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    for source, target in ((stdin, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    sys.stdin = os.fdopen(0, closefd=False)
    os.chdir(asked["folder"])
    os.environ.clear()
    os.environ.update(asked["env"])
    sys.argv = ["polystate", *asked["args"]]
    signal.alarm(HUNG_AFTER_SECONDS)
    code = 1
    try:
        main()
    except SystemExit as end:
        code = end.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def serve():
    for package in (polystate, importlib.import_module("polystate_core")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    gc.freeze()
    for line in sys.stdin:
        asked = json.loads(line)
        opened = os.openpty() if asked["answer"] else [os.open(os.devnull, os.O_RDONLY)]
        if asked["answer"]:
            os.write(opened[0], f"{asked['answer']}\n".encode())
        if not (pid := os.fork()):
            become(asked, opened[-1])
        print(pid, flush=True)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        for each in opened:
            os.close(each)
        print(code, flush=True)


if __name__ == "__main__":
    serve()
