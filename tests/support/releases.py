"""Other commits of polystate, installed from git with their own pinned packages: releases.py COMMIT..."""

import fcntl
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
RELEASED = "7d6112c"  # protocol 1, and format 1 of all that is stored


def installed(commit=RELEASED):
    """The folder that holds that commit's `polystate` and `python`."""
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True
    )
    if found.returncode:
        sys.exit(f"This clone lacks commit {commit}. If it is shallow, run: git fetch --unshallow")
    venv = ROOT / ".dev" / "commits" / found.stdout.decode()[:12]
    venv.parent.mkdir(parents=True, exist_ok=True)
    with venv.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (venv / "installed").exists():
            _install(commit, venv)
    return venv / "bin"


def _install(commit, venv):
    uv = Path(sys.executable).with_name("uv")
    with TemporaryDirectory() as source:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "--extract", "--directory", source], input=archive, check=True)
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, venv], check=True)
        options = ["--quiet", "--compile-bytecode", "--python", venv / "bin" / "python"]
        pins = ["--requirement", f"{source}/requirements/runtime.txt"]
        subprocess.run([uv, "pip", "install", *options, *pins, source], check=True)
    (venv / "installed").touch()


if __name__ == "__main__":
    for each in sys.argv[1:] or [RELEASED]:
        installed(each)
