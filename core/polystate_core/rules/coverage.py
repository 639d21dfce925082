"""Which states and projects a token covers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from polystate_core.addresses import did_you_mean


def is_pattern(text: str) -> bool:
    return "*" in text


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def only_name(patterns: Sequence[str]) -> str | None:
    return patterns[0] if len(patterns) == 1 and not is_pattern(patterns[0]) else None


@dataclass(frozen=True)
class Coverage:
    """Each of these projects in each of these states. Both are names or patterns."""

    states: Sequence[str] = ()
    projects: Sequence[str] = ()

    def has_state(self, name: str) -> bool:
        return bool(matching([name], self.states))

    def has_project(self, name: str) -> bool:
        return bool(matching([name], self.projects))

    @property
    def is_one_project(self) -> bool:
        return bool(only_name(self.states) and only_name(self.projects))

    def __str__(self) -> str:
        def named(noun: str, patterns: Sequence[str]) -> str:
            return f"{noun}{'' if only_name(patterns) else 's'} {', '.join(patterns)}"

        return f"{named('project', self.projects)} in {named('state', self.states)}"


def notes(coverage: Coverage, retired: Mapping[str, Mapping[str, bool]]) -> Iterator[str]:
    """On what may be a slip. `retired` has the covered states, and in each whether a project is retired."""
    everyone = {name for projects in retired.values() for name in projects}
    for noun, patterns, names in (
        ("state", coverage.states, {*retired}),
        ("project", coverage.projects, everyone),
    ):
        for pattern in (each for each in patterns if not matching(names, [each])):
            if is_pattern(pattern):
                yield f"The pattern {pattern} matches no {noun} yet. The token covers any that comes to match it."
            else:
                yield f"There is no {noun} {pattern} yet. {did_you_mean(pattern, names)}".strip()
    for state, projects in retired.items():
        for name in (each for each in matching(projects, coverage.projects) if projects[each]):
            yield f"Project {name} of state {state} is retired, so the token cannot run it."
