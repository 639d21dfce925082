"""Pieces of the messages that the client and the coordinator both write."""

from polystate_core.addresses import Address

NOTHING_CHANGED = "Nothing was changed."


def shell_word(address: Address | str) -> str:
    """An address as it must be typed in a shell."""
    text = str(address)
    return "'" + text.replace("'", "'\\''") + "'" if "[" in text else text


def one_line(note: str) -> str:
    """A note as it was pasted, with its tabs and line breaks as spaces."""
    return " ".join(note.split())
