import pytest

from polystate_core.addresses import AddressSet
from polystate_core.rules import locks


def run(project, scope="", uses=""):
    return locks.Locks(project, project[0], AddressSet.parse(scope.split()), AddressSet.parse(uses.split()))


OWNER, USER = run("owner", "module.base"), run("user", "module.user", uses="module.base")


@pytest.mark.parametrize(
    ("one", "other", "excluded"),
    [
        (run("a1", "module.x"), run("a2", "module.y"), True),
        (run("a", "module.x"), run("b", "module.y"), False),
        (run("a", "module.x"), run("b", "module.xy"), False),
        (run("a", 'module.r["eu"]'), run("b", 'module.r["us"]'), False),
        (run("a", "module.r"), run("b", 'module.r["us"]'), True),
        (OWNER, USER, True),
        (run("b", "module.b", uses="module.base"), USER, False),
    ],
)
def test_which_writers_exclude_each_other(one, other, excluded):
    assert (one.excludes(other), other.excludes(one)) == (excluded, excluded)


def waits_for(asker, *, writes=True, **by_status):
    line = [
        locks.Writer(number, status, other, other.run)
        for number, (status, other) in enumerate(by_status.items())
    ]
    return [each.words for each in locks.in_the_way(line, asker, len(line), writes=writes)]


def test_writer_passes_no_waiting_writer_that_it_excludes():
    late = run("late", "module.late", uses="module.base")
    assert waits_for(late, running=USER) == []
    assert waits_for(late, running=USER, waiting=OWNER) == ["owner"]
    assert not any(locks.in_the_way([locks.Writer(2, "waiting", OWNER, "")], late, 1, writes=True))


def test_plan_waits_for_the_owner_of_what_it_uses_but_not_for_its_users():
    assert waits_for(USER, writes=False, running=OWNER) == ["owner"]
    assert waits_for(USER, writes=False, waiting=OWNER) == []
    assert waits_for(OWNER, writes=False, running=USER) == []


@pytest.mark.parametrize(
    ("writer", "waits"),
    [(run("heir", "module.base"), True), (run("o2", "module.base"), False), (USER, False)],
)
def test_only_a_new_owner_waits_for_an_unlocked_run(writer, waits):
    assert waits_for(writer, unlocked=OWNER) == ["owner"] * waits
