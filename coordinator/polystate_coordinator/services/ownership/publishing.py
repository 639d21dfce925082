"""Publishing a share's outputs, and flagging or withdrawing them when they no longer hold."""

import re
from collections.abc import Collection, Iterable

import msgspec

from polystate_coordinator.records import Claim, Project, Run, Share
from polystate_coordinator.services.base.transactions import Txn
from polystate_coordinator.services.ownership import shares
from polystate_core.addresses import parse
from polystate_core.rules import outputs
from polystate_core.shares import export_name, read_export
from polystate_core.state import objects
from polystate_core.state.statefile import StateFile
from polystate_core.wire import NAME_PATTERN

_MOST_NAMED = 20


def follow_write(txn: Txn, before: StateFile, roots: Collection[str], owners: Iterable[str], by: str) -> None:
    """Objects under `roots` have changed. A share is judged by all that feeds it."""
    for share in txn.rows(Share, Share.project.has(Project.name.in_(owners))) if roots else []:
        if sources := {share.address, *share.feeds}.intersection(roots):
            share.stale = True
            was, now = ([e for at in sources for e in each.live(parse(at))] for each in (before, txn.tfstate))
            if not share.altered_by and objects.overwritten(was, now):
                share.altered_by = by
        if share.address in roots:
            _follow_objects(txn, share, by)


def flag(txn: Txn, project: Project, exports: Collection[str]) -> None:
    """Mark the project's shares that have these exports stale, until they are published again."""
    for address, share in shares.of(txn, project).items():
        if export_name(address) in exports:
            share.stale = True


def withdraw_if_empty(txn: Txn, addresses: Iterable[str], by: str) -> None:
    for share in shares.find(txn, addresses).values():
        share.stale = True
        _follow_objects(txn, share, by)


def _follow_objects(txn: Txn, share: Share, by: str) -> None:
    if txn.tfstate.live(parse(share.address)):
        share.withdrawn = False
    elif share.published and not share.withdrawn:
        share.withdrawn, share.changed_by = True, by
        _announce_end(txn, share, "the module was destroyed")


def publish(txn: Txn, run: Run, addresses: Iterable[str], feeds: dict[str, list[str]]) -> None:
    trusted = [address for address in addresses if export_name(address) in run.exports]
    for address, share in shares.find(txn, trusted).items():
        raw, previous = run.project.private.outputs.get(export_name(address)), share.outputs
        published = read_export(raw, previous) if raw else None
        if published is None or share.project_id != run.project_id:
            continue
        if published != previous or share.withdrawn:
            before = None if share.withdrawn else previous
            changes = outputs.effects(address, before, published, shares.readers(txn, share)).changes
            named = [f"{each.name} {each.action}" for each in changes[:_MOST_NAMED]]
            more = [f"and {len(changes) - _MOST_NAMED} more"] * (len(changes) > _MOST_NAMED)
            what = f" Outputs: {', '.join(named + more)}." if before and changes else ""
            share.published, share.changed_by = msgspec.json.encode(published), run.label
            _announce(txn, share, f"New outputs were published.{what}", outputs.affected(changes), run.id)
        share.stale = share.withdrawn = False
        share.altered_by, share.feeds = "", feeds.get(address, share.feeds)


def _announce_end(txn: Txn, share: Share, why: str) -> None:
    _announce(txn, share, f"Withdrawn: {why}.", shares.dependents(txn, share.address))


def _announce(txn: Txn, share: Share, what: str, users: list[str], run: str | None = None) -> None:
    detail = f"{what} Used by {', '.join(users)}." if users else what
    named = [user for user in users if re.match(NAME_PATTERN, user)]  # unowned objects can be users too
    txn.audit(
        "share.changed", detail, project=share.project.name, address=share.address, run=run, others=named
    )


def follow_claims(txn: Txn, roots: Iterable[str]) -> None:
    """A share goes with its module, and ends when no one project owns all of it."""
    txn.db.flush()
    for address, share in shares.find(txn, roots).items():
        claim = next(iter(txn.rows(Claim, Claim.root == address, Claim.address == address)), None)
        if claim:
            share.project = claim.project
        else:
            _announce_end(txn, share, "no project owns the whole module")
            share.project.former_grants = {**share.project.former_grants, address: share.grants}
            txn.db.delete(share)
