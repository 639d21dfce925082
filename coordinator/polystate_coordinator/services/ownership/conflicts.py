"""Opening, counting and closing conflicts."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from sqlalchemy import ColumnElement, select

from polystate_coordinator.records import Conflict, Project, Run
from polystate_coordinator.services.base import ledger
from polystate_coordinator.services.base.transactions import Txn, changing, reading
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.errors import NotFound, Refused
from polystate_core.listings import ConflictFilter, ConflictKind, ConflictRow, Party
from polystate_core.rules import moves
from polystate_core.rules.conflicts import BLOCKING, KINDS, Cause, closed_by
from polystate_core.rules.ownership import Contested, Dispute
from polystate_core.wording import NOTHING_CHANGED, shell_word

_MOST_PER_REFUSAL = 50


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


def close(txn: Txn, conflicts: Iterable[Conflict], note: str) -> None:
    for conflict in conflicts:
        conflict.status, conflict.note = "resolved", note
        conflict.resolved_at, conflict.resolved_by = txn.now, txn.actor
        _audit(txn, "conflict.resolved", conflict, note)


def _audit(txn: Txn, event: str, conflict: Conflict, text: str) -> None:
    address = (KINDS[conflict.kind].has_address and conflict.address) or None
    txn.audit(event, f"#{conflict.id} {conflict.kind}: {text}", project=conflict.project, address=address)


def party_of(txn: Txn, name: str) -> Party:
    """A project as its last writing run showed it."""
    project = select(Project.id).filter_by(state_id=txn.state.id, name=name).scalar_subquery()
    query = select(Run).where(Run.project_id == project, Run.writes)
    if run := txn.db.scalars(query.order_by(Run.number.desc()).limit(1)).first():
        return run.party
    return Party(name, next((each.repo for each in txn.rows(Project, Project.name == name)), ""))


def report_disputes(txn: Txn, asker: Party, disputes: list[Dispute]) -> None:
    for dispute in disputes[:_MOST_PER_REFUSAL]:
        word, owner, state = shell_word(dispute.address), dispute.owner, txn.state.name
        whose = f"belongs to {owner.project}" if owner else "nobody owns"
        commands = [f"polystate admin assign {word} {asker.project} --state {state}"]
        if owner:
            commands.insert(0, f"polystate release {word} --to {asker.project}  # in {owner.project}'s repo")
        report(
            txn,
            dispute.kind,
            str(dispute.address),
            project=asker.project,
            sides=[asker, *([party_of(txn, owner.project)] if owner else [])],
            detail=f"{asker.project} {KINDS[dispute.kind].asker_did} {dispute.address}, which {whose}.",
            commands=commands,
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
            txn.audit(
                "request.refused", refusal.message.splitlines()[0], project=asker.project, address=address
            )
            report_disputes(txn, asker, disputes)
        raise


def close_passed(txn: Txn, asker: Party, cause: Cause) -> None:
    """Only those that this branch opened: another branch may still ask for the address."""
    asked = closable(txn, cause, Conflict.project == asker.project)
    close(
        txn, [each for each in asked if each.sides[0]["branch"] == asker.branch], "It no longer asks for it."
    )


def close_claimed(txn: Txn, project: str, claims: AddressSet) -> None:
    by_anyone = Conflict.kind.in_(closed_by(Cause.CLAIMED_BY_ANYONE))
    asked = closable(txn, Cause.CLAIMED_BY_ASKER, (Conflict.project == project) | by_anyone)
    close(txn, [each for each in asked if claims.covers(parse(each.address))], f"{project} now owns it.")


def kept_writes(txn: Txn) -> list[tuple[Conflict, Run, AddressSet]]:
    """Each with its run, and where that run's scope is now."""
    query = select(Conflict, Run).join(Run, Run.id == Conflict.subject).order_by(Conflict.id)
    found = query.where(
        Conflict.state_id == txn.state.id, Conflict.status == "open", Conflict.kind == "kept-write"
    )
    return [
        (
            conflict,
            run,
            moves.spread(
                ledger.moves_since(txn.db, run.state_id, run.base_version), AddressSet.parse(run.scope)
            ),
        )
        for conflict, run in txn.db.execute(found).all()
    ]


def require_unblocked(txn: Txn, project: str, scope: AddressSet) -> None:
    """A kept write also stops whoever has since been given a part of its run's scope."""
    blocking = open_ones(txn, Conflict.project == project, Conflict.kind.in_(BLOCKING))
    blocking += [conflict for conflict, _, reach in kept_writes(txn) if scope.overlaps(reach)]
    for conflict in blocking:
        raise Refused(
            f"Conflict #{conflict.id} ({conflict.kind}) blocks {project}'s applies: {conflict.detail}",
            "\n  ".join([f"{NOTHING_CHANGED}\nTo end it, run one of:", *_commands(txn, conflict)]),
        )


def find(txn: Txn, conflict_id: int) -> Conflict:
    for conflict in txn.rows(Conflict, Conflict.id == conflict_id):
        return conflict
    raise NotFound(
        f"State {txn.state.name} has no conflict {conflict_id}.", "`polystate conflicts` lists them."
    )


def listing(stack: Stack, state_id: int, asked: ConflictFilter) -> list[ConflictRow]:
    query = (
        select(Conflict).where(Conflict.state_id == state_id).order_by(Conflict.id.desc()).limit(asked.limit)
    )
    if asked.status != "all":
        query = query.where(Conflict.status == asked.status)
    if asked.before:
        query = query.where(Conflict.id < asked.before)
    with reading(stack, state_id, contents=False) as txn:
        return [as_row(txn, conflict) for conflict in txn.db.scalars(query)]


def how_to_resolve(txn: Txn, conflict: Conflict) -> str:
    return f"polystate admin resolve {conflict.id} --state {txn.state.name} --note TEXT"


def _commands(txn: Txn, conflict: Conflict) -> list[str]:
    return [*conflict.commands, how_to_resolve(txn, conflict)] if conflict.status == "open" else []


def as_row(txn: Txn, conflict: Conflict) -> ConflictRow:
    fields = {name: getattr(conflict, name, None) for name in ConflictRow.__struct_fields__}
    fields |= {"projects": [side["project"] for side in conflict.sides], "commands": _commands(txn, conflict)}
    return msgspec.convert(fields, ConflictRow)
