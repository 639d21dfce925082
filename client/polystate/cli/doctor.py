"""`polystate doctor`."""

import sys
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from polystate.cli.options import connect
from polystate.cli.tables import count, printable, say
from polystate_core.doctor import examination
from polystate_core.errors import Invalid, TooLarge
from polystate_core.findings import Report

_MOST_MB = 1024
_ADDRESSES_SHOWN = 20


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--state", metavar="NAME", help="Examine a state that the coordinator serves instead.")
@click.option(
    "--json", "-json", "as_json", is_flag=True, help="Print the addresses and the findings as JSON."
)
@click.option("--fix", is_flag=True, help="Make the safe repairs. Needs --out.")
@click.option(
    "--promote", multiple=True, metavar="ADDRESS", help="With --fix: make its deposed object current."
)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FILE", help="A new file for the repaired state."
)
def doctor(
    file: BinaryIO | None,
    state: str | None,
    as_json: bool,
    fix: bool,
    promote: tuple[str, ...],
    out: Path | None,
) -> None:
    """Explain and mend a damaged state file, offline. FILE may be - for standard input."""
    if (file is None) == (state is None):
        raise click.UsageError("Give a FILE, or --state NAME.")
    if fix != (out is not None) or (promote and not fix):
        raise click.UsageError("--fix and --out go together, and --promote needs both.")
    if file is None:
        if fix:
            raise click.UsageError(
                "--fix works on a file. Sweeps mend a served state, and `state push` a project's part."
            )
        _show(connect(state).examine(state or ""), as_json=as_json)
        return
    data = file.read(_MOST_MB * 2**20 + 1)
    if len(data) > _MOST_MB * 2**20:
        raise TooLarge(f"The file is larger than the limit of {_MOST_MB} MB.")
    report = examination.examine(data)
    if out is None:
        _show(report, as_json=as_json)
        return
    repair = examination.repair(data, promote)
    _write_new(out, repair.data)
    _show(report, as_json=as_json)
    for line in repair.done:
        say(line, err=as_json)
    if not repair.done:
        say(f"Nothing was repaired, so {out} differs only in its serial.", err=as_json)
        return
    say(f"Wrote {out} with serial {repair.serial}. To use it, run: terraform state push {out}", err=as_json)


def _write_new(path: Path, data: bytes) -> None:
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        raise Invalid(
            f"{path} exists, and the doctor overwrites nothing.", "Give --out a new name."
        ) from None
    path.write_bytes(data)


def _show(report: Report, *, as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
        return
    say(
        f"Format {report.format}, {count(len(report.addresses), 'instance')}, {count(len(report.findings), 'finding')}."
    )
    alike: dict[tuple[str, str, str], list[str]] = {}
    for finding in report.findings:
        alike.setdefault((finding.kind, finding.breaks, finding.remedy), []).append(finding.address)
    for (kind, breaks, remedy), addresses in alike.items():
        more = [f"and {len(addresses) - _ADDRESSES_SHOWN} more (see --json)"] * (
            len(addresses) > _ADDRESSES_SHOWN
        )
        lines = [
            *filter(None, addresses[:_ADDRESSES_SHOWN]),
            *more,
            f"Problem: {breaks}",
            f"Remedy:  {remedy}",
        ]
        click.echo("\n  ".join([f"\n{click.style(kind, bold=True)}", *map(printable, lines)]))
