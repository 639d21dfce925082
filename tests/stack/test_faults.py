"""Every storage and database call of a commit, a sweep and a restore fails in turn."""

import itertools
from contextlib import suppress

import pytest
from sqlalchemy.exc import OperationalError

from polystate_coordinator.services.base import unput
from polystate_core.errors import Unavailable
from polystate_core.state import statefile
from tests.support.faults import Fault
from tests.support.prod import Prod
from tests.support.simulated import contents_of

OTHERS = {"module.other": "untouched"}


def commit(prod, a, turn):
    """Each of these returns the operation, and the project's part before and after it."""
    a.apply({"module.a": f"before {turn}"})
    run = a.open(["module.a"])
    data = run.next_state({"module.a": f"after {turn}"}, outputs={"turn": str(turn)})
    return lambda: run.upload(data), run.finish, {"module.a": f"before {turn}"}, {"module.a": f"after {turn}"}


def waiting_commit(prod, a, turn):
    """In a state that waits for its puts."""
    return commit(prod, a, turn)


def sweep(prod, a, turn):
    held = {"module.a": "stays", f"module.old{turn}": "forgotten"}
    a.apply(held)
    a.release(f"module.old{turn}", forget=True)
    return prod.sweep, None, held, {"module.a": "stays"}


def restore(prod, a, turn):
    a.apply({"module.a": f"good {turn}"})
    version = prod.version()
    a.apply({"module.a": f"bad {turn}"})
    return (
        lambda: prod.post("restore", project="a", version=version),
        None,
        {"module.a": f"bad {turn}"},
        {"module.a": f"good {turn}"},
    )


CASES = [(operation, "after", "crash", "sqlite") for operation in (commit, sweep, restore)]
CASES += [(waiting_commit, "before", "crash", "sqlite"), (commit, "after", "glitch", "postgresql")]
CASES += [
    pytest.param(*case, marks=pytest.mark.thorough)
    for case in itertools.product(
        (commit, waiting_commit, sweep, restore),
        ("before", "after"),
        ("crash", "glitch"),
        ("sqlite", "postgresql"),
    )
    if case not in CASES
]


@pytest.mark.slow
@pytest.mark.parametrize(("operation", "when", "kind", "stack"), CASES)
def test_no_failed_call_loses_or_tears_anything(request, make_coordinator, operation, when, kind, stack):
    env = request.getfixturevalue("production_env") if stack == "postgresql" else {}
    prod = Prod(make_coordinator(**env | {"POLYSTATE_REDIS_URL": "", "POLYSTATE_GRACE_SECONDS": 0}))
    waits = operation is waiting_commit
    prod.coordinator.api.set_state("prod", waits_for_put=waits)
    prod.project("other").apply(OTHERS)
    a, struck = prod.project("a"), set()

    def stored():
        """What the storage alone can give."""
        storage = prod.stack.storage
        file = statefile.parse(storage.get("states/prod/terraform.tfstate")[0])
        assert file.lineage
        lists = {} if waits else unput.lists(storage, "prod", file.lineage)
        return contents_of(unput.roll_forward(storage, file, unput.newest(storage, lists))[0].render())

    for number in itertools.count(1):
        attempt, finish, before, after = operation(prod, a, number)
        acknowledged = False
        with (
            Fault(number, when, crash=kind == "crash").on(prod.stack) as fault,
            suppress(Unavailable, OperationalError),
        ):
            attempt()
            acknowledged = True
            prod.stack.puts.finish()

        possible = [after | OTHERS] if acknowledged else [before | OTHERS, after | OTHERS]
        assert stored() in possible
        assert prod.contents() in possible
        attempt()
        assert stored() == after | OTHERS
        if finish:
            finish()
        assert prod.conflicts() == []
        if not fault.struck:
            break
        struck.add(fault.struck)

    assert acknowledged
    assert struck >= {"put", "put_if", "do_execute", "do_commit"}
