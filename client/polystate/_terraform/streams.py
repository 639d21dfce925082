"""Writing to the user's terminal, which may be gone while Terraform still has a state to save."""

import re
import sys
from contextlib import suppress
from typing import TextIO

_ADVICE = re.compile(r"\bpolystate (?=(init|plan|apply|destroy|import|state|register|release|recover)\b)")
_global_flags = ""


def advise_with(flags: str) -> None:
    """From now on, each command that a message advises has these flags, so that it goes to the same state."""
    global _global_flags
    _global_flags = flags


def advised(text: str) -> str:
    return _ADVICE.sub(rf"\g<0>{_global_flags} ", text) if _global_flags else text


def write(stream: TextIO, data: bytes) -> None:
    with suppress(OSError, ValueError):
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(data)
        else:
            stream.write(data.decode(errors="replace"))
        stream.flush()


def tell(note: str) -> None:
    """Notes go to standard error, so that standard output is Terraform's alone."""
    text = "".join(
        char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in advised(note)
    )
    write(sys.stderr, f"polystate: {text}\n".encode())


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
