"""Applying a checked plan, then bringing outputs and shares up to date."""

from pathlib import Path

from msgspec.structs import replace

from polystate._run import errored, planning
from polystate._run.planning import CheckedPlan
from polystate._run.session import Session
from polystate.results import TerraformFailed
from polystate_core.addresses import parse
from polystate_core.errors import Refused
from polystate_core.guard import MissedState
from polystate_core.plans.parsed import ParsedPlan
from polystate_core.shares import export_name
from polystate_core.wire import Outcome


def apply(session: Session, plan: CheckedPlan) -> None:
    run, record = session.run, plan.record
    run.outcome = Outcome("done", applied=True)
    _apply_file(session, plan.file, shown=True)
    if not record.narrowed:
        run.outcome = _complete(session, published=not record.destroy)
        return
    try:
        # Outputs computed from other code than was planned would be a change that nobody approved.
        if record.code == session.code_digest():
            _catch_up(session, plan.parsed)
    except TerraformFailed:
        if errored.is_waiting(session.workspace):
            raise
    except (Refused, MissedState) as problem:
        # The apply itself is done, so this is no refusal of the command.
        session.tell(f"The outputs were not brought up to date. {problem.message}")
    stale = [each.address for each in session.permit.exports if each.address not in run.outcome.published]
    if not run.outcome.outputs_current:
        stale.insert(0, "the root outputs")
    if stale:
        session.tell(
            f"Flagged as stale, since only part of the code was applied: {', '.join(stale)}. A full apply updates them."
        )


def _complete(session: Session, *, published: bool) -> Outcome:
    shares = [export.address for export in session.permit.exports] if published else []
    return Outcome("done", applied=True, in_step=True, outputs_current=True, published=shares)


def _apply_file(session: Session, file: Path, *, shown: bool) -> None:
    # A plan holds every variable but the ephemeral ones, and binaries without those refuse -var here.
    ephemeral = any(block.text("ephemeral") == "true" for block in session.root.of_type("variable"))
    flags = session.variable_flags() if ephemeral else []
    with errored.watching(session):
        session.require(["apply", *session.common_flags(), *flags, str(file)], shown=shown)


def _catch_up(session: Session, applied: ParsedPlan) -> None:
    """Applies only plans that change no resource and leave no output unknown."""
    run, permit = session.run, session.permit
    given = session.scratch_file("planned.tfvars.json", applied.variables)

    def plan(name: str, *flags: str) -> tuple[Path, ParsedPlan]:
        file = session.scratch_file(name)
        args = [
            "plan",
            f"-out={file}",
            "-input=false",
            f"-var-file={given}",
            *session.variable_flags(),
            *flags,
        ]
        session.require(args, shown=False)
        return file, session.read_new_plan(file)

    file, pending = plan("pending", "-refresh=false", *planning.target_flags(session))
    if not pending.changes and not permit.needs_targets:
        if pending.changed_outputs:
            _apply_file(session, file, shown=False)
        run.outcome = _complete(session, published=True)
        return
    run.outcome = replace(run.outcome, in_step=not pending.changes)
    if any(change.moved_from for change in pending.changes):
        return  # a refresh would carry them out
    file, refresh = plan("refresh", "-refresh-only")
    is_safe = not refresh.unknown_outputs and not refresh.changes
    if is_safe and refresh.changed_outputs:
        _apply_file(session, file, shown=False)
    wrong = [] if is_safe else [*refresh.changed_outputs, *refresh.unknown_outputs]
    # Even a fully known export can show inputs that are not applied yet.
    current = [
        e.address
        for e in permit.exports
        if export_name(e.address) not in wrong and not pending.under(parse(e.address))
    ]
    run.outcome = replace(run.outcome, outputs_current=is_safe, published=current)
