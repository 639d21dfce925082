import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polystate_core import jsontext
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Invalid, TooLarge
from polystate_core.state import patches, slices, statefile
from polystate_core.state.patches import Patch
from polystate_core.state.slices import Private
from tests.support.simulated import contents_of, tfstate
from tests.support.strategies import PLACES, contents

scopes = st.lists(st.sampled_from([*PLACES, "module.b", "module.c"])).map(AddressSet.parse)


def state(held):
    return statefile.parse(tfstate(held))


def test_unknown_fields_and_exact_numbers_round_trip():
    entry = '{"mode":"managed", "type":"t","name":"n","new":[1.10,123456789012345678901],"instances":[{"x":"\\u003c"}]}'
    data = f'{{"version":4,"serial":7,"lineage":"l","future":{{"a":1e400}},"resources":[{entry}]}}'.encode()

    rendered = statefile.parse(data).render()

    assert entry.encode() in rendered
    assert b'"future": {"a":1e400}' in rendered
    assert statefile.parse(rendered).render() == rendered


@given(contents, contents, scopes)
def test_merge_changes_no_byte_outside_the_scope_and_makes_the_scope_the_upload(before, uploaded, scope):
    shared = state(before)
    write = slices.sort_upload(state(uploaded), scope, Private(), [])

    merged = patches.apply(shared, Patch(slices.merge(shared, scope, write.entries)), 2)

    def outside(file):
        return {key: entry.raw for key, entry in file.entries().items() if not scope.covers(entry.address)}

    assert outside(statefile.parse(merged.render())) == outside(shared)
    assert slices.served(merged, scope) == slices.served(state(uploaded), scope)


@given(contents, scopes)
def test_slice_holds_the_scopes_objects_and_nothing_else(held, scope):
    served = slices.cut(state(held), scope, Private(), exports=[], lineage="l", serial=1)
    assert set(contents_of(served)) == {
        at for at, instances in held.items() if instances and scope.covers(parse(at))
    }


@given(contents, contents)
def test_patch_between_two_versions_plays_both_ways(one, other):
    patch = patches.between(state(one), state(other))
    undo = Patch({key: (after, before) for key, (before, after) in patch.entries.items()})

    assert patches.apply(state(one), patch, 1).entries() == state(other).entries()
    assert patches.apply(state(other), undo, 1).entries() == state(one).entries()


def test_recovery_merges_instance_by_instance_and_asks_where_both_sides_changed():
    base = state({"module.a": {"same": "0", "kept": "0", "current": "0", "both": "0", "gone": "0"}}).entries()
    kept = state({"module.a": {"same": "0", "kept": "1", "current": "0", "both": "1", "new": "1"}}).entries()
    now = state({"module.a": {"same": "0", "kept": "0", "current": "2", "both": "2", "gone": "0"}}).entries()

    assert list(map(str, slices.recover(base, kept, now, {}).undecided)) == [
        'module.a.terraform_data.this["both"]'
    ]
    [entry] = slices.recover(base, kept, now, {parse("module.a"): "kept"}).entries.values()
    merged = {each["index_key"]: each["attributes"]["id"] for each in json.loads(entry.raw)["instances"]}
    assert merged == {"same": "0", "kept": "1", "current": "2", "both": "1", "new": "1"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_state_saved_by_an_editor_or_powershell_reads_the_same(encoding):
    data = tfstate({"module.a": "é"})
    assert statefile.parse(f"\r\n{data.decode()}\r\n".encode(encoding)) == statefile.parse(data)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (tfstate({"module.a": "secret"})[:-30], "cut short"),
        (b'{"version": 3, "modules": []}', "format 3"),
        (b'{"encrypted_data": "secret"}', "encrypted"),
        (b'{"version": 4, "resources": "secret"}', "malformed"),
    ],
)
def test_unusable_state_is_named_and_never_quoted(data, words):
    with pytest.raises(Invalid, match=words) as refusal:
        statefile.parse(data)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("depth", [200, 100_000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(TooLarge):
        statefile.parse(b'{"version":4,"outputs":{"x":' + b"[" * depth + b"]" * depth + b"}}", max_depth=128)


@given(
    st.recursive(st.text('[]{}"\\'), lambda inner: st.lists(inner) | st.dictionaries(st.text("[{"), inner))
)
def test_nesting_is_measured_outside_strings(value):
    def depth(each):
        inner = each.values() if isinstance(each, dict) else each
        return 0 if isinstance(each, str) else 1 + max(map(depth, inner), default=0)

    raw = json.dumps(value).encode()
    assert not jsontext.nested_deeper(raw, depth(value))
    assert jsontext.nested_deeper(raw, depth(value) - 1)
