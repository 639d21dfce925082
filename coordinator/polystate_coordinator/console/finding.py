"""Answering the search on a state's first page. The exact answer comes first."""

import re
from contextlib import suppress

from polystate_coordinator.console.holdings import Holding
from polystate_core.addresses import parse
from polystate_core.errors import Invalid, TooLarge
from polystate_core.listings import OwnerRow


def closeness(address: str, wanted: str) -> int | None:
    """0 for an address that holds the wanted one, 1 for one under it, 2 for one with that text in it."""
    with suppress(Invalid, TooLarge):
        if parse(address).overlaps(parse(wanted)):
            return 0 if parse(address).contains(parse(wanted)) else 1
    if wanted.startswith((f"{address}.", f"{address}[")):  # the start of an address inside it
        return 0
    return 2 if wanted.casefold() in address.casefold() else None


def claims(everyone: list[Holding], wanted: str) -> list[tuple[int, OwnerRow]]:
    ranked = ((closeness(claim.address, wanted), claim) for holding in everyone for claim in holding.claims)
    found = [(rank, claim) for rank, claim in ranked if rank is not None]
    return sorted(found, key=lambda each: (each[0], len(each[1].address), each[1].address))


def projects(everyone: list[Holding], wanted: str) -> list[Holding]:
    text = wanted.casefold()
    found = (
        each
        for each in everyone
        if text in each.name.casefold() or _bare(text) in _bare(each.repo.casefold())
    )
    return sorted(found, key=lambda each: (text not in each.name.casefold(), len(each.name), each.name))


def _bare(repo: str) -> str:
    """The same, whether it was copied from a browser or from `git remote`."""
    return re.sub(r"^\w+://|\bgit@|(\.git)?/?$", "", repo).replace(":", "/") or repo
