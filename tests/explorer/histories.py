"""Playing a history: a new one from a seed, or one that was recorded."""

import re
import shlex
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field

import psutil

from tests.explorer import checks
from tests.explorer.dice import KINDS, Dice, Skip
from tests.explorer.steps.runs import everyone_applies
from tests.explorer.world import World


@dataclass
class History:
    setup: dict
    seed: int | None = None
    steps: list = field(default_factory=list)  # those that were not skipped
    commands: list = field(default_factory=list)  # for each step, what it ran
    violations: list = field(default_factory=list)  # pairs of the number of steps so far, and the violation
    outcomes: Counter = field(default_factory=Counter)  # by kind of step and outcome
    tally: Counter = field(default_factory=Counter)
    cpu: float = 0

    def take(self, world, step):
        """Returns the outcome, or None if the step does not apply."""
        arguments = {key: value for key, value in step.items() if key not in ("do", "project")}
        world.transcript, world.violations = [], []
        try:
            event = KINDS[step["do"]].act(world, world.projects[step["project"]], **arguments)
        except Skip:
            return None
        is_done = not event or event.done or event.interrupted or "Cancelled." in event.ran.text
        outcome = "done" if is_done else "failed" if checks.terraform_failed(event) else "refused"
        self.steps.append(step)
        self.commands.append(world.transcript)
        self.violations += [(len(self.steps), each) for each in world.violations]
        self.outcomes[step["do"], outcome] += 1
        self.tally = world.tally
        return outcome

    @property
    def is_spoilt(self):
        return any(not each.kind.startswith(checks.HARMLESS) for _, each in self.violations)

    def story(self, *, verbose=False, until=None):
        projects = [
            f"{name} ({binary}{', exit 2 hidden' * hides})"
            for name, (binary, hides) in self.setup["projects"].items()
        ]
        lines = [f"Projects: {', '.join(projects)}. Grace: {self.setup['grace']} s."]
        for number, (step, commands) in enumerate(zip(self.steps[:until], self.commands, strict=False), 1):
            details = " ".join(f"{k}={v}" for k, v in step.items() if k not in ("do", "project") and v)
            lines.append(f"{number:3}. {step['project']}: {step['do']} {details}".rstrip())
            for who, args, ran in commands:
                lines.append(f"       {who}$ polystate {shlex.join(args)}  [exit {ran.code}]")
                reasons = re.findall(r"^(?:Refused|Error): .*", ran.text, re.MULTILINE)[:1]
                lines += [f"         {line}" for line in (ran.text.splitlines() if verbose else reasons)]
            lines += [f"     !! {each.kind}: {each.text}" for at, each in self.violations if at == number]
        return "\n".join(lines)


def _cpu_seconds():
    """Of this process and all that it has started, ended or not."""
    total, me = 0, psutil.Process()
    for process in [me, *me.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def explore(product, seed, length, *, keep_going=False, without=()):
    dice = Dice(seed)
    history, cpu = History(dice.setup(), seed), _cpu_seconds()

    def is_over():
        return history.is_spoilt or (history.violations and not keep_going)

    with closing(World(product, history.setup)) as world:
        for _ in range(length * 50):
            if len(history.steps) >= length or is_over():
                break
            step = dice.next_step(world)
            if step["do"] not in without and (outcome := history.take(world, step)):
                dice.follow_up(step, outcome)
        for step in everyone_applies(world) if dice.chance(0.6) else []:
            if not is_over():
                history.take(world, step)
    history.cpu = _cpu_seconds() - cpu
    return history


def replay(product, setup, steps, seed=None):
    history = History(setup, seed)
    with closing(World(product, setup)) as world:
        for step in steps:
            if not history.is_spoilt:
                history.take(world, step)
    return history
