"""The cache keeps to its size, and losing a state from it loses nothing."""

from polystate_coordinator.cache import Cached, StateCache
from polystate_core.state import statefile
from tests.support.prod import Prod
from tests.support.simulated import tfstate


def version(serial=1):
    return Cached(statefile.parse(tfstate({"module.a": 1}, serial=serial)), f"patch-{serial}")


def held(cache):
    return [state for state in (1, 2, 3) if cache.get(state)]


def test_state_that_was_used_longest_ago_is_evicted():
    cache = StateCache(2 * version().file.size)
    cache.put(1, version())
    cache.put(2, version())
    cache.get(1)

    cache.put(3, version())

    assert held(cache) == [1, 3]


def test_last_state_stays_even_if_it_alone_is_too_large():
    cache = StateCache(1)
    cache.put(1, version())
    cache.put(2, version())

    assert held(cache) == [2]


def test_older_version_does_not_replace_a_newer_one():
    cache = StateCache(10**6)
    for serial in (1, 3, 2):
        cache.put(1, version(serial))

    assert cache.get(1).key == "patch-3"


def test_run_goes_on_after_its_state_was_evicted(make_prod):
    prod = make_prod(POLYSTATE_CACHE_MB=1)
    prod.project("b").apply({"module.b": "theirs"})
    run = prod.project("a").open(["module.a"])
    run.write({"module.a": "first"})
    assert prod.stack.cache.get(prod.id)

    Prod(prod.coordinator, "large").project("c").apply({"module.c": "x" * 500_000})
    assert prod.stack.cache.get(prod.id) is None
    run.write({"module.a": "second"})

    assert prod.contents() == {"module.a": "second", "module.b": "theirs"}
