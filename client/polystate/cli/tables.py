"""Rows as a table, as JSON and as CSV. What users wrote stays text in each."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import TypeVar

import click
import msgspec

Row = TypeVar("Row", bound=msgspec.Struct)
Columns = Mapping[str, Callable[[Row], object]]

# Control characters, line separators and the marks that reorder text.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
_ROWS_ALIGNED_AT_ONCE = 2000


def printable(text: str) -> str:
    """The text, with whatever a terminal would act on spelt out as an escape."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: str, *, err: bool = False) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def cell(value: object, *, terminal: bool) -> str:
    match value:
        case None | "" | []:
            return "-"
        case datetime() if terminal:
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        case list():
            return printable((", " if terminal else ",").join(value))
        case _:
            return printable(str(value))


def show(
    rows: Iterable[Row],
    columns: Columns[Row],
    *,
    as_json: bool,
    empty: str | Callable[[], str],
    minor: Sequence[str] = (),
) -> None:
    """On a terminal, fitted to its width: the `minor` columns give way, in that order.

    In a pipe, one line to a row with tabs between the cells.
    """
    if as_json:
        write_json(rows)
        return
    terminal = sys.stdout.isatty()
    cells = ([cell(value(row), terminal=terminal) for value in columns.values()] for row in rows)
    batch, left_out = list(islice(cells, _ROWS_ALIGNED_AT_ONCE)), dict[str, None]()
    if not batch:
        say(empty if isinstance(empty, str) else empty(), err=True)
    elif not terminal:
        batch.insert(0, [name.upper() for name in columns])
    while batch:
        if terminal:
            from polystate.cli import fitting

            lines, dropped = fitting.lay_out([*columns], batch, minor)
            left_out |= dict.fromkeys(dropped)
        click.echo("\n".join(lines if terminal else map("\t".join, batch)))
        batch = list(islice(cells, _ROWS_ALIGNED_AT_ONCE))
    if left_out:
        click.secho(f"No room for: {', '.join(left_out)}. See --json.", dim=True, err=True)


def write_json(rows: Iterable[msgspec.Struct]) -> None:
    """One array with a row on each line, written as the rows arrive."""
    out, separator = sys.stdout.buffer, b"\n"
    rows = iter(rows)
    row = next(rows, None)  # so that a refused request prints nothing
    out.write(b"[")
    while row is not None:
        text = msgspec.json.encode(row).decode()
        if not text.isprintable():
            text = re.sub(_UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", text)
        out.write(separator + text.encode())
        separator, row = b",\n", next(rows, None)
    out.write(b"]\n" if separator == b"\n" else b"\n]\n")
    out.flush()


def write_csv(rows: Iterable[Row], fields: Sequence[str]) -> None:
    import codecs
    import csv

    rows = iter(rows)
    first = list(islice(rows, 1))  # so that a refused request prints nothing
    writer = csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer), quoting=csv.QUOTE_ALL)
    writer.writerow(fields)
    for part in (first, rows):
        writer.writerows([_inert(getattr(row, name)) for name in fields] for row in part)
    sys.stdout.flush()


def _inert(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = "" if value is None or value == "" else cell(value, terminal=False)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
