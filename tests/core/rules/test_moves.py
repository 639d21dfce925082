import json

import pytest

from polystate_core.addresses import AddressSet, parse
from polystate_core.rules import gate, moves
from polystate_core.state import objects, statefile
from tests.support.simulated import contents_of, resource, tfstate

A, B = "module.a.terraform_data.this", "module.b.terraform_data.this"


def state(contents):
    return statefile.parse(tfstate(contents))


@pytest.mark.parametrize(
    ("before", "after", "expected", "may_destroy", "wholes"),
    [
        ({A: "x"}, {}, {}, True, {}),
        ({A: "x"}, {}, {}, False, {A: None}),
        ({A: "x"}, {}, {"module.a": None}, True, {"module.a": None}),
        ({A: "x"}, {B: "x"}, {}, True, {A: B}),
        ({A: "x"}, {B: "y"}, {}, True, {}),
        ({A: "x"}, {B: "y"}, {"module.a": "module.b"}, True, {"module.a": "module.b"}),
        ({A: "x"}, {B: "y"}, {A: B, "module.a": "module.b"}, True, {"module.a": "module.b"}),
        ({A: "x"}, {A: "x", B: "y"}, {"module.a": "module.b"}, True, {}),
        ({A: "x"}, {}, {"module.a": "module.b"}, True, {}),
        ({A: 2}, {B: 2}, {}, True, {A: B}),
        ({A: 2}, {A: 1}, {"module.a": None}, True, {f"{A}[1]": None}),
        ({A: 1}, {}, {f"{A}[0]": None}, False, {f"{A}[0]": None}),
        ({A: {0: "x"}}, {A: {"k": "x"}}, {}, True, {f"{A}[0]": f'{A}["k"]'}),
    ],
)
def test_trace_records_only_what_the_entries_bear_out(before, after, expected, may_destroy, wholes):
    old, new = state(before), state(after)
    said = {parse(source): to and parse(to) for source, to in expected.items()}

    found = moves.trace(old.entries().values(), new.entries().values(), new, said, may_destroy=may_destroy)

    assert {str(source): to and str(to) for source, to in found.wholes.items()} == wholes


def test_address_is_followed_through_each_version_once():
    history = [moves.read({"module.a": "module.b", "module.b": "module.a"}), moves.read({B: "t.n"})]
    assert [str(moves.follow(history, parse(each))) for each in (f"{A}[1]", B)] == ["t.n[1]", A]


def test_relocating_never_puts_one_object_on_top_of_another():
    entries = state({A: {0: "x", 1: "y"}, B: {0: "z"}}).entries()
    found = objects.relocated(entries, lambda address: parse(str(address).replace("module.a", "module.b")))
    rendered = b"".join(statefile.pieces("l", 1, {}, {}, (entry.raw for entry in found.values())))
    assert contents_of(rendered) == {"module.a": {0: "x"}, "module.b": {0: "z", 1: "y"}}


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


def test_objects_with_a_placeholder_for_an_id_are_told_apart_by_their_attributes():
    def password(address, result):
        entry = resource(address, "none")
        entry["instances"][0]["attributes"]["result"] = result
        return statefile.Entry.parse(json.dumps(entry).encode())

    first, renamed, other = objects.held_in([password(A, "1"), password(B, "1"), password(B, "2")])
    assert first.identity == renamed.identity != other.identity
