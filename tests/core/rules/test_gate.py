import pytest

from polystate_core.addresses import AddressSet, parse
from polystate_core.rules import gate
from polystate_core.state import objects, statefile
from tests.support.simulated import tfstate

A, B = "module.a.terraform_data.this", "module.b.terraform_data.this"


def state(contents):
    return statefile.parse(tfstate(contents))


@pytest.mark.parametrize(
    ("before", "after", "facts", "kinds"),
    [
        ({A: "x"}, {B: "x"}, {}, ""),
        ({A: "x"}, {}, {}, "DROP"),
        ({A: "x"}, {A: "y"}, {}, "DROP"),
        ({A: "x"}, {}, {"destroyed": AddressSet.parse([A])}, ""),
        ({"module.a.data.t.n": "x"}, {}, {}, ""),
        ({A: "x"}, {A: "x", B: "x"}, {}, "DUPLICATE"),
        ({A: "x"}, {A: "x", B: "x"}, {"newer": AddressSet()}, ""),
        ({}, {}, {"imports": dict.fromkeys([parse(A), parse(B)], "one digest")}, "DUPLICATE"),
        ({A: "x"}, {A: "x", "other_type.n": "x"}, {}, ""),
        ({A: "x"}, {A: "x"}, {"imports": {parse(B): objects.id_digest("terraform_data", "x")}}, "DUPLICATE"),
    ],
)
def test_gate_names_what_a_change_would_cost(before, after, facts, kinds):
    found = gate.consequences(
        gate.Situation(state(before)), gate.Situation(state(after)), gate.Facts(**facts)
    )
    assert [each.kind.name for each in found] == kinds.split()
