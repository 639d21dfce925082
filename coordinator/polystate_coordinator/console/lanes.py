"""Laying out which project uses which: a row for each project, and a vertical lane for each that is used.

No two labels or lanes can overlap, however many projects there are and whatever they use.
"""

from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple


class Lane(NamedTuple):
    column: int
    top: int  # rows
    bottom: int


def rows(suppliers: Mapping[str, Set[str]]) -> list[str]:
    """Each project after those that it uses, and as close to them as that allows, which keeps the lanes short."""
    users = _users(suppliers)
    lacking = {name: {*used} for name, used in suppliers.items()}
    order: list[str] = []
    while lacking:
        ready = sorted((name for name, used in lacking.items() if not used), reverse=True) or [
            _in_a_cycle(lacking)
        ]
        while ready:
            order.append(name := ready.pop())
            del lacking[name]
            waiting = [user for user in users[name] if user in lacking]
            for user in waiting:
                lacking[user].discard(name)
            # Those that nobody uses come out first, so that this lane ends before the next begins.
            freed = (user for user in waiting if not lacking[user])
            ready += sorted(freed, key=lambda user: (bool(users[user]), user), reverse=True)
    return order


def _in_a_cycle(lacking: Mapping[str, Set[str]]) -> str:
    name, passed = min(lacking), set[str]()
    while name not in passed:
        passed.add(name)
        name = min(lacking[name])
    return name


def lanes(order: list[str], suppliers: Mapping[str, Set[str]]) -> dict[str, Lane]:
    """By the project that is used. A column is taken again once its lane has ended."""
    row = {name: number for number, name in enumerate(order)}
    touched = {name: [row[each] for each in (name, *users)] for name, users in _users(suppliers).items()}
    found, ends = {}, list[int]()
    for name in sorted(touched, key=lambda name: (min(touched[name]), row[name])):
        top, bottom = min(touched[name]), max(touched[name])
        column = next((column for column, end in enumerate(ends) if end < top), len(ends))
        ends[column : column + 1] = [bottom]
        found[name] = Lane(column, top, bottom)
    return found


def _users(suppliers: Mapping[str, Set[str]]) -> defaultdict[str, list[str]]:
    users = defaultdict(list)
    for name, used in suppliers.items():
        for supplier in used:
            users[supplier].append(name)
    return users
