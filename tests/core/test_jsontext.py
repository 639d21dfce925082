import json

from hypothesis import given
from hypothesis import strategies as st

from polystate_core import jsontext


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


def test_what_terraform_loads_and_msgspec_does_not_can_still_be_compared():
    for odd in (b'"caf\xe9"', b"1e99999999999999999999", b"9" * 5000):
        assert jsontext.same(b"[%b]" % odd, b"[ %b ]" % odd)
        assert not jsontext.same(odd, '"caf\ufffd"'.encode())
