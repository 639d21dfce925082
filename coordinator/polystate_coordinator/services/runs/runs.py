"""A run's life: opened, queued, kept alive and finished. Every step can be repeated."""

import hmac
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from datetime import timedelta
from functools import partial

import msgspec
from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import undefer

from polystate_coordinator.records import Run, State, Upload, now
from polystate_coordinator.services.access import access
from polystate_coordinator.services.access.access import Caller
from polystate_coordinator.services.base import pulse
from polystate_coordinator.services.base.transactions import Txn, changing
from polystate_coordinator.services.history import adoption, shared_file
from polystate_coordinator.services.ownership import claims, conflicts, leases, projects
from polystate_coordinator.services.runs import outcomes, permits, polls, run_rows
from polystate_coordinator.services.runs.checked_request import CheckedRequest
from polystate_coordinator.stack import Stack
from polystate_core.errors import (
    BrokenState,
    Invalid,
    Locked,
    NotFound,
    PolystateError,
    Refused,
    TooMany,
    Unavailable,
    WrongMoment,
)
from polystate_core.listings import Party, RunRow
from polystate_core.rules import runs as run_rules
from polystate_core.wire import Changes, Outcome, Permit, RunRequest, RunState
from polystate_core.wording import NOTHING_CHANGED

_THEIR_TURN = "the repos that still use plain Terraform, which get a turn at the lock"

# Built once: building it costs a heartbeat more than running it.
_WHY_KEPT = select(Upload.reason).where(Upload.run_id == bindparam("id"), Upload.status == "kept").limit(1)
_RUN_BY_ID = select(Run, _WHY_KEPT.scalar_subquery()).where(Run.id == bindparam("id"))


def open_run(stack: Stack, state_id: int, caller: Caller, project: str, asked: RunRequest) -> RunState:
    origin = asked.origin.without_credentials()
    asker = Party(project, origin.repo, origin.branch, origin.commit, origin.ci_url)
    if asked.plan and asked.mode != "apply":
        raise Invalid("A saved plan can only be applied.")
    if asked.with_plan and asked.mode != "plan":
        raise Invalid("Only a plan can be made with another project's plan. It can never be applied.")
    if asked.dry_run and asked.mode != "edit":
        raise Invalid("Only an edit can be a dry run.")
    claims.check_request(stack, project, asked.checkout, [*asked.targets, *asked.takes])
    shared_file.sync(stack, state_id)
    with ExitStack() as opening:
        with (
            conflicts.recording_refusals(stack, state_id, caller.actor, asker),
            changing(stack, state_id, caller.actor) as txn,
        ):
            run = _find_or_enqueue(txn, caller, project, msgspec.structs.replace(asked, origin=origin))
            opening.enter_context(stack.heard.answering(run.number))
            reply = _state(txn, run)
        return (
            _advance(stack, run) if run.status == "waiting" and _needs_native_lock(txn.state, run) else reply
        )


def _find_or_enqueue(txn: Txn, caller: Caller, project: str, asked: RunRequest) -> Run:
    writes = asked.mode in ("apply", "edit")
    if writes and caller.role == "plan":
        raise Refused(
            f"This token may plan project {project}, but not change it.",
            f"{NOTHING_CHANGED}\nUse a token with the apply role.",
        )
    if run := txn.db.scalar(select(Run).where(Run.id == asked.id)):
        if (run.state_id, run.project.name) != (txn.state.id, project) or not _is_credential(
            run, asked.credential
        ):
            raise WrongMoment(f"Another run has the id {asked.id}.", "Try again.")
        return run
    run = Run(
        id=asked.id,
        state_id=txn.state.id,
        mode=asked.mode,
        writes=writes,
        command=asked.command,
        status="waiting",
        lease_seconds=txn.stack.settings.lease_seconds,
        with_plan=None if asked.targets or asked.destroy else asked.with_plan,
    )
    run.repo, run.branch, run.commit, run.ci_url = msgspec.structs.astuple(asked.origin)
    run.actor, run.token_id, run.may_adopt = caller.actor, caller.token_id, caller.role == "admin"
    run.credential_hash = access.digest(asked.credential)
    run.request = msgspec.json.encode(msgspec.structs.replace(asked, credential="-" * 32))
    _enqueue(txn, run, project)
    return run


def _enqueue(txn: Txn, run: Run, project: str) -> None:
    leases.lapse(txn)
    run.project = projects.ensure(txn, project)
    # Checked now as well as at its turn, so that nobody waits only to be refused.
    request = CheckedRequest(txn, run)
    request.ask_for_locks()
    request.require_unblocked()
    txn.db.add(run)
    txn.db.flush()
    run.waiting_for = leases.waits_for(txn, run)
    if not run.waiting_for and not _needs_native_lock(txn.state, run):
        permits.start(request)
        return
    limit = txn.stack.settings.max_queued_runs
    queued = select(func.count()).where(Run.state_id == run.state_id, Run.status == "waiting")
    if (txn.db.scalar(queued) or 0) > limit:
        raise TooMany(
            f"{limit} runs are waiting on state {txn.state.name} already.",
            "Try again later, or have an admin raise POLYSTATE_MAX_QUEUED_RUNS.",
        )


def _needs_native_lock(state: State, run: Run) -> bool:
    return run.writes and state.location is not None


def _is_credential(run: Run, credential: str) -> bool:
    return hmac.compare_digest(run.credential_hash, access.digest(credential))


def authenticate(stack: Stack, run_id: str, credential: str, source: str, *, is_heartbeat: bool) -> Run:
    turn = polls.turn(stack, run_id) if is_heartbeat else nullcontext()
    try:
        with turn, stack.database.read(express=is_heartbeat) as db:
            run, kept = db.execute(_RUN_BY_ID, {"id": run_id}).one_or_none() or (None, None)
    except Exception:
        stack.heard.missed_one |= is_heartbeat
        raise
    lifetime = timedelta(seconds=stack.settings.late_write_seconds)
    if not (run and _is_credential(run, credential)) or (run.ended_at and now() - run.ended_at > lifetime):
        access.reject(stack, source, "The run's credential is wrong, or has expired.", "Start a new run.")
    run.why_kept = kept or ""
    return run


def heartbeat(stack: Stack, run: Run) -> RunState:
    """The pulse records it, so that no lock and no busy state can make a lease lapse."""
    with stack.heard.answering(run.number):
        if now() - run.heartbeat_at > timedelta(seconds=stack.settings.lease_seconds / 2):
            with suppress(Unavailable):  # then the pulse is late too, and no lease lapses
                stack.shared_pass("heartbeats", 0).run(partial(pulse.record_heard, stack))
        if run.status == "running":
            return _reply(stack, run, run.why_kept)
        if run.status == "waiting" and not run.superseded and (words := polls.in_the_way(stack, run)):
            run.waiting_for = words
            return _reply(stack, run, "")
        return _advance(stack, run)


def _advance(stack: Stack, run: Run) -> RunState:
    """Start a waiting run if its turn has come, or revive one that was given up too soon."""
    if run.writes and run.status == "waiting":  # taking a saved plan's claims may prune
        shared_file.precede_write(stack, run.state_id)
    try:
        with conflicts.recording_refusals(stack, run.state_id, run.actor, run.party):
            reply = _try_to_run(changing(stack, run.state_id, run.actor), run.number, has_native_lock=False)
            return reply or _try_under_native_lock(stack, run)
    except (Unavailable, Locked):
        raise
    except PolystateError:
        with changing(stack, run.state_id, run.actor, contents=False) as txn:
            run = txn.db.get_one(Run, run.number)
            if run.status == "waiting":
                leases.end(txn, run, "refused")
        raise


def _try_under_native_lock(stack: Stack, run: Run) -> RunState:
    try:
        reply = _try_to_run(
            shared_file.editing(stack, run.state_id, run.actor), run.number, has_native_lock=True
        )
        assert reply is not None
        return reply
    except Locked as held:
        with changing(stack, run.state_id, run.actor) as txn:
            run = txn.db.get_one(Run, run.number)
            if run.status == "waiting":
                run.waiting_for = [f"another writer: {held.message}"]
                polls.bar(stack, run)
            return _state(txn, run)


def _try_to_run(
    transaction: AbstractContextManager[Txn], number: int, *, has_native_lock: bool
) -> RunState | None:
    """None if the run could start, but Terraform's own lock must be taken first."""
    with transaction as txn:
        leases.lapse(txn)
        run = txn.db.get_one(Run, number)
        native = _needs_native_lock(txn.state, run)
        if run.status == "waiting":
            run.waiting_for = leases.waits_for(txn, run)
            if native and not run.waiting_for and adoption.is_their_turn(txn):
                run.waiting_for = [_THEIR_TURN]
                polls.bar(txn.stack, run)
        is_due = run.status == "waiting" and not run.waiting_for
        revives = run_rules.may_revive(run.status, superseded=run.superseded)
        if native and not has_native_lock and (is_due or revives):
            return None
        if is_due:
            request = CheckedRequest(txn, run)
            request.ask_for_locks()
            run.waiting_for = leases.waits_for(txn, run)
            if not run.waiting_for:
                request.require_unblocked()
                permits.start(request)
        elif revives:
            leases.revive(txn, run)
        return _state(txn, run)


def _state(txn: Txn, run: Run) -> RunState:
    reply = _reply(txn.stack, run, (txn.db.scalar(_WHY_KEPT, {"id": run.id}) or "") if run.writes else "")
    if run.permit and not run.superseded:
        reply.permit = msgspec.json.decode(run.permit, type=Permit)
    return reply


def _reply(stack: Stack, run: Run, kept: str) -> RunState:
    lease, must_stop = run.lease_seconds, run_rules.must_stop(run.status, superseded=run.superseded)
    return RunState(
        run.id, run.status, lease or stack.settings.lease_seconds, run.waiting_for, must_stop, kept=kept
    )


def finish(stack: Stack, run: Run, outcome: Outcome) -> Changes:
    notes = []
    with changing(stack, run.state_id, run.actor, contents=run.writes) as txn:
        run = txn.db.get_one(Run, run.number, options=[undefer(Run.request)])
        if run_rules.may_finish(run.status, outcome.status):
            notes = outcomes.record(txn, run, outcome)
            leases.end(txn, run, outcome.status)
        elif run.status == "unlocked" and outcome.status != "abandoned":
            leases.withdraw_warning(run)
        run.stopping = False
    _let_go(stack, txn.state, run)
    return Changes(notes)


def unlock(stack: Stack, state_id: int, actor: str, run_id: str) -> RunRow:
    with changing(stack, state_id, actor, contents=False) as txn:
        run = find(txn, run_id)
        run.stopping = run.writes and run.status == "running"  # so a second unlock ends that wait too
        if run.status in run_rules.ACTIVE:
            leases.end(txn, run, "unlocked")
        elif run.status != "unlocked":
            raise WrongMoment(f"Run {run.id} is {run.status}, so it holds no lock.")
    _let_go(stack, txn.state, run)
    return run_rows.plain(run)


def _let_go(stack: Stack, state: State, run: Run) -> None:
    if _needs_native_lock(state, run):
        # If this fails, the job that marks lapsed leases releases the lock.
        with suppress(Locked, BrokenState, Unavailable):
            shared_file.flush(stack, state.id)


def find(txn: Txn, run_id: str, project: str | None = None) -> Run:
    for run in txn.rows(Run, Run.id == run_id):
        if project in (None, run.project.name):
            return run
    whose = f"Project {project}" if project else f"State {txn.state.name}"
    raise NotFound(f"{whose} has no run {run_id}.", "`polystate runs` lists them.")
