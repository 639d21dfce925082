"""Tables on a terminal."""

import os
import pty
import subprocess
import unicodedata
from contextlib import suppress
from unittest import mock

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polystate.cli import fitting
from tests.support import scenes, tools

DECIDING = {
    "owners": "PROJECT",
    "projects": "STATUS",
    "leftovers": "VERDICT",
    "drift": "STATUS",
    "runs": "WAITING FOR",
    "history": "CHANGES",
    "audit": "DETAIL",
    "admin token list": "STATUS",
    "admin jobs": "ERROR",
}


def on_a_terminal(args, env, width):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [tools.POLYSTATE, *args], env=env | {"COLUMNS": str(width)}, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # which is how a terminal ends
            while more := os.read(ours, 2**16):
                shown += more
    os.close(ours)
    assert process.returncode == 0, shown
    return click.unstyle(shown.decode()).splitlines()


@pytest.mark.parametrize("width", [120, pytest.param(80, marks=pytest.mark.thorough)])
def test_every_listing_fits_and_keeps_its_deciding_column(prod, make_team, width):
    env = make_team(scenes.fill(prod).coordinator, state="prod").env
    env |= {"POLYSTATE_TOKEN": prod.coordinator.admin_token, "POLYSTATE_STATE": "prod"}

    for command, column in DECIDING.items():
        lines = [
            line for line in on_a_terminal(command.split(), env, width) if not line.startswith("Not checked")
        ]
        assert max(map(len, lines)) <= width, command
        assert command != "audit" or all(name in "".join(lines) for name in ("ACTOR", "PROJECT"))
        assert column in lines[0] or (width < 120 and any(line.startswith(column) for line in lines)), command


WORDS = st.lists(st.text("ab.界", min_size=1, max_size=14), min_size=1, max_size=6).map(" ".join)


@given(st.lists(st.tuples(WORDS, WORDS, WORDS, WORDS), min_size=1, max_size=4), st.integers(30, 140))
def test_no_line_is_too_wide_and_no_word_that_matters_is_cut_or_lost(rows, width):
    with mock.patch.dict(os.environ, COLUMNS=str(width)):
        lines, dropped = fitting.lay_out(["one", "two", "three", "four"], rows, ["three", "one"])

    lines = list(map(click.unstyle, lines))
    assert (
        max(sum(1 + (unicodedata.east_asian_width(char) == "W") for char in line) for line in lines) <= width
    )
    assert dropped in ([], ["three"], ["three", "one"])
    assert {word for row in rows for cell in row[1::2] for word in cell.split()} <= {*" ".join(lines).split()}
