import json
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from polystate_core.addresses import AddressSet, parse
from polystate_core.rules import leftovers
from polystate_core.state import statefile
from tests.support.simulated import tfstate
from tests.support.strategies import PLACES

ENTRIES = [*PLACES, "module.a.data.t.n", "module.c.data.t.n", "module.c.module.e.data.t.n", "data.t.n"]
places = st.sampled_from([*PLACES, "module.b", "module.c"]).map(parse)


@settings(max_examples=400)
@given(
    st.dictionaries(st.sampled_from(ENTRIES), st.integers(0, 2)),
    st.sets(st.integers(0, 9)),
    st.dictionaries(places, st.sampled_from(["p", "q"]), max_size=3),
    st.dictionaries(st.sampled_from(["p", "q"]), st.lists(places).map(AddressSet)),
    st.lists(places, max_size=3),
    st.booleans(),
)
def test_no_sweep_drops_a_live_object_that_was_not_forgotten(
    held, deposed, owners, declared, forgotten, adopting
):
    document = json.loads(tfstate(held))
    for number, entry in enumerate(document["resources"]):
        if number in deposed and entry["instances"] and entry["mode"] == "managed":
            entry["instances"][0]["deposed"] = "00000001"
    state = statefile.parse(json.dumps(document).encode())

    found = leftovers.find(state, owners, declared, dict.fromkeys(forgotten))

    long_ago = {"since": datetime(2000, 1, 1, tzinfo=UTC), "grace": timedelta(0), "adopting": adopting}
    dropped = [state.entries()[key] for each in found if leftovers.due(each, **long_ago) for key in each.keys]
    for entry in (each for each in dropped if each.is_live):
        assert AddressSet(forgotten).covers(entry.address)
        assert not AddressSet(owners).covers(entry.address)
        assert not entry.deposed or entry.address in forgotten
    if not adopting:
        assert [each for each in state.entries().values() if each.is_husk and each not in dropped] == []
