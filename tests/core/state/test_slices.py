from hypothesis import given
from hypothesis import strategies as st

from polystate_core.addresses import AddressSet, parse
from polystate_core.state import patches, slices, statefile
from polystate_core.state.patches import Patch
from polystate_core.state.slices import Private
from tests.support.simulated import contents_of, tfstate
from tests.support.strategies import PLACES, contents

scopes = st.lists(st.sampled_from([*PLACES, "module.b", "module.c"])).map(AddressSet.parse)


def state(held):
    return statefile.parse(tfstate(held))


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
