"""Finding a state's leftovers, and pruning those that are due."""

from dataclasses import dataclass
from datetime import timedelta

from polystate_coordinator.records import Conflict, Forgotten, Project, Reliance, Sighting
from polystate_coordinator.services.base.transactions import Txn, changing, reading
from polystate_coordinator.services.history import shared_file, versions
from polystate_coordinator.services.ownership import claims, conflicts, drift, gate, leases
from polystate_coordinator.stack import Stack
from polystate_core.addresses import AddressSet, parse
from polystate_core.listings import LeftoverRow, Sweep
from polystate_core.rules import leftovers as rules
from polystate_core.rules.conflicts import Cause, unowned_in_words, ways_to_own
from polystate_core.rules.leftovers import Kind, Leftover
from polystate_core.state.patches import Patch

_MOST_CONFLICTS_AT_ONCE = 200


@dataclass(frozen=True)
class _Survey:
    """What a sweep would do now. A dry run and a sweep both start from one."""

    found: list[tuple[Leftover, LeftoverRow]]
    due: list[Leftover]
    held: list[Leftover]
    notes: list[str]

    def result(self, version: int | None = None) -> Sweep:
        pruned, held = ([str(each.address) for each in part] for part in (self.due, self.held))
        return Sweep([row for _, row in self.found], pruned, held, version, self.notes)


def _survey(txn: Txn) -> _Survey:
    owners = {address: owner.project for address, owner in claims.owners(txn).items()}
    declared = {p.name: AddressSet.parse(p.declared) for p in txn.rows(Project) if p.declared is not None}
    forgotten = {parse(row.address): row for row in txn.rows(Forgotten)}
    since = {(row.kind, row.address): row.since for row in txn.rows(Sighting)}
    adopting = txn.state.adopting
    grace = timedelta(seconds=txn.stack.settings.grace_seconds)
    busy = AddressSet(address for writer in leases.answering_writers(txn) for address in writer.scope)
    mended = txn.state.mended_at
    survey = _Survey([], [], [], rules.spared(txn.tfstate, AddressSet(forgotten), txn.state.name))
    for each in rules.find(txn.tfstate, owners, declared, {at: row.project for at, row in forgotten.items()}):
        first_seen = since.get((each.kind, str(each.address)), txn.now)
        if each.kind is Kind.FORGOTTEN:
            first_seen = [forgotten[at].since for at in each.address.enclosing() if at in forgotten][-1]
        first_seen = max(
            first_seen, mended or first_seen
        )  # an admin gets time to see what mending brought back
        due = rules.due(each, since=first_seen, grace=grace, adopting=adopting)
        verdict, reason = rules.verdict(each, adopting=adopting), rules.reason(each, adopting=adopting)
        row = LeftoverRow(
            str(each.address), each.kind, each.owner, verdict.value, reason, each.objects, first_seen, due
        )
        survey.found.append((each, row))
        if due and due <= txn.now and not txn.state.behind:
            (survey.held if busy.overlapping(each.address) else survey.due).append(each)
    if problem := gate.mismatch(txn.state):
        survey.notes.append(f"{problem.message} {problem.remedy}")
    return survey


def preview(stack: Stack, state_id: int) -> Sweep:
    shared_file.sync(stack, state_id)
    with reading(stack, state_id) as txn:
        return _survey(txn).result()


def leftovers(stack: Stack, state_id: int) -> list[LeftoverRow]:
    with reading(stack, state_id) as txn:
        return _survey(txn).result().leftovers


def sweep(stack: Stack, state_id: int, actor: str) -> Sweep:
    shared_file.sync(stack, state_id)
    with changing(stack, state_id, actor) as txn:
        leases.lapse(txn)
        survey = _survey(txn)
        if not txn.state.behind:
            _remember(txn, survey)
            _close_unowned(txn, survey)
        drift.tell_overdue(txn)
    if not survey.due:
        return survey.result()
    # Only now is the file locked, and so what is due is decided again.
    with shared_file.editing(stack, state_id, actor) as txn:
        leases.lapse(txn)
        survey = _survey(txn)
        return survey.result(_prune(txn, survey.due) if survey.due else None)


def _remember(txn: Txn, survey: _Survey) -> None:
    known = {(row.kind, row.address): row for row in txn.rows(Sighting)}
    reported = 0
    # What is left of one that has been assigned in part is still that conflict.
    told = AddressSet.parse(
        each.address for each in conflicts.closable(txn, Cause.NOTHING_UNOWNED, Conflict.project.is_(None))
    )
    for leftover, row in survey.found:
        if known.pop((row.kind, row.address), None):
            continue
        if leftover.kind is Kind.UNOWNED and not txn.state.adopting and not told.covers(leftover.address):
            if (reported := reported + 1) > _MOST_CONFLICTS_AT_ONCE:
                continue  # the next sweep sees it as new
            _report_unowned(txn, leftover)
        txn.db.add(Sighting(state_id=txn.state.id, kind=row.kind, address=row.address, since=row.since))
        if row.due and leftover.kind is not Kind.HUSK:
            detail = f"{row.kind}: it will be pruned from {row.due:%Y-%m-%d %H:%M} UTC on."
            txn.audit("leftover.due", detail, project=row.owner, address=leftover.address)
    for gone in known.values():
        txn.db.delete(gone)


def _report_unowned(txn: Txn, leftover: Leftover) -> None:
    conflicts.report(
        txn,
        "unowned",
        str(leftover.address),
        project=None,
        sides=[],
        detail=unowned_in_words([leftover.address]),
        commands=ways_to_own(txn.state.name, [leftover.address]),
    )


def _close_unowned(txn: Txn, survey: _Survey) -> None:
    ownerless = AddressSet(
        each.address for each, _ in survey.found if each.kind in (Kind.UNOWNED, Kind.FORGOTTEN)
    )
    open_ones = conflicts.closable(txn, Cause.NOTHING_UNOWNED)
    settled = [each for each in open_ones if not ownerless.overlapping(parse(each.address))]
    conflicts.close(txn, settled, "No unowned object is left there.")


def _prune(txn: Txn, due: list[Leftover]) -> int:
    patch = Patch(
        {key: (txn.tfstate.groups[each.address.root][key].raw, None) for each in due for key in each.keys}
    )
    given_up = [(each.owner, each.address) for each in due if each.owner and each.kind is Kind.FORGOTTEN]
    with gate.judging(txn, (), []):
        versions.record(txn, "sweep", patch, given_up=given_up)
    for each in due:
        detail = f"{each.kind}. To undo it: polystate admin restore --undo {txn.state.version} --state {txn.state.name}"
        txn.audit("leftover.pruned", detail, project=each.owner, address=each.address)
    pruned = {(each.kind, str(each.address)) for each in due}
    for sighting in txn.rows(Sighting):
        if (sighting.kind, sighting.address) in pruned:
            txn.db.delete(sighting)
    # Consent covered only the objects just pruned, not any that are made at this address later.
    for row in [*txn.rows(Forgotten), *txn.rows(Reliance)]:
        assert isinstance(row, Forgotten | Reliance)
        if not txn.tfstate.within([parse(row.address)]):
            txn.db.delete(row)
    return txn.state.version
