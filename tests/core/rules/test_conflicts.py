from typing import get_args

import pytest

from polystate_core.listings import ConflictKind
from polystate_core.rules.conflicts import BLOCKING, KINDS, Cause, closed_by
from tests.support import tools

CLOSES = {
    Cause.CLAIMED_BY_ASKER: "overlap trespass unowned",
    Cause.CLAIMED_BY_ANYONE: "unowned",
    Cause.REQUEST_PASSED: "overlap unowned",
    Cause.PLAN_PASSED: "trespass",
    Cause.NOTHING_UNOWNED: "unowned",
    Cause.ONE_WRITER_LEFT: "output-clash",
    Cause.WRITE_ENDED: "kept-write",
    Cause.RESTORED: "outside-write",
    Cause.PROJECT_RETIRED: "overlap trespass unowned outside-write",
}


@pytest.mark.parametrize("cause", Cause)
def test_what_each_cause_closes(cause):
    assert closed_by(cause) == CLOSES[cause].split()


def test_every_kind_has_a_row_and_the_manual_agrees_on_what_it_blocks():
    manual = (tools.ROOT / "docs" / "auditing.md").read_text().splitlines()
    blocks = {
        kind: line.split("|")[3] for kind in KINDS for line in manual if line.startswith(f"| `{kind}` |")
    }

    assert list(blocks) == list(get_args(ConflictKind))
    assert tuple(kind for kind, text in blocks.items() if "applies" in text) == BLOCKING
