import json

import pytest

from polystate_core.doctor import examination as doctor
from polystate_core.errors import Invalid
from tests.support.simulated import resource


def test_promotion_never_displaces_or_guesses():
    entry = resource("terraform_data.a", "x")
    [current] = entry["instances"]
    old, older = (current | {"deposed": key} for key in ("0000000a", "0000000b"))

    def promote(instances, address):
        state = {"version": 4, "resources": [entry | {"instances": instances}]}
        return json.loads(doctor.repair(json.dumps(state).encode(), [address]).data)["resources"][0][
            "instances"
        ]

    with pytest.raises(Invalid, match="displace"):
        promote([current, old], "terraform_data.a")
    with pytest.raises(Invalid, match="a@0000000b"):
        promote([old, older], "terraform_data.a")
    assert promote([old, older], "terraform_data.a@0000000b") == [old, current]


def test_duplicates_that_differ_are_both_kept():
    state = {"version": 4, "resources": [resource("terraform_data.a", value) for value in ("one", "two")]}
    assert json.loads(doctor.repair(json.dumps(state).encode()).data)["resources"] == state["resources"]


def test_old_format_with_malformed_outputs_is_explained():
    with pytest.raises(Invalid, match="not laid out as a state"):
        doctor.examine(b'{"version": 3, "serial": 1, "modules": [{"path": ["root"], "outputs": []}]}')


def test_field_of_the_wrong_type_is_found_and_nothing_is_repaired_around_it():
    entry = resource("terraform_data.a", "x")
    data = json.dumps({"version": 4, "resources": [entry | {"instances": entry["instances"][0]}]}).encode()

    assert [(each.address, each.fixable) for each in doctor.examine(data).findings] == [
        ("terraform_data.a", False)
    ]
    with pytest.raises(Invalid, match="`instances` of terraform_data"):
        doctor.repair(data)


@pytest.mark.parametrize("word", [b'"x"', b'"id"', b'"attributes"', b'"a"', b'"resources"'])
def test_byte_that_is_not_utf8_is_found_wherever_it_is(word):
    data = json.dumps({"version": 4, "resources": [resource("terraform_data.a", "x")]}).encode()
    findings = doctor.examine(data.replace(word, word[:-1] + b'\xe9"')).findings
    assert "encoding" in [each.kind for each in findings]
