"""Planning to a file, and having the guard pass it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from polystate import diagnosis
from polystate.session import Session
from polystate_core import blocks, guard, statefile
from polystate_core.addresses import Address, AddressSet, parse
from polystate_core.guard import Reading
from polystate_core.wire import PlanRecord


@dataclass(frozen=True)
class Checked:
    file: Path
    record: PlanRecord
    reading: Reading | None  # None where the verdict was settled without reading the plan
    affected: list[str]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def target_flags(session: Session, asked: list[Address]) -> list[str]:
    """The slice already leaves out other projects. Targets keep Terraform from creating their blocks anew."""
    scope, checkout = AddressSet.parse(session.grant.scope), session.checkout
    if asked:
        targets = [
            part
            for each in asked
            for part in ([each] if scope.covers(each) else scope.overlapping(each) or [each])
        ]
    else:
        targets = list(scope) if session.grant.needs_targets else []
    if targets and checkout.moved:
        # Terraform refuses a targeted plan that sees only one end of a move. A spent block adds nothing:
        # a source without a key would target every key.
        served, chosen = statefile.parse(session.run.read_slice()), AddressSet(targets)
        moves = blocks.pending(blocks.read(checkout.moved), served.instances(scope))
        targets += [
            move.source for move in moves if chosen.covers(move.to) and not chosen.covers(move.source)
        ]
    return [f"-target={address}" for address in dict.fromkeys(targets)]


def plan(session: Session, *, wants_changes: bool) -> Checked:
    options, grant, file = session.options, session.grant, session.scratch_file("tfplan")
    checkout = session.checkout
    if not (options.destroy or checkout.imports):
        for warning in diagnosis.earlier_state(grant, session.root):
            session.tell(warning)
    targets, replacements = list(map(parse, options.targets)), list(map(parse, options.replace))
    modes = {
        "-destroy": options.destroy,
        "-refresh-only": options.refresh_only,
        "-refresh=false": not options.refresh,
    }
    narrowing = target_flags(session, targets)
    args = ["plan", f"-out={file}", "-detailed-exitcode", *session.common_flags(), *session.variable_flags()]
    args += [*(flag for flag, on in modes.items() if on), *options.plan_flags, *narrowing]
    done = session.require([*args, *(f"-replace={each}" for each in replacements)], shown=True, good=(0, 2))

    # A project that owns all that it declares can reach nothing else, and an empty plan reaches nothing at all.
    may_reach = (
        grant.needs_targets or grant.exports or grant.tombstones or checkout.removed or checkout.imports
    )
    is_read = targets or replacements or (done.code == 2 and (may_reach or wants_changes))
    reading = session.read_plan(file) if is_read else None
    destroyed, affected = [], []
    if reading:
        guard.check_scope(reading, grant)
        guard.check_targets(reading, targets, replacements)
        destroyed = guard.destroyed_shares(reading, grant, destroy=options.destroy)
        if not options.allow_dependents:
            guard.check_dependents(destroyed)
        for export in guard.changed_shares(reading, grant):
            if export.dependents:
                affected += export.dependents
                session.tell(
                    f"This changes {export.address}, which is used by {', '.join(export.dependents)}."
                )
    narrowed = bool(narrowing) or options.refresh_only
    record = PlanRecord(
        digest(file.read_bytes()),
        has_changes=done.code == 2,
        narrowed=narrowed,
        forgets=[str(c.address) for c in (reading.changes if reading else []) if c.action == "forget"],
        destroys_shares=[export.address for export in destroyed],
        allow_dependents=options.allow_dependents,
        destroy=options.destroy,
        code=session.code_digest() if narrowed else "",
    )
    return Checked(file, record, reading, sorted(set(affected)))
