"""`polystate admin`: changing who owns what, and putting a state right. It calls only `Coordinator`."""

import time

import click
from msgspec.structs import replace

from polystate.cli import options
from polystate.cli.admin import access, adoption, jobs, states, webhooks
from polystate.cli.options import (
    connect,
    json_option,
    lock_timeout_option,
    report,
    state_option,
    when_unlocked,
)
from polystate.cli.tables import Columns, count, say, show
from polystate.coordinator import Coordinator
from polystate_core.errors import PolystateError, Unavailable
from polystate_core.listings import Assignment, CheckRow, Forgetting, Restore, Retirement, Sweep
from polystate_core.wording import one_line


@click.group(
    commands=[adoption.adopt, states.states, access.token, access.oidc, webhooks.webhook, jobs.jobs, jobs.job]
)
def admin() -> None:
    """Manage states, tokens, ownership, webhooks and CI logins."""


@admin.command()
@options.addresses_argument
@click.argument("project")
@state_option
@click.option("--note", default="", help="Why, for the audit trail.")
@options.dependents_option
@options.duplicates_option
@options.dry_run_option
@lock_timeout_option
def assign(
    addresses: tuple[str, ...], project: str, state: str, note: str, lock_timeout: float, **flags: bool
) -> None:
    """Give addresses to a project, all or none. No object is touched."""
    coordinator, asked = (
        connect(state),
        Assignment(addresses[0], project, more=[*addresses[1:]], note=one_line(note), **flags),
    )
    report(when_unlocked(lambda: coordinator.assign(state, asked), lock_timeout), dry_run=asked.dry_run)


@admin.command()
@options.addresses_argument
@state_option
@options.dependents_option
@options.dry_run_option
@lock_timeout_option
def forget(addresses: tuple[str, ...], state: str, lock_timeout: float, **flags: bool) -> None:
    """Drop addresses from the state after the grace period. Nothing is destroyed."""
    coordinator, asked = connect(state), Forgetting(addresses[0], more=[*addresses[1:]], **flags)
    report(when_unlocked(lambda: coordinator.forget(state, asked), lock_timeout), dry_run=asked.dry_run)


@admin.command()
@click.argument("project")
@state_option
@click.option("--to", metavar="PROJECT", help="Give all that it owns to this project.")
@click.option(
    "--forget", "drop", is_flag=True, help="Drop its objects from the state after the grace period."
)
@options.dependents_option
@options.dry_run_option
@lock_timeout_option
def retire(project: str, state: str, to: str | None, drop: bool, lock_timeout: float, **flags: bool) -> None:
    """End a project whose repo is gone. Nothing is destroyed."""
    if to and drop:
        raise click.UsageError("Give --to or --forget, not both.")
    coordinator, asked = connect(state), Retirement(to, drop, **flags)
    report(
        when_unlocked(lambda: coordinator.retire(state, project, asked), lock_timeout), dry_run=asked.dry_run
    )


@admin.command()
@click.argument("conflict", metavar="ID", type=options.NUMBER)
@state_option
@click.option("--note", default="", help="Why. The projects on both sides see it.")
def resolve(conflict: int, state: str, note: str) -> None:
    """Close a conflict and leave the state as it is."""
    row = connect(state).resolve(state, conflict, one_line(note))
    say(f"Conflict #{row.id} ({row.kind}) is resolved.")


@admin.command()
@click.argument("run")
@state_option
def unlock(run: str, state: str) -> None:
    """End a run and free its locks. Its client is told to stop.

    What it still uploads is committed, unless another writer has started there or its addresses have changed
    hands. Then it is kept aside. A project that is given those addresses waits for it to stop: to end that
    wait too, unlock it again.
    """
    row = connect(state).unlock(state, run)
    say(f"Run {row.id} of {row.project} is {row.status}.")


@admin.command()
@state_option
@click.option("--dry-run", is_flag=True, help="Only show what would be pruned.")
@click.option("--timeout", type=options.DURATION, default="10m", show_default=True, help="How long to wait.")
def sweep(state: str, dry_run: bool, timeout: float) -> None:
    """Prune the leftovers that are due, and wait until it is done."""
    coordinator = connect(state)
    result = coordinator.preview_sweep(state) if dry_run else _swept(coordinator, state, timeout)
    for address in result.pruned:
        say(f"{'Would prune' if dry_run else 'Pruned'} {address}")
    for address in result.held:
        say(f"Skipped {address}: a running writer holds it")
    for note in result.notes:
        say(note)
    if not result.pruned:
        say("Nothing to prune.")
    if staying := [row for row in result.leftovers if row.address not in result.pruned]:
        say(f"{count(len(staying), 'leftover')} kept. For the reasons: polystate leftovers --state {state}")
    if result.pruned and result.version and not dry_run:
        say(f"To undo it: polystate admin restore --undo {result.version} --state {state}")


def _swept(coordinator: Coordinator, state: str, timeout: float) -> Sweep:
    job = coordinator.request_sweep(state)
    attempts, started, warned = job.attempts, time.monotonic(), False
    while job.result is None:
        waited = time.monotonic() - started
        if job.status in ("failed", "cancelled") or (
            job.status == "queued" and job.error and job.attempts > attempts
        ):
            again = "It is tried again by itself. " if job.status == "queued" else ""
            raise PolystateError(
                f"The sweep failed: {job.error}", f"{again}See `polystate admin jobs --failing`."
            )
        if waited > timeout:
            raise Unavailable(
                f"The sweep (job {job.id}) is still {job.status}.",
                "It is not cancelled. Check that `polystate worker` is running, and see `polystate admin jobs`.",
            )
        if waited > 5 and not warned:
            say(
                f"Waiting: job {job.id} is {job.status}. If it stays so, run: polystate admin check", err=True
            )
            warned = True
        time.sleep(min(0.1 + waited / 10, 1.0))
        job = coordinator.job(job.id)
    return job.result


@admin.command()
@state_option
@click.option("--project", metavar="NAME", help="The project whose part to put back.")
@click.option("--version", type=options.NUMBER, metavar="N", help="The version to return it to.")
@click.option(
    "--undo", type=options.NUMBER, metavar="N", help="The version to undo: a sweep's, or an older copy's."
)
@click.option("--dry-run", is_flag=True, help="Only show the preview.")
@options.approve_option
@options.dependents_option
@options.duplicates_option
@lock_timeout_option
def restore(
    state: str,
    project: str | None,
    version: int | None,
    undo: int | None,
    dry_run: bool,
    approved: bool,
    lock_timeout: float,
    **consents: bool,
) -> None:
    """Return one project's part to a version, or undo one sweep.

    It changes the state, never infrastructure. `polystate history` lists the versions.
    """
    if not (bool(project) == bool(version) != bool(undo)):
        raise click.UsageError("Give --project and --version, or else --undo.")
    coordinator, asked = connect(state), Restore(project, version, undo, dry_run=True, **consents)
    preview = when_unlocked(lambda: coordinator.restore(state, asked), lock_timeout)
    report(preview)
    if dry_run:
        return
    if not approved:
        options.confirm("Restore it?", "The restore was cancelled.")
    agreed = replace(asked, dry_run=False, previewed_at=preview.version)
    done = when_unlocked(lambda: coordinator.restore(state, agreed), lock_timeout)
    for note in done.notes:
        if note not in preview.notes:
            say(note)


@admin.command()
@json_option
def check(as_json: bool) -> None:
    """Try all that the service depends on, and say how to mend what fails."""
    rows = connect().check()
    columns: Columns[CheckRow] = {
        "check": lambda row: row.name,
        "result": lambda row: "ok" if row.ok else "FAILED",
        "detail": lambda row: row.detail if row.ok else "see below",
    }
    show(rows, columns, as_json=as_json, empty="")
    if failed := [row for row in rows if not row.ok]:
        raise PolystateError(
            f"{count(len(failed), 'check')} failed.",
            "\n".join(f"{row.name}: {row.detail}\n  {row.remedy}" for row in failed),
        )
