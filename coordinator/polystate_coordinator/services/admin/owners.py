"""Listing who owns what, since when, and who uses it."""

from collections.abc import Iterable

from polystate_coordinator.records import Claim, Offer, Project, Share
from polystate_coordinator.services.base.transactions import Txn, reading
from polystate_coordinator.services.ownership import shares
from polystate_coordinator.stack import Stack
from polystate_core.addresses import parse
from polystate_core.listings import Freshness, OwnerFilter, OwnerRow, ProjectRow


def listing(stack: Stack, state_id: int, asked: OwnerFilter) -> list[OwnerRow]:
    wanted = parse(asked.address) if asked.address else None
    with reading(stack, state_id) as txn:
        everyone = txn.rows(Project)
        shared = {share.address: share for share in txn.rows(Share)}
        behind = _behind(txn, everyone)
        offers = [(parse(offer.address), offer.recipient) for offer in txn.rows(Offer)]
        rows = []
        for claim in txn.rows(Claim, *([Claim.root == wanted.root] if wanted else [])):
            address, share = parse(claim.address), shared.get(claim.address)
            if wanted and not wanted.overlaps(address):
                continue
            users = sorted(each.name for each in everyone if claim.address in each.uses) if share else []
            rows.append(
                OwnerRow(
                    claim.address,
                    claim.project.name,
                    claim.project.repo,
                    claim.since,
                    objects=sum(entry.size for entry in txn.tfstate.live(address)),
                    shared_with=share.grants if share else [],
                    share=_freshness(share) if share and share.grants else None,
                    used_by=users,
                    needs_plan=[name for name in users if claim.address in behind[name]],
                    offered_to=sorted({to for offered, to in offers if offered.overlaps(address)}),
                )
            )
        return sorted(rows, key=lambda row: row.address)


def _freshness(share: Share) -> Freshness:
    if share.published is None or share.withdrawn:
        return "unpublished"
    return "stale" if share.stale else "current"


def _behind(txn: Txn, everyone: Iterable[Project]) -> dict[str, list[str]]:
    """For each project, the shares that have changed since it last applied in full."""
    recorded = {share.address: share for share in txn.rows(Share)}
    return {
        project.name: [
            address
            for address, digest in project.shares_applied.items()
            if address in project.uses
            and shares.change_to(project.name, address, recorded.get(address), digest)
        ]
        for project in everyone
    }


def projects(stack: Stack, state_id: int) -> list[ProjectRow]:
    with reading(stack, state_id, contents=False) as txn:
        everyone = sorted(txn.rows(Project), key=lambda project: project.name)
        behind = _behind(txn, everyone)
        owned: dict[int, list[str]] = {project.id: [] for project in everyone}
        for claim in txn.rows(Claim):
            owned.get(claim.project_id, []).append(claim.address)
        return [
            ProjectRow(
                p.name, p.repo, sorted(owned[p.id]), p.uses, bool(behind[p.name]), p.outputs_stale, p.retired
            )
            for p in everyone
        ]
