"""`polystate admin jobs` and `polystate admin job`: seeing background work, and settling what failed."""

from typing import Any

import click

from polystate.cli import options
from polystate.cli.options import connect, json_option
from polystate.cli.tables import Columns, say, show
from polystate_core.listings import JobRow


@click.command()
@click.option("--failing", is_flag=True, help="Only jobs whose last attempt failed.")
@options.limit_option
@options.before_option
@json_option
def jobs(limit: int, as_json: bool, **filters: Any) -> None:
    """List background jobs, newest first."""
    columns: Columns[JobRow] = {
        "id": lambda row: row.id,
        "job": lambda row: row.name,
        "subject": lambda row: row.subject,
        "status": lambda row: row.status,
        "attempts": lambda row: row.attempts,
        "created": lambda row: row.created_at,
        "error": lambda row: row.error,
        "what": lambda row: row.description,
    }
    rows = connect().jobs(limit=limit or None, **filters)
    show(
        rows,
        columns,
        as_json=as_json,
        empty="No job matches.",
        minor=("subject", "job", "created", "attempts"),
    )


@click.group()
def job() -> None:
    """Retry or dismiss a failing job."""


@job.command()
@click.argument("number", metavar="ID", type=options.NUMBER)
def retry(number: int) -> None:
    """Try a failing job again now, with all its attempts."""
    say(f"Job {number} is queued again: {connect().retry_job(number).description}.")


@job.command()
@click.argument("number", metavar="ID", type=options.NUMBER)
def dismiss(number: int) -> None:
    """Give a failing job up. A webhook's event is then never sent."""
    say(f"Job {number} is dismissed: {connect().dismiss_job(number).description}.")
