"""Listing who owns what, since when, and who uses it."""

from collections import Counter

from polystate_coordinator.records import Claim, Offer, Project, Share
from polystate_coordinator.services.base.transactions import reading
from polystate_coordinator.services.ownership import uses
from polystate_coordinator.services.ownership.published import Outputs, share_and_output
from polystate_coordinator.stack import Stack
from polystate_core.addresses import Address, parse
from polystate_core.listings import Freshness, OwnerFilter, OwnerRow, ProjectRow
from polystate_core.shares import may_use


def listing(stack: Stack, state_id: int, asked: OwnerFilter) -> list[OwnerRow]:
    wanted = parse(asked.address) if asked.address else None
    with reading(stack, state_id) as txn:
        everyone, current = sorted(txn.rows(Project), key=lambda project: project.name), Outputs(txn)
        shared = {share.address: share for share in txn.rows(Share)}
        offers = [(parse(offer.address), offer.recipient) for offer in txn.rows(Offer)]
        rows = []
        for claim in txn.rows(Claim, *([Claim.root == wanted.root] if wanted else [])):
            address, share = parse(claim.address), shared.get(claim.address)
            if wanted and not wanted.overlaps(address):
                continue
            users = [each for each in everyone if claim.address in each.uses] if share else []
            rows.append(
                OwnerRow(
                    claim.address,
                    claim.project.name,
                    claim.project.repo,
                    claim.since,
                    objects=sum(entry.size for entry in txn.tfstate.live(address)),
                    shared_with=share.grants if share else [],
                    share=_freshness(share, current) if share and share.grants else None,
                    used_by=[each.name for each in users],
                    needs_plan=[each.name for each in users if claim.address in current.behind(each)],
                    offered_to=sorted({to for offered, to in offers if offered.overlaps(address)}),
                    reads={each.name: uses.listed(each)[claim.address] for each in users},
                )
            )
        return sorted(rows, key=lambda row: row.address)


def _freshness(share: Share, current: Outputs) -> Freshness:
    if share.published is None or share.withdrawn:
        return "unpublished"
    return "stale" if current.staleness(share) else "current"


def projects(stack: Stack, state_id: int) -> list[ProjectRow]:
    with reading(stack, state_id, contents=False) as txn:
        everyone = sorted(txn.rows(Project), key=lambda project: project.name)
        current = Outputs(txn)
        owned: dict[int, list[str]] = {project.id: [] for project in everyone}
        for claim in txn.rows(Claim):
            owned.get(claim.project_id, []).append(claim.address)
        return [
            ProjectRow(
                p.name,
                p.repo,
                sorted(owned[p.id]),
                p.uses,
                bool(current.behind(p)),
                p.outputs_stale,
                p.retired,
                uses.listed(p),
                ejected_by=p.ejected_by,
                lost_shares=[at for at in p.uses if _has_lost(p, at, current)],
            )
            for p in everyone
        ]


def _has_lost(project: Project, address: str, current: Outputs) -> bool:
    """A project can also name a module before its owner has ever shared it."""
    if share := current.share(address):
        return share.project_id != project.id and not may_use(project.name, share.grants)
    return any(share_and_output(key)[0] == address for key in project.shares_applied)


def parts(stack: Stack, state_id: int, address: Address) -> dict[str, int]:
    """What could be assigned of it alone, one step narrower, with the number of objects in each."""
    found = Counter[str]()
    with reading(stack, state_id) as txn:
        for entry in txn.tfstate.live(address):
            if part := next(
                (at for at in entry.address.enclosing() if at != address and address.contains(at)), None
            ):
                found[str(part)] += entry.size
    return dict(sorted(found.items()))
