import json

from polystate_core.addresses import parse
from polystate_core.merging import three_way
from polystate_core.state import statefile
from tests.support.simulated import tfstate


def state(contents):
    return statefile.parse(tfstate(contents))


def test_recovery_merges_instance_by_instance_and_asks_where_both_sides_changed():
    base = state({"module.a": {"same": "0", "kept": "0", "current": "0", "both": "0", "gone": "0"}}).entries()
    kept = state({"module.a": {"same": "0", "kept": "1", "current": "0", "both": "1", "new": "1"}}).entries()
    now = state({"module.a": {"same": "0", "kept": "0", "current": "2", "both": "2", "gone": "0"}}).entries()

    assert list(map(str, three_way.merge(base, kept, now, {}).undecided)) == [
        'module.a.terraform_data.this["both"]'
    ]
    [entry] = three_way.merge(base, kept, now, {parse("module.a"): "kept"}).entries.values()
    merged = {each["index_key"]: each["attributes"]["id"] for each in json.loads(entry.raw)["instances"]}
    assert merged == {"same": "0", "kept": "1", "current": "2", "both": "1", "new": "1"}
