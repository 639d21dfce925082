import pytest

from polystate_core.errors import Invalid, TooLarge
from polystate_core.state import statefile
from tests.support.simulated import tfstate


def test_unknown_fields_and_exact_numbers_round_trip():
    entry = '{"mode":"managed", "type":"t","name":"n","new":[1.10,123456789012345678901],"instances":[{"x":"\\u003c"}]}'
    data = f'{{"version":4,"serial":7,"lineage":"l","future":{{"a":1e400}},"resources":[{entry}]}}'.encode()

    rendered = statefile.parse(data).render()

    assert entry.encode() in rendered
    assert b'"future": {"a":1e400}' in rendered
    assert statefile.parse(rendered).render() == rendered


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
