"""Hypothesis strategies for addresses and states."""

import unicodedata

from hypothesis import strategies as st

from polystate_core.addresses import Address, Step

names = st.sampled_from(["a", "ab", "b-1", "café", "module", "data", "_x"])
odd_text = st.text(st.characters(codec="utf-8") | st.sampled_from('."[]\\${%\n'), max_size=8)
keys = st.none() | st.integers(0, 12) | odd_text.map(lambda text: unicodedata.normalize("NFC", text))
modules = st.lists(st.builds(Step, st.just("module"), st.just(""), names, keys), max_size=3)
resources = st.builds(Step, st.sampled_from(["managed", "data"]), names, names, keys)


@st.composite
def addresses(draw):
    steps = draw(modules)
    return Address((*steps, *([draw(resources)] if not steps or draw(st.booleans()) else [])))


PLACES = [
    "module.a",
    'module.b["eu"]',
    'module.b["us"]',
    "module.c.module.d",
    "module.ab",
    "terraform_data.r",
]
contents = st.dictionaries(st.sampled_from(PLACES), st.integers(0, 3) | st.sampled_from(["x", "y"]))
