"""`polystate serve` and `polystate migrate`."""

import logging
import shlex
from pathlib import Path

import click

from polystate_coordinator import cache, logs, server
from polystate_coordinator.records import schema
from polystate_coordinator.services.access import tokens
from polystate_coordinator.services.admin import checks
from polystate_coordinator.settings import Settings
from polystate_coordinator.stack import Stack

log = logging.getLogger(__name__)


def checked_stack() -> Stack:
    """The stack that the settings describe, with its schema up to date, or the reason why it cannot work."""
    logs.configure()
    cache.use_one_heap()
    stack = Stack(Settings.from_env())
    stack.check_database()
    schema.migrate(stack.database)
    checks.before_start(stack)
    return stack


@click.command()
def migrate() -> None:
    """Bring the database's schema up to date, and check the other settings."""
    checked_stack()
    click.echo("The schema is up to date.")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option(
    "--port", type=click.IntRange(0, 65535), envvar="PORT", default=8470, help="Default: PORT, then 8470."
)
@click.option("--processes", type=click.IntRange(1, 64), default=1, show_default=True)
def serve(host: str, port: int, processes: int) -> None:
    """Run the coordinator. With no settings it keeps everything in one private folder."""
    stack = checked_stack()
    listener = server.listen(host, port)
    if 0 < len(stack.settings.admin_token) < 20:
        log.warning("POLYSTATE_ADMIN_TOKEN is short enough to be guessed. Use 20 random characters or more.")
    token_file = stack.settings.folder / "admin-token"
    tokens.ensure_admin(stack, lambda token: _store(token_file, token))
    stack.database.close()

    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    click.echo(f"polystate is listening on {url}, with its console at {url}/console/")
    if token_file.exists() and not stack.settings.admin_token:
        click.echo("To act as its admin, run:")
        click.echo(f"  export POLYSTATE_URL={url} POLYSTATE_TOKEN=$(cat {shlex.quote(str(token_file))})")
    server.Server(stack.settings, listener, processes).run()


def _store(path: Path, token: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    path.write_text(f"{token}\n")
