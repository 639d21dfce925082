"""`polystate admin token` and `polystate admin oidc`: who may call."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import get_args

import click

from polystate.cli import options
from polystate.cli.options import connect, json_option, state_option
from polystate.cli.tables import Columns, say, show
from polystate_core.errors import Refused
from polystate_core.listings import NewToken, Role, TokenRow
from polystate_core.logins import DEFAULT_AUDIENCE, BindingRow, NewBinding, Provider
from polystate_core.rules.coverage import is_pattern, only_name


@click.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command()
@click.option("--role", type=click.Choice(get_args(Role)), required=True)
@click.option(
    "--state", "states", multiple=True, metavar="NAME", help=f"For apply and plan. {options.STATE_HELP}"
)
@click.option("--project", "projects", multiple=True, metavar="NAME", help="For apply and plan: the project.")
@click.option("--name", default="", help="Whose it is, for the audit trail and for `revoke --name`.")
@click.option(
    "--expires-in", type=options.DURATION, help="Its lifetime, such as 12h or 90d. Default: no end."
)
def create(
    role: Role, states: tuple[str, ...], projects: tuple[str, ...], name: str, expires_in: float | None
) -> None:
    """Make a token and print it. It cannot be shown again.

    --state and --project can be repeated, or be patterns such as 'dns-*'. The token covers each of the projects
    in each of the states.
    """
    if role in ("apply", "plan") and len(states) < 2 and not any(map(is_pattern, states)):
        states = (options.required_state(next(iter(states), None)),)
    # One name goes in the field that every coordinator knows.
    state, project = only_name(states), only_name(projects)
    seconds = None if expires_in is None else math.ceil(expires_in)
    asked = NewToken(
        role, state, project, name, seconds, [*states] * (not state), [*projects] * (not project)
    )
    issued = connect().create_token(asked)
    say("\n".join([*issued.notes, f"Created token {issued.id}. It is shown only this once."]), err=True)
    click.echo(issued.token)


def _status(row: TokenRow) -> str:
    if row.revoked_at:
        return "revoked"
    return "expired" if row.expires_at and row.expires_at <= datetime.now(UTC) else "valid"


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    columns: Columns[TokenRow] = {
        "id": lambda row: row.id,
        "name": lambda row: row.name,
        "role": lambda row: row.role,
        "state": lambda row: row.states or row.state,
        "project": lambda row: row.projects or row.project,
        "created": lambda row: row.created_at,
        "expires": lambda row: row.expires_at,
        "status": _status,
    }
    show(
        connect().tokens(), columns, as_json=as_json, empty="There is no token.", minor=("created", "expires")
    )


@token.command()
@click.argument("token_id", metavar="[ID]", required=False)
@click.option("--name", help="Every token of this name, in place of an ID.")
def revoke(token_id: str | None, name: str | None) -> None:
    """End a token or all of a person's, with their runs and console sign-ins.

    The runs lose their locks, and what they still upload is kept aside.
    """
    if (token_id is None) == (name is None):
        raise click.UsageError("Give a token's ID, or else --name.")
    coordinator = connect()
    if name is None:
        rows, alike = [coordinator.revoke_token(token_id or "")], []
    else:
        # Listed first, since the caller's own token may be among the revoked.
        everyone = []
        with suppress(Refused):  # the next refusal names the role that is needed
            everyone = coordinator.tokens()
        rows = coordinator.revoke_tokens(name)
        valid = {row.name for row in everyone if _status(row) == "valid"} - {row.name for row in rows}
        alike = sorted(each for each in valid if name.strip().casefold() in each.casefold())
    for row in rows:
        say(f"Revoked token {row.id} ({row.name}).")
    if not rows:
        say("Every token of that name was revoked already.")
    if alike:
        say(f"Tokens with a name like it are still valid: {', '.join(alike)}", err=True)


@click.group()
def oidc() -> None:
    """Let CI jobs log in with no stored secret."""


@oidc.command()
@click.argument("project")
@state_option
@click.option("--provider", type=click.Choice(get_args(Provider)), required=True)
@click.option("--repo-id", required=True, metavar="N", help="GitHub's repository id, or GitLab's project id.")
@click.option("--apply-branch", "branches", multiple=True, metavar="NAME", help="May apply. Can be repeated.")
@click.option("--environment", metavar="NAME", help="Only jobs that deploy to it, at the CI host, may apply.")
@click.option("--protected", is_flag=True, help="A branch may apply only while the CI host protects it.")
@click.option("--issuer", metavar="URL", help="For GitHub Enterprise or a GitLab of your own.")
@click.option("--audience", default=DEFAULT_AUDIENCE, show_default=True, help="What its ID tokens are for.")
def bind(
    project: str,
    state: str,
    provider: Provider,
    repo_id: str,
    branches: tuple[str, ...],
    environment: str | None,
    protected: bool,
    issuer: str | None,
    audience: str,
) -> None:
    """Bind a repo to a project: any branch may plan, named branches may apply.

    Binding it again replaces the branches and the conditions.
    """
    if not (repo_id.isascii() and repo_id.isdigit()):
        raise click.UsageError("--repo-id takes the repo's number, since its name can pass to someone else.")
    asked = NewBinding(
        state, project, provider, repo_id, list(branches), issuer, audience, environment, protected
    )
    row = connect().bind(asked)
    say(
        f"Binding {row.id}: every branch of repo {row.repo_id} at {row.issuer} may plan {project}; {row.who_applies}."
    )


@oidc.command("list")
@json_option
def list_bindings(as_json: bool) -> None:
    """List the bindings."""
    columns: Columns[BindingRow] = {
        "id": lambda row: row.id,
        "state": lambda row: row.state,
        "project": lambda row: row.project,
        "provider": lambda row: row.provider,
        "issuer": lambda row: row.issuer,
        "repo id": lambda row: row.repo_id,
        "audience": lambda row: row.audience,
        "apply branches": lambda row: row.apply_branches,
        "environment": lambda row: row.environment,
        "protected only": lambda row: "yes" if row.protected else "no",
    }
    show(
        connect().bindings(),
        columns,
        as_json=as_json,
        empty="There is no binding.",
        minor=("audience", "issuer", "provider"),
    )


@oidc.command()
@click.argument("binding", metavar="ID", type=options.NUMBER)
def unbind(binding: int) -> None:
    """Remove a binding, and revoke the tokens that its jobs hold."""
    row = connect().unbind(binding)
    say(f"Repo {row.repo_id} at {row.issuer} can no longer log in to {row.project}.")
