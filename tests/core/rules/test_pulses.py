from datetime import UTC, datetime, timedelta

import pytest

from polystate_core.rules import pulses

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("ages", "trusted"),
    [
        ([], True),
        ([1], True),
        ([1, 30], True),
        ([31], False),
        ([86400], False),  # every coordinator is away
        ([1, 31], False),  # heartbeats may be hanging on the other one
        ([1, 180], False),
        ([1, 181], True),
        ([-86400], False),  # the clock was put back, and nobody has noticed yet
        ([1, -86400], True),
    ],
)
def test_when_a_silent_run_is_to_blame(ages, trusted):
    assert pulses.are_trusted([NOW - timedelta(seconds=age) for age in ages], NOW, 60) == trusted
