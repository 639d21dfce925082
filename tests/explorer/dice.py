"""The kinds of step, and choosing the next one at random."""

import itertools
import random
from typing import NamedTuple

from tests.explorer.addresses import overlaps, root, widening
from tests.explorer.driver import BINARIES

# Few names, so that projects often want the same one.
MODULES = ["module.base", "module.net", "module.db", "module.web", "module.cache", "module.dns"]
RESOURCES = ["terraform_data.x", "terraform_data.y", "terraform_data.z"]
PROJECTS = ["ant", "bee", "cat", "dog"]

KINDS = {}


class Skip(Exception):
    """The step does not fit how things stand. It has changed nothing, and is not counted."""


class Kind(NamedTuple):
    act: object
    weight: float
    choose: object
    then: dict


def step(weight, choose=lambda dice: {}, **then):
    """Makes a function a kind of step.

    `choose` gives its arguments as plain data. The function gets the world, the project and those arguments,
    and returns the event of its command, if it runs one. `then` gives the chance of each likely next step.
    """

    def register(act):
        KINDS[act.__name__.rstrip("_")] = Kind(act, weight, choose, then)
        return act

    return register


def need(condition):
    if not condition:
        raise Skip
    return condition


class Dice(random.Random):
    """Faults need several steps on one thing, so most steps stay with the project and block of the last."""

    def __init__(self, seed):
        super().__init__(seed)
        self.world = self.project = None
        self.focus = ""  # a root block
        self._identities, self._likely = itertools.count(1), []
        # Each history leaves out some kinds of step, so that the others meet more often.
        self._weights = {
            name: kind.weight * self.choice([0, 1, 1, 3]) for name, kind in sorted(KINDS.items())
        }
        self._weights |= {name: KINDS[name].weight for name in ("add", "apply")}

    def setup(self):
        names = PROJECTS[: self.choice([3, 3, 4])]
        projects = {name: [self.choice(BINARIES), self.chance(0.2)] for name in names}
        return {"grace": self.choice([0, 0, 86400]), "projects": projects}

    def chance(self, probability):
        return self.random() < probability

    def one(self, options, about=None):
        """With `about`, which gives an option's address, those in focus are preferred."""
        options = need(list(options))
        near = [each for each in options if about and self.focus and overlaps(self.focus, about(each))]
        chosen = self.choice(near if near and self.chance(0.8) else options)
        if about:
            self.focus = root(about(chosen))
        return chosen

    def identity(self):
        return f"o{next(self._identities)}"

    def other(self):
        return self.choice([name for name in self.world.projects if name != self.project.name])

    def free_name(self, path, names):
        """At the root, mostly one that no other project has."""
        config = self.project.config
        taken = [*config.module(path).blocks, *config.uses]
        if not path and self.chance(0.9):
            taken += map(root, self.world.view.claims)
        name = self.one(name for name in names if name not in taken)
        self.focus = (path or [name])[0]
        return name

    def place(self, wanted=lambda block: True):
        """A block of the project's code, more often than not of the root module."""
        config, at_root = self.project.config, self.chance(0.55)
        places = [(path, name) for path, name in config.places() if wanted(config.module(path).blocks[name])]
        path, name = self.one(
            [each for each in places if not (at_root and each[0])], lambda each: (*each[0], each[1])[0]
        )
        return {"inside": path, "name": name}

    def address(self, *, anyones=False, whole=0.6):
        """Something that the project owns: a root block, or a part of one."""
        view, name = self.world.view, self.project.name
        anyones = anyones or self.chance(0.04)
        found = [each.address for each in (view.instances if anyones else view.part_of(name))]
        wider = widening(self.one(found + (list(view.claims) if anyones else view.claims_of(name)), str))
        if self.chance(whole):
            return wider[0]
        return wider[1] if len(wider) > 1 and self.chance(0.6) else self.choice(wider)

    def next_step(self, world):
        self.world = world
        while True:
            if self._likely:
                name, project = self._likely.pop(0)
            else:
                [name] = self.choices(list(self._weights), list(self._weights.values()))
                name = "add" if len(world.view.claims) < 2 and self.chance(0.8) else name
                project = self._next_project()
            self.project = world.projects[project]
            try:
                chosen = KINDS[name].choose(self)
            except Skip:
                continue
            return {"do": name, "project": self.project.name, **chosen}

    def _next_project(self):
        if self.project and self.chance(0.5):
            return self.project.name
        owner = self.focus and self.world.view.owner(self.focus)
        return (
            owner
            if owner in self.world.projects and self.chance(0.4)
            else self.choice(list(self.world.projects))
        )

    def follow_up(self, made, outcome):
        """Queues what people tend to do next. A step that names a recipient passes the turn to it."""
        project = made.get("to") if made.get("to") in self.world.projects else made["project"]
        if outcome == "refused":
            if made["do"] != "retry" and self.chance(0.5):
                self._likely.insert(0, ("follow_advice", made["project"]))
            if made["do"] != "follow_advice":
                return
        then = [(name, project) for name, chance in KINDS[made["do"]].then.items() if self.chance(chance)]
        self._likely[:0] = then

    def queue(self, *steps):
        """Pairs of a kind and a project's name."""
        self._likely += steps
