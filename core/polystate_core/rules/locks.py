"""Which runs exclude each other, and whose turn it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from polystate_core.addresses import AddressSet
from polystate_core.wire import RunStatus


@dataclass(frozen=True)
class Locks:
    """One writer of a project runs at a time. Users of a module run together, but not while its owner does."""

    run: str
    project: str
    scope: AddressSet
    uses: AddressSet
    untouched: frozenset[str] = frozenset()  # the shares in its scope that its plan leaves alone

    def excludes(self, other: "Locks") -> bool:
        return self.is_affected_by(other) or other.is_affected_by(self)

    def is_affected_by(self, writer: "Locks") -> bool:
        return self.project == writer.project or any(
            not mine.roots.isdisjoint(writer.scope.roots) and mine.overlaps(writer.scope)
            for mine in (self.scope, self.uses)
        )


class Writer(NamedTuple):
    """A writing run in a state's queue. `status` is running, waiting, or unlocked while it is stopping."""

    number: int
    status: RunStatus
    locks: Locks
    words: str
    actor: str = ""


def in_the_way(line: Sequence[Writer], locks: Locks, number: int, *, writes: bool) -> Iterator[Writer]:
    """Lazily, since the first few are enough to tell a run why it waits."""
    for other in line:
        if other.status == "running":
            is_ahead = locks.excludes(other.locks) if writes else _delays_plan(other.locks, locks)
        elif other.status == "waiting":
            # First come, first served: nobody passes a waiting writer that it excludes, so none starves.
            is_ahead = writes and other.number < number and locks.excludes(other.locks)
        else:
            # Unlocking a run frees its own project. Whoever has been given its objects waits for its last write.
            is_ahead = (
                writes and other.locks.project != locks.project and other.locks.scope.overlaps(locks.scope)
            )
        if is_ahead and other.number != number:
            yield other


def _delays_plan(writer: Locks, plan: Locks) -> bool:
    needed = AddressSet(at for at in plan.uses if str(at) not in writer.untouched)
    return replace(plan, uses=needed).is_affected_by(writer)
