"""The state that Terraform prints when it can neither upload it nor write errored.tfstate."""

import json
import re

import msgspec

from polystate._terraform.terraform import Completed

_SIGN = b"Failed to create local state file"
_START = re.compile(r'^\{\s*"version"', re.MULTILINE)


class _Message(msgspec.Struct):
    state: msgspec.Raw = msgspec.Raw(b"")


def printed_state(done: Completed) -> bytes | None:
    """On one line. Numbers keep their digits, since no value is decoded and written again."""
    if not done.code or not (_SIGN in done.stderr or _SIGN in done.stdout):
        return None
    try:
        text = done.stderr.decode(errors="replace")
        if start := _START.search(text):
            end = json.JSONDecoder(parse_int=str).raw_decode(text, start.start())[1]
            return msgspec.json.format(text[start.start() : end].encode(), indent=-1)
        for line in done.stdout.splitlines():  # with -json
            if line.startswith(b'{"@level"') and (state := msgspec.json.decode(line, type=_Message).state):
                return bytes(state)
    except (ValueError, msgspec.DecodeError):
        pass  # it was killed as it printed
    return None
