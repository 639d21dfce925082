from typing import get_args

import pytest

from polystate_core.rules import runs
from polystate_core.wire import RunStatus


@pytest.mark.parametrize(
    ("status", "allowed"),
    [
        ("waiting", "finish"),
        ("running", "read commit finish"),
        ("abandoned", "read commit finish revive"),
        ("unlocked", "commit stop"),
        *((ended, "") for ended in ("done", "failed", "refused", "cancelled")),
    ],
)
def test_what_each_status_allows(status, allowed):
    def answers(superseded):
        found = {
            "read": runs.may_read(status, superseded=superseded),
            "commit": not runs.why_not_commit(status, superseded=superseded),
            "finish": runs.may_finish(status, "done"),
            "revive": runs.may_revive(status, superseded=superseded),
            "stop": runs.must_stop(status, superseded=superseded),
        }
        return {name for name, holds in found.items() if holds}

    assert answers(superseded=False) == {*allowed.split()}
    assert answers(superseded=True) == {*allowed.split()} & {"finish"} | {"stop"}


def test_every_status_has_a_row_and_a_repeated_finish_changes_nothing():
    assert {*runs.STATUSES} == {*get_args(RunStatus)}
    assert (runs.ACTIVE, runs.LOST) == (("waiting", "running"), ("abandoned", "unlocked"))
    assert not runs.may_finish("abandoned", "abandoned")


@pytest.mark.parametrize(
    ("status", "is_silent", "becomes"),
    [
        ("waiting", True, "cancelled"),
        ("waiting", False, "cancelled"),
        ("running", True, "abandoned"),
        ("running", False, "unlocked"),
    ],
)
def test_run_that_is_cut_off(status, is_silent, becomes):
    assert runs.when_cut_off(status, is_silent=is_silent) == becomes
