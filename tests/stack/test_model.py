"""Any order of claims, runs, writes, late writes, transfers, sweeps and crashes agrees with a simple model."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from polystate_core.errors import Locked, Refused, Unavailable, WrongMoment
from tests.support.faults import Fault
from tests.support.prod import Prod

projects = st.sampled_from(["p", "q"])
places = st.sampled_from(["module.a", "module.b", "module.c"])
numbers = itertools.count()


class Machine(RuleBasedStateMachine):
    coordinator = None
    seen = set()

    def __init__(self):
        super().__init__()
        self.prod = Prod(self.coordinator, f"state-{next(numbers)}")
        self.clients = {name: self.prod.project(name) for name in "pq"}
        self.values, self.owners, self.offers, self.forgotten = {}, {}, {}, {}
        self.running = {}  # by project: its writer, and the places in its scope
        self.silent = []  # abandoned runs, each with its scope, what it saw, and whether it was superseded

    def owned(self, name):
        return sorted(place for place, owner in self.owners.items() if owner == name)

    def is_held(self, place):
        return any(place in scope for _, scope in self.running.values())

    def supersede(self, name=None, place=None):
        for late in self.silent:
            late["superseded"] |= late["run"].project.name == name or place in late["scope"]

    @rule(name=projects, place=places)
    def claim(self, name, place):
        owner = self.owners.get(place)
        wanted = sorted({*self.owned(name), place})
        if (owner or self.forgotten.get(place)) not in (None, name) and self.offers.get(place) != name:
            with pytest.raises(Refused):
                self.clients[name].register(wanted)
        elif name in self.running or (owner != name and self.is_held(place)):
            with pytest.raises(Locked):
                self.clients[name].register(wanted)
        else:
            self.clients[name].register(wanted)
            if owner not in (None, name):
                self.seen.add("transfer")
                self.supersede(place=place)
                del self.offers[place]
            self.owners[place] = name
            self.forgotten.pop(place, None)

    @precondition(lambda self: self.owners)
    @rule(data=st.data())
    def offer(self, data):
        place = data.draw(st.sampled_from(sorted(self.owners)))
        self.offers[place] = "q" if self.owners[place] == "p" else "p"
        self.clients[self.owners[place]].release(place, to=self.offers[place])

    @precondition(lambda self: any(place in self.values and not self.is_held(place) for place in self.owners))
    @rule(data=st.data())
    def forget(self, data):
        place = data.draw(
            st.sampled_from([at for at in sorted(self.owners) if at in self.values and not self.is_held(at)])
        )
        self.forgotten[place] = self.owners.pop(place)
        self.offers.pop(place, None)
        self.clients[self.forgotten[place]].release(place, forget=True)
        self.supersede(place=place)

    @rule()
    def sweep(self):
        self.prod.sweep()
        for place in self.forgotten:
            self.seen.add("prune")
            del self.values[place]
        self.forgotten = {}

    @precondition(lambda self: self.owners)
    @rule(
        data=st.data(),
        crash_at=st.none() | st.integers(1, 45),
        then=st.sampled_from(["finish", "vanish", "go on"]),
    )
    def write(self, data, crash_at, then):
        name = data.draw(st.sampled_from(sorted(set(self.owners.values()))))
        if name not in self.running:
            self.running[name] = self.clients[name].open(self.owned(name)), self.owned(name)
            self.supersede(name=name)
        run, scope = self.running[name]
        written = dict.fromkeys(scope, f"value {next(numbers)}")
        upload = run.next_state(written)
        if crash_at:
            with Fault(crash_at, "before", crash=True).on(self.prod.stack), suppress(Unavailable):
                run.upload(upload)
        run.upload(upload)
        self.values |= written
        if then == "finish":
            self.running.pop(name)[0].finish()
        elif then == "vanish":
            self.prod.lapse(self.running.pop(name)[0])
            self.sweep()
            self.silent.append({"run": run, "scope": scope, "superseded": False})

    @precondition(lambda self: self.silent)
    @rule()
    def write_late(self):
        late = self.silent.pop(0)
        run, written = late["run"], dict.fromkeys(late["scope"], f"late {next(numbers)}")
        if not late["superseded"]:
            self.seen.add("late write")
            run.write(written)
            self.values |= written
            return
        with pytest.raises(WrongMoment, match="kept aside"):
            run.write(written)
        self.seen.add("kept write")
        name = run.project.name
        if name in self.running or not set(late["scope"]) <= set(self.owned(name)):
            run.project.recover(run.id, discard=True)
        else:
            run.project.recover(run.id, choices=dict.fromkeys(late["scope"], "kept"))
            self.values |= written
            for place in written:
                self.supersede(place=place)

    @invariant()
    def agrees(self):
        assert self.prod.contents() == self.values
        assert self.prod.owners() == self.owners


@pytest.mark.slow
def test_coordinator_agrees_with_the_model(make_coordinator, effort):
    Machine.coordinator = make_coordinator(POLYSTATE_GRACE_SECONDS=0)
    run_state_machine_as_test(Machine, settings=settings(max_examples=15 * effort, stateful_step_count=30))
    assert Machine.seen == {"transfer", "prune", "late write", "kept write"}
