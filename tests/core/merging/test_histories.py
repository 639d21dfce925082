"""Restore, recovery and outside writes, as functions of plain states."""

from dataclasses import replace

import pytest

from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import Refused, WrongMoment
from polystate_core.merging import outside, recovery, rewinding
from polystate_core.rules import moves
from polystate_core.rules.ownership import Owner, OwnershipView
from polystate_core.state import patches, statefile
from polystate_core.state.patches import Patch
from tests.support.simulated import contents_of, tfstate

A, B = "module.a", "module.b"


def state(contents):
    return statefile.parse(tfstate(contents))


def change(before, after):
    return patches.between(state(before), state(after))


def after(contents, patch):
    return contents_of(patches.apply(state(contents), patch, 2).render())


@pytest.mark.parametrize(
    ("then", "now", "by", "mine", "theirs", "result"),
    [
        ({A: "old"}, {A: "new"}, "own", [A], [], {A: "old"}),
        ({A: "x"}, {}, "own", [], [], {A: "x"}),
        ({A: "x"}, {B: "x"}, "own", [B], [], {A: "x"}),
        ({A: "old"}, {A: "new"}, "own", [], [A], {A: "new"}),
        ({A: "x"}, {B: "x"}, "own", [], [B], {B: "x"}),
        ({A: "x"}, {B: "x"}, "own", [B], [A], {B: "x"}),
        ({A: "x"}, {B: "x"}, "outside", [A], [], {A: "x"}),
        ({A: "x"}, {B: "x"}, "outside", [A], [B], {B: "x"}),
    ],
)
def test_restore_takes_back_only_what_is_the_projects_and_holds_each_object_once(
    then, now, by, mine, theirs, result
):
    later = rewinding.Later(change(then, now), is_own=by == "own", is_outside=by == "outside")
    since = rewinding.Since.of("p", [later], [], AddressSet.parse([A, B]))
    claims = AddressSet.parse(mine), AddressSet.parse(mine + theirs)

    entries, _ = rewinding.rewind("p", state(now), since, *claims, trust_ids=True)

    assert after(now, Patch(entries)) == result


def test_undoing_a_sweep_replaces_nothing_and_fills_no_claim():
    pruned = change({A: "x"}, {})
    assert after({}, rewinding.unprune(state({}), pruned, {})) == {A: "x"}
    with pytest.raises(WrongMoment, match="has been written since"):
        rewinding.unprune(state({A: "y"}), pruned, {})
    with pytest.raises(WrongMoment, match="has claimed"):
        rewinding.unprune(state({}), pruned, {parse(A): Owner("b")})


@pytest.mark.parametrize(
    ("owner", "caller", "is_admin", "altered", "allowed"),
    [
        ("a", "a", False, [B], True),
        ("b", "a", False, [], True),
        ("b", "a", False, [B], False),
        ("b", "a", False, None, False),
        ("b", "b", False, [B], True),
        ("b", "a", True, [B], True),
    ],
)
def test_who_may_merge_a_kept_write_into_a_module_that_was_renamed(owner, caller, is_admin, altered, allowed):
    now = {B: "served"}
    sides = recovery.Sides.of(
        state({A: "served"}).entries(),
        state({A: "kept"}),
        AddressSet.parse([A]),
        state(now),
        [moves.read({A: B})],
    )
    view = OwnershipView("a", state(now), {parse(B): Owner(owner)})
    rights = recovery.Rights(view, caller, is_admin, None if altered is None else AddressSet.parse(altered))

    if allowed:
        assert after(now, recovery.merge("run", sides, rights, {})) == {B: "kept"}
    else:
        with pytest.raises(Refused, match="belongs to project b"):
            recovery.merge("run", sides, rights, {})


@pytest.mark.parametrize(
    ("in_file", "is_outside", "is_a_write"),
    [
        ("v1", False, False),
        ("v3", False, False),
        ("v2", False, True),
        ("new", False, True),
        ("v1", True, True),
    ],
)
def test_file_that_only_lags_is_no_outside_write(in_file, is_outside, is_a_write):
    unwritten = [
        outside.Unwritten(change({A: "v1"}, {A: "v2"}), is_outside),
        outside.Unwritten(change({A: "v2"}, {A: "v3"}), is_outside=False),
    ]
    found = replace(state({A: in_file}), serial=7)
    assert outside.changes(state({A: "v3"}), found, unwritten).touches_file is is_a_write


@pytest.mark.parametrize(("serial", "reached"), [(1, 0), (5003, 0), (6000, 1), (7004, 2), (99000, 2)])
def test_serial_tells_how_far_an_unrecorded_put_got(serial, reached):
    assert outside.versions_reached(serial, known_serial=5000, pending=2) == reached
