import json

import pytest

from polystate_core import guard
from polystate_core.errors import Refused
from polystate_core.plans import planjson
from polystate_core.wire import Claim, Permit

GRANT = Permit(
    ["module.mine"], "l", True, [Claim("module.theirs", "proxy", "git/proxy")], {}, [], [], [], [], []
)
MINE, THEIRS = "module.mine.t.n", "module.theirs.t.n"


def check(**document):
    plan = planjson.read(json.dumps({"format_version": "1.2", **document}).encode())
    guard.check_scope(plan, GRANT)
    return plan


def change(address, *actions, importing=None, **more):
    return [{"address": address, "change": {"actions": actions, "importing": importing}, **more}]


@pytest.mark.parametrize(
    "document",
    [
        *(
            {"resource_changes": change(THEIRS, action)}
            for action in ("create", "update", "delete", "forget", "novel")
        ),
        {"resource_changes": change(THEIRS, "create", "forget")},
        {"resource_changes": change(THEIRS, "no-op", importing={"id": "x"})},
        {"resource_changes": change(MINE, "no-op", previous_address=THEIRS)},
        {"resource_changes": change(THEIRS, "no-op", previous_address=MINE)},
        {"action_invocations": [{"address": "module.theirs.action.t.n"}]},
    ],
)
def test_anything_done_outside_the_scope_is_refused_with_its_owner(document):
    with pytest.raises(guard.Trespass, match=r"module\.theirs.*project proxy \(git/proxy\)"):
        check(**document)


def test_reads_and_no_ops_outside_the_scope_pass():
    changes = (
        change(THEIRS, "no-op") + change("module.theirs.data.t.n", "read") + change(MINE, "delete", "create")
    )
    assert [(str(c.address), c.action) for c in check(resource_changes=changes).changes] == [
        (MINE, "replace")
    ]


@pytest.mark.parametrize(
    "data", [b"", b"{}", b'{"format_version": "2.0"}', b'{"format_version":"1.2","resource_changes":[{}]}']
)
def test_unreadable_plan_is_refused(data):
    with pytest.raises(Refused, match="could not be read"):
        planjson.read(data)
