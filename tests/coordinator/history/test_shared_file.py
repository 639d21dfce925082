"""The shared file, when it is damaged or cannot be written."""

import pytest

from polystate_core.errors import BrokenState
from tests.support.simulated import tfstate


@pytest.mark.parametrize(
    ("damage", "words"), [(None, "is missing"), (b"{", "cannot be read"), (tfstate({}), "another lineage")]
)
def test_broken_shared_file_stops_runs_until_it_is_rebuilt(prod, damage, words):
    a = prod.project("a")
    a.apply({"module.a": "precious"})
    prod.file.unlink()
    if damage:
        prod.file.write_bytes(damage)
    prod.stack.cache.drop(prod.id)

    with pytest.raises(BrokenState, match=words):
        a.open(["module.a"], mode="plan")
    prod.post("rebuild")
    assert a.read() == prod.contents() == {"module.a": "precious"}
