"""A program written against the released library still finds every name, and can call it as it did."""

import json
import pkgutil
import subprocess

from tests.releases import surface
from tests.support import releases


def test_every_released_type_is_where_it_was_and_takes_the_same_arguments():
    released = json.loads(subprocess.check_output([releases.installed() / "python", "-P", surface.__file__]))
    assert {
        "polystate.project:Project",
        "polystate_core.guard:Change",
        "polystate_core.listings:NewToken",
    } < {*released}

    for name, members in released.items():
        kind = pkgutil.resolve_name(name)
        for member, was in members.items():
            now = surface.parameters(getattr(kind, member) if member else kind)
            positional = [each for each, how, _ in was if how == "POSITIONAL_OR_KEYWORD"]
            assert [each for each, *_ in now[: len(positional)]] == positional, (name, member)
            assert {each for each, *_ in was} <= {each for each, *_ in now}, (name, member)
            needed = [{each for each, how, must in side if must and "VAR" not in how} for side in (now, was)]
            assert needed[0] <= needed[1], (name, member)
