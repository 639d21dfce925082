import pytest

from polystate_core.addresses import parse
from polystate_core.rules import blocks


@pytest.mark.parametrize(
    ("moved", "held", "expected"),
    [
        ("module.a>module.b", "module.a[0].t.n module.ab.t.n", "module.a[0].t.n>module.b[0].t.n"),
        ("module.a>module.a[0]", "module.a.t.n", "module.a.t.n>module.a[0].t.n"),
        ("module.a>module.a[0]", "module.a[0].t.n module.a[1].t.n", ""),
        ("module.a>module.a[0]", "module.a[1].t.n", ""),
        ("module.a>module.b", "module.a.t.n module.b.t.other", ""),
        ("t.b>t.c t.a>t.b", "t.a[1]", "t.a[1]>t.c[1]"),
        ("t.a>t.b", "t.a[0] t.b[1]", ""),
        ("t.a[0]>t.b[0]", "t.a[0] t.a[1] t.b[1]", "t.a[0]>t.b[0]"),
        ("t.a>module.m.t.a module.m>module.n", "t.a", "t.a>module.n.t.a"),
        ("module.a.t.n>t.n", "module.a[0].t.n", ""),
        ("t.a>t.b t.b>t.a", "t.a", "t.a>t.b"),
    ],
)
def test_only_blocks_that_terraform_would_act_on_are_pending(moved, held, expected):
    given = [blocks.MovedBlock(*map(parse, each.split(">"))) for each in moved.split()]
    found = blocks.pending(given, map(parse, held.split()))
    assert [f"{each.source}>{each.to}" for each in found] == expected.split()
