"""Who may claim what."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from polystate_core.addresses import Address, AddressSet
from polystate_core.errors import Refused
from polystate_core.listings import ConflictKind
from polystate_core.state.statefile import Entry, StateFile
from polystate_core.wording import NOTHING_CHANGED, shell_word

_MOST_NAMED = 20


@dataclass(frozen=True)
class Owner:
    project: str
    repo: str = ""

    def __str__(self) -> str:
        return f"project {self.project} ({self.repo})" if self.repo else f"project {self.project}"


@dataclass(frozen=True)
class Dispute:
    kind: ConflictKind
    address: Address
    owner: Owner | None


class Contested(Refused):
    """A refusal that admins must see as conflicts."""

    def __init__(
        self, project: str, disputes: list[Dispute], block: str = "", *, offered: Collection[Address] = ()
    ) -> None:
        """`block` is the type of the block that reaches for it, where the code does not declare it."""
        self.disputes = disputes
        lines = [
            f"{each.address} belongs to {each.owner}."
            if each.owner
            else f"{each.address} holds live objects that nobody owns."
            for each in disputes[:_MOST_NAMED]
        ]
        if len(disputes) > _MOST_NAMED:
            lines.append(f"There are {len(disputes) - _MOST_NAMED} more.")
        groups: dict[tuple[Owner | None, bool], list[Address]] = {}
        for each in disputes:
            groups.setdefault((each.owner, each.address in offered), []).append(each.address)
        ways = (
            _way_out(project, found, owner, block, is_offered)
            for (owner, is_offered), found in groups.items()
        )
        super().__init__("\n".join(lines), "\n".join([NOTHING_CHANGED, *ways]))


def _way_out(
    project: str, addresses: list[Address], owner: Owner | None, block: str, is_offered: bool
) -> str:
    words = " ".join(map(shell_word, addresses))
    if owner is None:
        return f"To adopt them, an admin runs: polystate admin assign {words} {project}"
    it, its, name = *(("it", "its") if len(addresses) == 1 else ("them", "their")), owner.project
    if block:
        instead = (
            f"To leave {it} alone, delete the `{block}` block that names {'it' if it == 'it' else 'each'}."
        )
    elif all(address.is_root_call for address in addresses):
        instead = f"To read {its} outputs, ask {name} to share {it} and add {it} to `uses` in polystate.toml."
    else:
        roots = ", ".join(dict.fromkeys(address.root for address in addresses))
        instead = (
            f"To leave {it} alone, list {roots} under `skips` in polystate.toml, "
            f"and only your parts of {it} under `owns`."
        )
    if is_offered:
        return f"{instead}\nTo accept {name}'s offer, declare {it} here, and list {it} under `owns` if you have that."
    return f"{instead}\nTo take {it} over, {name} runs: polystate release {words} --to {project}"


@dataclass(frozen=True)
class OwnershipView:
    """The claims, offers and tombstones that concern one project."""

    project: str
    state: StateFile
    owners: Mapping[Address, Owner]
    offered: Mapping[str, AddressSet] = field(default_factory=dict)  # to this project, by who offers
    forgotten: AddressSet = field(default_factory=AddressSet)  # by this project
    tombstones: AddressSet = field(default_factory=AddressSet)
    may_adopt: bool = False
    former: Mapping[Address, bool] = field(default_factory=dict)  # its past claims, and if it left each empty

    @cached_property
    def claims(self) -> AddressSet:
        return AddressSet(self.owners)

    @cached_property
    def mine(self) -> AddressSet:
        return AddressSet(address for address, owner in self.owners.items() if owner.project == self.project)

    def is_at_hand(self, address: Address) -> bool:
        """Whether the project owns it, or has been offered it by its owner."""
        claim = self.claims.covering(address)
        owner = self.owners[claim].project if claim else ""
        return owner == self.project or (owner in self.offered and self.offered[owner].covers(address))

    def disputes(self, address: Address) -> Iterator[Dispute]:
        """Why the project may not claim `address`."""
        for found in self.trespasses(address):
            if found.owner and not self.offered.get(found.owner.project, AddressSet()).covers(found.address):
                yield Dispute("overlap", found.address, found.owner)
            elif not (
                found.owner or self.may_adopt or all(map(self.forgotten.covers, self._unowned(address)))
            ):
                yield found

    def trespasses(self, address: Address) -> Iterator[Dispute]:
        """Why it may not touch `address` without a claim: neither an offer nor an admin's token allows that."""
        for claim in self.claims.overlapping(address):
            if self.owners[claim].project != self.project:
                yield Dispute("trespass", address if claim.contains(address) else claim, self.owners[claim])
        if self._unowned(address):
            yield Dispute("unowned", address, None)

    def _unowned(self, address: Address) -> list[Address]:
        if self.claims.covers(address):
            return []
        return [entry.address for entry in self.state.live(address) if not self.claims.covers(entry.address)]

    def unowned_data(self, addresses: Iterable[Address]) -> dict[str, Entry]:
        """Data sources that taking these addresses would not entitle the project to read."""
        found = {} if self.may_adopt else self.state.within(a for a in addresses if not self.mine.covers(a))
        return {
            key: entry
            for key, entry in found.items()
            if entry.size and not entry.is_live and not self.claims.covers(entry.address)
        }

    def require(self, disputes: Iterable[Dispute], block: str = "") -> None:
        if found := list({(each.address, each.owner): each for each in disputes}.values()):
            offered = {each.address for each in found if self.is_at_hand(each.address)}
            raise Contested(self.project, found, block, offered=offered)

    def own_part(self, address: Address) -> list[Address]:
        return [address] if self.mine.covers(address) else self.mine.overlapping(address)


def remainder(claim: Address, taken: AddressSet, state: StateFile) -> list[Address]:
    """What is left of a claim, as claims, once `taken` is cut out of it."""
    rest = (entry.address for entry in state.within([claim]).values() if not taken.covers(entry.address))
    return AddressSet(taken.widest_apart(address) for address in rest).outermost()


def by_owner(
    address: Address, owners: Mapping[Address, Owner], state: StateFile
) -> dict[Address, str | None]:
    """Its parts that hold anything, each with the project that owns it."""
    claimed = AddressSet(owners)
    if claim := claimed.covering(address):
        return {address: owners[claim].project}
    inside: dict[Address, str | None] = {
        at: owners[at].project for at in claimed.under(address) if state.within([at])
    }
    return inside | dict.fromkeys(remainder(address, claimed, state)) if inside else {address: None}


def tombstoned(address: Address) -> Refused:
    return Refused(
        f"{address} was moved away or forgotten, and creating it again could duplicate what still runs.",
        f"{NOTHING_CHANGED}\nIf this branch is out of date, bring it up to date, `owns` in polystate.toml too.\n"
        "If you do mean to declare it again, run: polystate register",
    )
