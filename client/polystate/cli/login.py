"""`polystate login`, `logout` and `whoami`: keeping a person's token for a coordinator."""

import os
import re
import shlex
import sys
from contextlib import closing

import click
import msgspec

from polystate import _credentials
from polystate._http import ci_identity
from polystate.cli.options import connect
from polystate.cli.tables import cell, say
from polystate.coordinator import Coordinator
from polystate_core.errors import Invalid, Unauthenticated
from polystate_core.listings import Identity
from polystate_core.rules.coverage import Coverage

_MOST_BYTES = 4096
_NOT_STORED = "Nothing was stored."
_ANY_WORDS = {"allow_extra_args": True}


def _refuse_arguments(command: str) -> None:
    if click.get_current_context().args:  # they are not repeated: one may be a token
        raise Invalid(
            f"`polystate {command}` takes no argument.",
            "POLYSTATE_URL names the coordinator, and `login` asks for the token or reads standard input.\n"
            f"For a registry or HCP Terraform, run: terraform {command}",
        )


def _comes_first() -> str:
    if os.environ.get("POLYSTATE_TOKEN", "").strip():
        return "POLYSTATE_TOKEN"
    return "the CI job's identity" if ci_identity.is_available() else ""


def _rights(identity: Identity) -> str:
    states = identity.states or [identity.state or ""]  # a coordinator of protocol 1 names only one
    covered = Coverage(states, identity.projects or [identity.project or ""])
    return f"{identity.role}, for {covered if all(states) else 'every state'}"


def _given_token(url: str) -> str:
    if sys.stdin and sys.stdin.isatty():
        text: str = click.prompt(f"Token for {url}", hide_input=True, err=True)
    else:
        text = sys.stdin.buffer.read(_MOST_BYTES).decode("utf-8-sig", "replace") if sys.stdin else ""
    if not re.fullmatch(r"[ -~]+", text.strip()):
        raise Invalid(
            "That is not a token: it must be one line of plain characters."
            if text.strip()
            else "No token was given.",
            f"{_NOT_STORED}\nRun this on a terminal, or give the token alone on standard input, in UTF-8.",
        )
    return text.strip()


@click.command(context_settings=_ANY_WORDS)
def login() -> None:
    """Check a token, and store it for the coordinator at POLYSTATE_URL.

    It asks for the token, or reads it from standard input.
    """
    _refuse_arguments("login")
    url = connect().url
    _credentials.read()  # so that nobody types a token only to hear that the file is damaged
    token = _given_token(url)
    try:
        with closing(Coordinator(url, token)) as coordinator:
            identity = coordinator.identity()
    except Unauthenticated as failure:
        raise Unauthenticated(
            failure.message,
            f"{_NOT_STORED}\nCheck that the token is for {url}, or ask an admin for a new one.",
        ) from None
    _credentials.store(url, token)
    say(f"Logged in to {url} as {identity.actor}: {_rights(identity)}.")
    say(f"The token is in {_credentials.path()}, which only you can read.")
    if first := _comes_first():
        say(f"It is not used here yet, because {first} comes first.", err=True)


@click.command(context_settings=_ANY_WORDS)
def logout() -> None:
    """Remove the stored token of the coordinator at POLYSTATE_URL."""
    _refuse_arguments("logout")
    url = connect().url
    if _credentials.remove(url):
        say(f"Logged out of {url}. The token itself stays valid until it expires or an admin revokes it.")
    else:
        others = ", ".join(_credentials.read())
        say(
            f"No token is stored for {url}.{f' There is one for {others}: set POLYSTATE_URL to that.' * bool(others)}"
        )
    if first := _comes_first():
        say(f"Commands here still have {first}.", err=True)


@click.command()
@click.option("--json", "-json", "as_json", is_flag=True, help="Print an object.")
def whoami(as_json: bool) -> None:
    """Show who the coordinator takes you for, and what you may do."""
    coordinator = connect()
    identity, source = coordinator.identity(), _comes_first() or str(_credentials.path())
    if as_json:
        whole = msgspec.structs.asdict(identity) | {"url": coordinator.url, "source": source}
        click.echo(msgspec.json.format(msgspec.json.encode(whole)))
    else:
        facts = {
            "actor": identity.actor,
            "role": _rights(identity),
            "coordinator": coordinator.url,
            "token from": source,
        }
        if identity.expires_at:
            facts["expires"] = cell(identity.expires_at, terminal=sys.stdout.isatty())
        say("\n".join(f"{name:<12} {value}" for name, value in facts.items()))
    if not _comes_first() and _credentials.path().stat().st_mode & 0o077:
        say(f"Others can read that file. Run: chmod 600 {shlex.quote(source)}", err=True)
