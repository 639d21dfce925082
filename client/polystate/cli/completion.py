"""Shell completion."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the completion script for a shell.

    \b
    bash:  eval "$(polystate completion bash)"
    zsh:   eval "$(polystate completion zsh)"
    fish:  polystate completion fish | source
    """
    click.echo(_SHELLS[shell](ctx.find_root().command, {}, "polystate", "_POLYSTATE_COMPLETE").source())
