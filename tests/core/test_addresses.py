import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from polystate_core.addresses import AddressSet, parse, parse_claim
from polystate_core.errors import Invalid, TooLarge
from tests.support.strategies import addresses


@given(addresses())
def test_printing_and_parsing_are_inverse(address):
    assert parse(str(address)) == address


@settings(max_examples=1500)
@example(["a", ".", "a"])
@example(["module", ".", "a", "[", '"', "é $", "\\n", '"', "]"])
@given(
    st.lists(
        st.sampled_from([*'.[]"\\ \n$%{0-é\0', "module", "data", "a", "\\u", "d800", "9" * 30]) | st.text()
    )
)
def test_any_text_parses_to_a_fixed_point_or_is_refused_in_words(pieces):
    try:
        address = parse("".join(pieces))
    except Invalid:
        return
    assert parse(str(address)) == address


@pytest.mark.parametrize(
    ("wide", "narrow", "contains"),
    [
        ("module.a", 'module.a["eu"].module.b.t.n[0]', True),
        ("module.a", "module.ab", False),
        ("module.a[0]", "module.a[1]", False),
        ("module.a[0]", 'module.a["0"]', False),
        ("module.a.t.n", "module.a[0].t.n", False),
        ("t.n", "t.n[3]", True),
        ("t.n", "data.t.n", False),
        ("module.a[ 01 ]", "module.a[1]", True),
        ('module.a["cafe\u0301"]', 'module.a["café"]', True),
    ],
)
def test_containment_is_terraforms(wide, narrow, contains):
    assert parse(wide).contains(parse(narrow)) is contains


@given(st.lists(addresses(), max_size=6), addresses())
def test_a_set_answers_as_its_members_do(members, address):
    held = AddressSet(members)
    assert held.covers(address) == any(each.contains(address) for each in members)
    assert set(held.overlapping(address)) == {each for each in members if each.overlaps(address)}


@pytest.mark.parametrize(
    "text", ["", "module", "module.", "a", "module.a[*]", "t.n.0", "module.a[eu]", 't.n["${x}"]']
)
def test_malformed_address_is_refused_with_examples(text):
    with pytest.raises(Invalid, match="Addresses look like"):
        parse(text)


@pytest.mark.parametrize("text", ["data.t.n", "t.n[0]"])
def test_only_modules_and_whole_resources_can_be_claimed(text):
    with pytest.raises(Invalid):
        parse_claim(text)


def test_overlong_address_is_refused():
    with pytest.raises(TooLarge):
        parse("module.a." * 1000 + "t.n")
