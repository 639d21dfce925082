"""The tokens that `polystate login` has stored, one for each coordinator."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from polystate_core.errors import Invalid

_MOST_BYTES = 2**20
_PORTS = {"http": 80, "https": 443}


def path() -> Path:
    given = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    # Not Path.home(), which fails for a user who has none, as in some containers.
    folder = given if given.is_absolute() else Path(os.path.expanduser("~/.config"))  # noqa: PTH111
    return folder / "polystate" / "credentials.json"


def _key(url: str) -> str:
    """Only what cannot change where a request goes is evened out."""
    parts = urlsplit(url)
    host = parts.netloc.lower().removesuffix(f":{_PORTS.get(parts.scheme)}")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"


def read() -> dict[str, str]:
    try:
        with path().open("rb") as file:
            text = file.read(_MOST_BYTES).decode("utf-8-sig").strip()
        stored = msgspec.json.decode(text or "{}", type=dict[str, str])
        return {_key(url.strip()): token for url, token in stored.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as problem:
        why = f"cannot be read ({problem.strerror})"
    except (ValueError, msgspec.DecodeError):  # whose words might quote a token
        why = 'is damaged: it should be UTF-8 JSON of the form {"URL": "TOKEN"}'
    raise Invalid(
        f"The credentials file {path()} {why}.",
        "It was left as it is.\nMend it, or move it away and run `polystate login`. POLYSTATE_TOKEN works without it.",
    )


def token_for(url: str) -> str:
    return read().get(_key(url), "")


def store(url: str, token: str) -> None:
    with _editing() as stored:
        stored[_key(url)] = token


def remove(url: str) -> bool:
    if not token_for(url):
        return False
    with _editing() as stored:
        return stored.pop(_key(url), None) is not None


@contextmanager
def _editing() -> Iterator[dict[str, str]]:
    """One login at a time, and no moment at which the file is partial or others can read it."""
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = path().resolve()
    with path().with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stored = read()
        yield stored
        with tempfile.TemporaryDirectory(dir=file.parent) as private:
            draft = Path(private, file.name)
            draft.touch(0o600)
            draft.write_text(json.dumps(stored, indent=2) + "\n")
            draft.replace(file)
