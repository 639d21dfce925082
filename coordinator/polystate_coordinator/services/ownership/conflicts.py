"""Opening, counting and closing conflicts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
from sqlalchemy import ColumnElement

from polystate_coordinator.records import Conflict, Forgotten
from polystate_coordinator.services.base.transactions import Txn, changing
from polystate_coordinator.services.ownership.conflict_facts import (
    Today,
    kept_writes,
    party_of,
)
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import NotFound, Refused
from polystate_core.listings import ConflictKind, Party
from polystate_core.rules.conflicts import (
    BLOCKING,
    KINDS,
    Cause,
    Standing,
    closed_by,
    request_in_words,
    ways_to_end,
)
from polystate_core.rules.ownership import Contested, Dispute
from polystate_core.wording import NOTHING_CHANGED

_MOST_PER_REFUSAL = 50
_MOST_BRANCHES = 100


def open_ones(txn: Txn, *conditions: ColumnElement[bool]) -> list[Conflict]:
    return txn.rows(Conflict, Conflict.status == "open", *conditions)


def closable(txn: Txn, cause: Cause, *conditions: ColumnElement[bool]) -> list[Conflict]:
    """The open ones of the kinds that `cause` closes."""
    return open_ones(txn, Conflict.kind.in_(closed_by(cause)), *conditions)


def report(
    txn: Txn,
    kind: ConflictKind,
    address: str,
    *,
    project: str | None,
    sides: list[Party],
    detail: str,
    commands: list[str],
    subject: str = "",
) -> Conflict:
    """Open a conflict, or count a repeat on the one that is open."""
    same = (Conflict.kind == kind, Conflict.address == address, Conflict.project == project)
    conflict = next(iter(open_ones(txn, *same, Conflict.subject == subject)), None)
    if conflict:
        conflict.count += 1
        conflict.last_seen = txn.now
        if KINDS[kind].asker_did and sides:
            conflict.branches = _other_branches(conflict, sides[0])[:_MOST_BRANCHES]
    else:
        conflict = Conflict(
            state_id=txn.state.id, kind=kind, address=address, project=project, subject=subject
        )
        conflict.version, conflict.commands = txn.state.version, commands
        txn.db.add(conflict)
    conflict.sides, conflict.detail = msgspec.to_builtins(sides), detail
    txn.db.flush()
    if conflict.count == 1:
        _audit(txn, "conflict.opened", conflict, detail)
    return conflict


def close(txn: Txn, conflicts: Sequence[Conflict], note: str, today: Today | None = None) -> None:
    """Each keeps the sides and the words that it had last."""
    today = today or Today(txn, conflicts)
    for conflict in conflicts:
        last = today.row(conflict)
        conflict.sides, conflict.detail = msgspec.to_builtins(last.sides), last.detail
        conflict.status, conflict.note = "resolved", note
        conflict.resolved_at, conflict.resolved_by = txn.now, txn.actor
        _audit(txn, "conflict.resolved", conflict, note)


def _audit(txn: Txn, event: str, conflict: Conflict, text: str) -> None:
    address = (KINDS[conflict.kind].has_address and conflict.address) or None
    txn.audit(
        event,
        f"#{conflict.id} {conflict.kind}: {text}",
        project=conflict.project,
        address=address,
        run=conflict.run,
        others=[side["project"] for side in conflict.sides],
    )


def report_disputes(txn: Txn, asker: Party, disputes: list[Dispute]) -> None:
    for dispute in disputes[:_MOST_PER_REFUSAL]:
        kind, address, owner = dispute.kind, dispute.address, dispute.owner
        today = Standing({address: owner.project} if owner else {}, AddressSet(), [] if owner else [address])
        report(
            txn,
            kind,
            str(address),
            project=asker.project,
            sides=[asker, *([party_of(txn, owner.project)] if owner else [])],
            detail=request_in_words(kind, asker.project, address, today),
            commands=ways_to_end(kind, txn.state.name, asker.project, address, today),
        )


@contextmanager
def recording_refusals(
    stack: Stack, state_id: int, actor: str, asker: Party, *, dry_run: bool = False
) -> Iterator[None]:
    """A refusal rolls its own transaction back, so it is recorded in another."""
    try:
        yield
    except Refused as refusal:
        if dry_run:
            raise
        with changing(stack, state_id, actor, contents=False) as txn:
            disputes = refusal.disputes if isinstance(refusal, Contested) else []
            address = disputes[0].address if disputes else None
            more = f" In all, {len(disputes)} addresses were refused." if len(disputes) > 1 else ""
            txn.audit(
                "request.refused",
                refusal.message.splitlines()[0] + more,
                project=asker.project,
                address=address,
                others=[each.owner.project for each in disputes if each.owner],
            )
            report_disputes(txn, asker, disputes)
        raise


def close_passed(txn: Txn, asker: Party, cause: Cause) -> None:
    """A conflict stays open while another branch still asks for the address."""
    for conflict in closable(txn, cause, Conflict.project == asker.project):
        if remaining := _other_branches(conflict, asker):
            conflict.sides, conflict.branches = [remaining[0], *conflict.sides[1:]], remaining[1:]
        else:
            close(txn, [conflict], "It no longer asks for anything that it may not have.")


def _other_branches(conflict: Conflict, asker: Party) -> list[dict[str, str]]:
    """The one that asked last comes first."""
    return [each for each in (*conflict.sides[:1], *conflict.branches) if each["branch"] != asker.branch]


@contextmanager
def closing_claimed(txn: Txn, project: str, claims: AddressSet) -> Iterator[None]:
    """Around the making of these claims, so that a conflict names the owner that they were taken from."""
    by_anyone = Conflict.kind.in_(closed_by(Cause.CLAIMED_BY_ANYONE))
    asked = closable(txn, Cause.CLAIMED_BY_ASKER, (Conflict.project == project) | by_anyone)
    asked = [each for each in asked if claims.overlapping(parse(each.address))]
    before = Today(txn, asked)
    yield
    after = Today(txn, asked)
    for conflict in (each for each in asked if each.status == "open"):
        today = after.standing(conflict)
        if claims.covers(parse(conflict.address)):
            close(txn, [conflict], f"{project} now owns it.", before)
        elif today.is_settled or (
            Cause.CLAIMED_BY_ANYONE in KINDS[conflict.kind].closed_by and not today.unowned
        ):
            close(txn, [conflict], f"{project} now owns the rest of it.", before)


def close_forgotten(txn: Txn, addresses: AddressSet) -> None:
    found = [
        each for each in closable(txn, Cause.NOTHING_UNOWNED) if addresses.overlapping(parse(each.address))
    ]
    today, forgotten = Today(txn, found), AddressSet.parse(row.address for row in txn.rows(Forgotten))
    settled = [
        each
        for each in found
        if all(
            forgotten.covers(e.address)
            for part in today.standing(each).unowned
            for e in txn.tfstate.live(part)
        )
    ]
    close(txn, settled, "It was forgotten.", today)


def require_unblocked(txn: Txn, project: str, scope: AddressSet) -> None:
    """A kept write also stops whoever has since been given a part of its run's scope."""
    blocking = open_ones(txn, Conflict.project == project, Conflict.kind.in_(BLOCKING))
    blocking += [conflict for conflict, _, reach in kept_writes(txn) if scope.overlaps(reach)]
    if blocking:
        conflict, *rest = dict.fromkeys(blocking)
        row = Today(txn, [conflict]).row(conflict)
        commands = "\n  ".join(["To end it, run one of:", *row.commands])
        more = (
            [f"Then end {', '.join(f'#{each.id}' for each in rest)} too: see `polystate conflicts`."]
            if rest
            else []
        )
        raise Refused(
            f"Conflict #{conflict.id} ({conflict.kind}) blocks {project}'s applies: {row.detail}",
            "\n".join([NOTHING_CHANGED, commands, *more]),
        )


def find(txn: Txn, conflict_id: int) -> Conflict:
    for conflict in txn.rows(Conflict, Conflict.id == conflict_id):
        return conflict
    raise NotFound(
        f"State {txn.state.name} has no conflict {conflict_id}.", "`polystate conflicts` lists them."
    )
