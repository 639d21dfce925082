"""`polystate admin state`."""

import sys
from typing import BinaryIO, get_args

import click

from polystate.cli import options
from polystate.cli.options import connect, json_option, lock_timeout_option, report, when_unlocked
from polystate.cli.tables import Columns, count, say, show
from polystate_core.errors import Invalid
from polystate_core.listings import LockMode, Mending, NewState, StateRow


@click.group("state")
def states() -> None:
    """Create, list and read shared states."""


@states.command()
@click.argument("name")
@click.option(
    "--from", "source", type=click.File("rb"), metavar="FILE", help="Start from a copy of this file."
)
@click.option(
    "--at",
    metavar="URL",
    help="Adopt this file where it is: s3://BUCKET/KEY, az://ACCOUNT/CONTAINER/KEY or gs://BUCKET/KEY.",
)
@click.option(
    "--lock", type=click.Choice(get_args(LockMode)), help="How its s3 backend locks. Default: tflock."
)
@click.option("--dynamodb-table", metavar="TABLE", help="The backend's dynamodb_table.")
def create(
    name: str, source: BinaryIO | None, at: str | None, lock: LockMode | None, dynamodb_table: str | None
) -> None:
    """Create a state: empty, from a file, or on a file in S3, Azure or GCS.

    Repeated with the same NAME and --at, `--lock both` adds the lock that the state lacks.
    """
    if source and at is not None:
        raise click.UsageError("Give --from or --at, not both.")
    if at == "":
        raise click.UsageError("Give --at a URL, such as s3://BUCKET/KEY.")
    if (lock or dynamodb_table) and not (at or "").startswith("s3://"):
        raise click.UsageError("Give --at s3://BUCKET/KEY, which --lock and --dynamodb-table describe.")
    if source:
        if not (data := source.read()):
            raise Invalid(f"{source.name} is empty.", "Make the file with `terraform state pull`.")
        row = connect().import_state(name, data)
    else:
        existed = lock == "both" and any(each.name == name for each in connect().states())
        row = connect().create_state(NewState(name, at, lock or "tflock", dynamodb_table))
        if existed:
            say(f"State {name} now locks with a lock file and DynamoDB table {row.lock_table}.")
            return
    say(f"Created state {row.name}.")
    if known := connect().projects(name):
        say(f"The storage remembered it, so {count(len(known), 'project')} came back with all that they own.")
        if opened := connect().conflicts(name):
            say(f"So did {count(len(opened), 'conflict')}. See: polystate conflicts --state {name}")
    if row.adopting:
        say(f"Give each module an owner:  polystate admin adopt DIR... --state {name}")
        say(f"When all have one:          polystate admin state finish-adoption {name}")


@states.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the states."""
    columns: Columns[StateRow] = {
        "state": lambda row: row.name,
        "version": lambda row: row.version,
        "created": lambda row: row.created_at,
        "adopting": lambda row: "yes" if row.adopting else "no",
        "location": lambda row: row.location,
        "waits for put": lambda row: "yes" if row.waits_for_put else "no",
    }
    empty = "There is no state. Create one: polystate admin state create NAME"
    rows = connect().states()
    show(rows, columns, as_json=as_json, empty=empty, minor=("created",))
    for row in (each for each in rows if each.behind):
        say(f"The records and the storage differ. Run: polystate admin state mend {row.name}", err=True)


@states.command("set")
@click.argument("name")
@click.option(
    "--wait-for-put/--no-wait-for-put",
    "waits",
    default=None,
    help="Whether a write is answered only once the shared file holds it.",
)
def set_(name: str, waits: bool | None) -> None:
    """Have a state's writes wait for the shared file, for a tool that reads it from the storage."""
    if waits is None:
        raise click.UsageError("Give --wait-for-put or --no-wait-for-put.")
    row = connect().set_state(name, waits_for_put=waits)
    say(
        f"A write to state {name} is answered {'after' if row.waits_for_put else 'before'} the shared file is put."
    )


@states.command()
@click.argument("name")
def pull(name: str) -> None:
    """Print the shared file, secrets included."""
    sys.stdout.buffer.write(connect().pull_state(name))


@states.command()
@click.argument("name")
@lock_timeout_option
def rebuild(name: str, lock_timeout: float) -> None:
    """Write a lost or damaged shared file again from its history."""
    coordinator = connect()
    report(when_unlocked(lambda: coordinator.rebuild_state(name), lock_timeout))


@states.command()
@click.argument("name")
@click.option("--keep-records", is_flag=True, help="Keep the database's ownership, even if it is the older.")
@click.option("--dry-run", is_flag=True, help="Only show the preview.")
@options.approve_option
def mend(name: str, keep_records: bool, dry_run: bool, approved: bool) -> None:
    """After a restore from a backup, take ownership and published shares back from the storage.

    It changes no object, in the state or outside it.
    """
    coordinator = connect()
    preview = coordinator.mend_state(name, Mending(keep_records, dry_run=True))
    report(preview, dry_run=dry_run)
    if dry_run or preview.version is None:
        return
    if not approved:
        options.confirm("Mend it?", "The state was not mended.")
    coordinator.mend_state(name, Mending(keep_records))
    say(f"State {name} is mended.")


@states.command("finish-adoption")
@click.argument("name")
def finish_adoption(name: str) -> None:
    """From now on, treat what nobody owns as a leftover."""
    connect().finish_adoption(name)
    say(f"The adoption of state {name} is finished. Live objects that nobody owns now become conflicts.")
