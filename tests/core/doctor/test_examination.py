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
