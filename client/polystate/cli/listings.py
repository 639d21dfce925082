"""The commands that show who owns what, and what happened."""

import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import click

from polystate.cli import options, tables
from polystate.cli.options import before_option, connect, json_option, limit_option, state_option
from polystate.cli.tables import Columns, say, show
from polystate_core.errors import Refused
from polystate_core.listings import (
    ConflictRow,
    DriftRow,
    EventRow,
    LeftoverRow,
    OwnerRow,
    ProjectRow,
    RunRow,
    VersionRow,
)
from polystate_core.rules.events import Period
from polystate_core.shares import ALL

T = TypeVar("T")

_project_option = click.option("--project", metavar="NAME", help="Only this project's.")
_ADDRESSES_SHOWN = 5
_CSV_FIELDS = ("id", "at", "kind", "actor", "state", "project", "address", "run", "detail")


def _sees_all(state: str) -> bool:
    """A team's token sees only its own projects' rows, so it cannot speak for the state."""
    return connect(state).identity().role in ("admin", "auditor")


def _whose(state: str) -> str:
    return f"State {state} has" if _sees_all(state) else f"Your projects in state {state} have"


def _yours(state: str) -> str:
    return "" if _sees_all(state) else " of yours"


def _who(actor: str) -> str:
    """A terminal has no room for a token's id."""
    return re.sub("#[0-9a-f]+$", "", actor) if sys.stdout.isatty() else actor


def _outputs(names: list[str] | None) -> str:
    return "" if names is None else f" ({'all outputs' if ALL in names else ' '.join(names) or 'no output'})"


def _sharing(row: OwnerRow) -> str:
    facts = {
        f"shared ({row.share}) with": row.shared_with,
        "used by": [name + _outputs(row.reads.get(name)) for name in row.used_by],
        "no longer shared with": row.cut_off,
        "to plan again:": row.needs_plan,
        "offered to": row.offered_to,
    }
    return "; ".join(f"{words} {', '.join(names)}" for words, names in facts.items() if names)


@click.command()
@click.argument("address", required=False)
@state_option
@json_option
def owners(address: str | None, state: str, as_json: bool) -> None:
    """Show who owns what, since when, and who uses it.

    With ADDRESS, show the claim that covers it, or the claims under it.
    """
    columns: Columns[OwnerRow] = {
        "address": lambda row: row.address,
        "project": lambda row: row.project,
        "repo": lambda row: row.repo,
        "since": lambda row: row.since,
        "objects": lambda row: row.objects,
        "sharing": _sharing,
    }
    empty = f"Nobody owns {address or 'anything'} in state {state}."
    show(
        connect(state).owners(state, address), columns, as_json=as_json, empty=empty, minor=("repo", "since")
    )


def _standing(row: ProjectRow) -> list[str]:
    flags = {"retired": row.retired, "ejected": bool(row.ejected_by)}
    flags |= {"needs a plan": row.needs_plan, "stale outputs": row.outputs_stale}
    flags |= {f"{address} no longer shared": True for address in row.lost_shares}
    return [words for words, holds in flags.items() if holds]


@click.command()
@state_option
@click.option("--pending", is_flag=True, help="Only those that must plan again, in the order to apply them.")
@json_option
def projects(state: str, pending: bool, as_json: bool) -> None:
    """List a state's projects, with what each owns and uses."""
    columns: Columns[ProjectRow] = {
        "project": lambda row: row.name,
        "repo": lambda row: row.repo,
        "status": _standing,
        "uses": lambda row: row.uses,
        "owns": lambda row: row.claims,
    }
    rows = connect(state).projects(state, pending=pending)
    show(
        rows,
        columns,
        as_json=as_json,
        empty=lambda: f"State {state} has no {'pending ' * pending}project{_yours(state)}.",
        minor=("repo", "owns"),
    )
    for cycle in dict.fromkeys(", ".join(row.cycle) for row in rows if row.cycle):
        say(
            f"These use each other's shares in a cycle: {cycle}. Apply them in turn until none is pending.",
            err=True,
        )


@click.command()
@state_option
@click.option("--check", is_flag=True, help="Exit with 3 while any project has drift.")
@json_option
def drift(state: str, check: bool, as_json: bool) -> None:
    """Show what each project's plans found changed outside Terraform, and when they looked."""
    columns: Columns[DriftRow] = {
        "project": lambda row: row.project,
        "checked": lambda row: row.checked_at,
        "status": lambda row: ["drifted"] * bool(row.addresses) + ["overdue"] * row.overdue or "in step",
        "addresses": lambda row: row.addresses,
    }
    rows = connect(state).drift(state)
    show(
        rows,
        columns,
        as_json=as_json,
        empty=lambda: f"No project{_yours(state)} owns anything in state {state}.",
    )
    if overdue := sum(row.overdue for row in rows):
        count = tables.count(overdue, "project")
        say(
            f"Not checked lately: {count}. To check one, run in its repo: polystate plan -refresh-only",
            err=True,
        )
    if check and (drifted := sum(bool(row.addresses) for row in rows)):
        say(f"{_whose(state)} drift in {tables.count(drifted, 'project')}.", err=True)
        click.get_current_context().exit(Refused.exit_code)


def _describe(row: ConflictRow) -> str:
    def text(value: object) -> str:
        return tables.cell(value, terminal=sys.stdout.isatty())

    facts = [
        (
            "seen",
            f"{tables.count(row.count, 'time')}, first {text(row.first_seen)}, last {text(row.last_seen)}",
        )
    ]
    for side in [*row.sides[:1], *row.branches[1:], *row.sides[1:]]:
        origin = {"repo": side.repo, "branch": side.branch, "commit": side.commit, "CI": side.ci_url}
        known = [f"{name} {value}" for name, value in origin.items() if value]
        facts.append(("side", ", ".join([side.project, *known])))
    facts += [("or" if index else "to end it", command) for index, command in enumerate(row.commands)]
    if row.status == "resolved":
        facts.append(("resolved", ": ".join(filter(None, [f"by {row.resolved_by}", row.note]))))
    title = click.style(text(f"#{row.id} {row.kind} {row.address}".rstrip()) + f" ({row.status})", bold=True)
    return "\n".join(
        [title, f"  {text(row.detail)}", *(f"  {name:<10} {text(value)}" for name, value in facts)]
    )


@click.command()
@state_option
@click.option("--all", "everything", is_flag=True, help="Include resolved conflicts.")
@click.option("--check", is_flag=True, help="Exit with 3 while any conflict is open.")
@json_option
def conflicts(state: str, everything: bool, check: bool, as_json: bool) -> None:
    """Show open conflicts, with both sides and the commands that end each."""
    rows = connect(state).conflicts(state, status="all" if everything else "open")
    if as_json:
        tables.write_json(rows)
    elif rows:
        click.echo("\n\n".join(map(_describe, rows)))
    else:
        say(f"{_whose(state)} no {'' if everything else 'open '}conflict.", err=True)
    if check and (still_open := sum(row.status == "open" for row in rows)):
        say(f"{_whose(state)} {tables.count(still_open, 'open conflict')}.", err=True)
        click.get_current_context().exit(Refused.exit_code)


def _age(row: LeftoverRow) -> str:
    seconds = max(0, int((datetime.now(UTC) - row.since).total_seconds()))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= size), f"{seconds}s")


@click.command()
@state_option
@json_option
def leftovers(state: str, as_json: bool) -> None:
    """List what no checkout declares any more, and what will become of it."""
    columns: Columns[LeftoverRow] = {
        "address": lambda row: row.address,
        "kind": lambda row: row.kind,
        "owner": lambda row: row.owner,
        "age": _age,
        "verdict": lambda row: row.verdict,
        "due": lambda row: row.due,
        "reason": lambda row: row.reason,
    }
    show(
        connect(state).leftovers(state),
        columns,
        as_json=as_json,
        empty=lambda: f"{_whose(state)} no leftover.",
        minor=("reason", "age", "due"),
    )


def _page(rows: Iterable[T], limit: int, cursor: str) -> Iterator[T]:
    """The first `limit` rows. If there are more, say how to go on."""
    last = None
    for index, row in enumerate(rows):
        if limit and index == limit:
            hint = f"Older rows follow: add --before {last}, or --limit 0 for all."
            click.get_current_context().call_on_close(partial(say, hint, err=True))
            return
        last = getattr(row, cursor)
        yield row


def _one_more(limit: int) -> int | None:
    return limit + 1 if limit else None


def _previews(row: RunRow) -> str:
    found = [f"of {row.with_plan}"] if row.with_plan else []
    return "; ".join([*found, *(f"{each.project}: {each.words}" for each in row.consumers)])


@click.command()
@state_option
@_project_option
@click.option("--active", is_flag=True, help="Only running and waiting runs.")
@limit_option
@before_option
@json_option
def runs(state: str, limit: int, as_json: bool, **filters: Any) -> None:
    """List runs, newest first."""
    columns: Columns[RunRow] = {
        "number": lambda row: row.number,
        "id": lambda row: row.id,
        "project": lambda row: row.project,
        "command": lambda row: row.command,
        "status": lambda row: row.status,
        "opened": lambda row: row.created_at,
        "actor": lambda row: _who(row.actor),
        "branch": lambda row: row.branch,
        "waiting for": lambda row: row.waiting_for,
        "previews": _previews,
    }
    rows = connect(state).runs(state, limit=_one_more(limit), **filters)
    show(
        _page(rows, limit, "number"),
        columns,
        as_json=as_json,
        empty="No run matches.",
        minor=("number", "branch", "actor", "opened", "command"),
    )


def _changes(row: VersionRow) -> list[str]:
    marked = (("+", row.added), ("~", row.changed), ("-", row.removed))
    changes = [mark + address for mark, addresses in marked for address in addresses]
    if sys.stdout.isatty() and len(changes) > _ADDRESSES_SHOWN + 1:
        return [*changes[:_ADDRESSES_SHOWN], f"and {len(changes) - _ADDRESSES_SHOWN} more (see --json)"]
    return changes


@click.command()
@state_option
@_project_option
@limit_option
@before_option
@json_option
def history(state: str, limit: int, as_json: bool, **filters: Any) -> None:
    """List a state's versions, newest first, with what each added (+), changed (~) and removed (-)."""
    columns: Columns[VersionRow] = {
        "version": lambda row: row.version,
        "time": lambda row: row.at,
        "kind": lambda row: f"{row.kind} (expired)" if row.expired else row.kind,
        "actor": lambda row: _who(row.actor),
        "project": lambda row: row.project,
        "repo": lambda row: row.repo,
        "commit": lambda row: row.commit[:12],
        "changes": _changes,
    }
    rows = connect(state).history(state, limit=_one_more(limit), **filters)
    show(
        _page(rows, limit, "version"),
        columns,
        as_json=as_json,
        empty="No version matches.",
        minor=("repo", "commit", "actor", "kind", "time"),
    )


def _with_address(row: EventRow) -> str:
    return row.detail if (row.address or "") in row.detail else f"{row.address} {row.detail}".strip()


@click.command()
@click.option("--state", metavar="NAME", help=f"{options.STATE_HELP} With none, every state.")
@click.option("--all-states", is_flag=True, help="Ignore POLYSTATE_STATE and polystate.toml.")
@_project_option
@click.option("--address", metavar="ADDRESS", help="Only events at, under or above this address.")
@click.option("--actor", metavar="NAME", help="Only this actor's. A token's name finds all that bear it.")
@click.option("--kind", metavar="KIND", help="Only this kind or family, such as conflict.opened or claim.")
@click.option("--run", metavar="ID", help="Only this run's.")
@click.option("--since", type=options.MOMENT, help="From this time on: 2026-03-01, 2026-03-01T14:00Z or 7d.")
@click.option(
    "--until", type=options.MOMENT, help="Before this time. The same as --since: that whole minute or day."
)
@limit_option
@before_option
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
def audit(
    state: str | None,
    all_states: bool,
    since: Period | None,
    until: Period | None,
    limit: int,
    as_json: bool,
    as_csv: bool,
    **filters: Any,
) -> None:
    """Search the audit trail, newest first."""
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    if all_states and state is not None:
        raise click.UsageError("Give --state or --all-states, not both.")
    if not all_states:
        state = options.default_state(state)
    filters |= {
        "since": since and since.start,
        "until": until and (until.end if until == since else until.start),
    }
    rows = _page(connect(state).audit(limit=_one_more(limit), state=state, **filters), limit, "id")
    apart: Columns[EventRow] = {"address": lambda row: row.address, "detail": lambda row: row.detail}
    columns: Columns[EventRow] = {
        "id": lambda row: row.id,
        "time": lambda row: row.at,
        "kind": lambda row: row.kind,
        "actor": lambda row: _who(row.actor),
        **({} if state else {"state": lambda row: row.state}),
        "project": lambda row: row.project,
        **({"detail": _with_address} if sys.stdout.isatty() else apart),
    }
    if as_csv:
        tables.write_csv(rows, _CSV_FIELDS)
    else:
        show(
            rows,
            columns,
            as_json=as_json,
            empty=f"No event matches{f' in state {state}' if state else ''}.",
            minor=("id", "time"),
        )
