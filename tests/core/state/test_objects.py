import json

from polystate_core.addresses import parse
from polystate_core.state import objects, statefile
from tests.support.simulated import contents_of, resource, tfstate

A, B = "module.a.terraform_data.this", "module.b.terraform_data.this"


def state(contents):
    return statefile.parse(tfstate(contents))


def test_relocating_never_puts_one_object_on_top_of_another():
    entries = state({A: {0: "x", 1: "y"}, B: {0: "z"}}).entries()
    found = objects.relocated(entries, lambda address: parse(str(address).replace("module.a", "module.b")))
    rendered = b"".join(statefile.pieces("l", 1, {}, {}, (entry.raw for entry in found.values())))
    assert contents_of(rendered) == {"module.a": {0: "x"}, "module.b": {0: "z", 1: "y"}}


def test_objects_with_a_placeholder_for_an_id_are_told_apart_by_their_attributes():
    def password(address, result):
        entry = resource(address, "none")
        entry["instances"][0]["attributes"]["result"] = result
        return statefile.Entry.parse(json.dumps(entry).encode())

    first, renamed, other = objects.held_in([password(A, "1"), password(B, "1"), password(B, "2")])
    assert first.identity == renamed.identity != other.identity
