"""Fitting a table to a terminal's width.

Cells wrap between words, so that an address or an id stays whole for copying. If that is not enough, the minor
columns are left out. If that is not enough either, each row is written as a block, with a line for each cell.
"""

import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import click

_GAP = 2
_NARROWEST = 20  # a cell up to this wide is never wrapped, such as a time
_WIDEST_MINOR = 24  # a longer word in a minor column is broken, such as a branch's name


@dataclass
class _Column:
    name: str
    cells: list[str]
    wanted: int
    width: int  # at first, the least that will do
    is_minor: bool


def lay_out(
    names: Sequence[str], rows: Sequence[Sequence[str]], minor: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The lines, and the names of the columns whose contents are not among them."""
    room = shutil.get_terminal_size().columns
    every = [_column(name, [*cells], name in minor) for name, *cells in zip(names, *rows, strict=True)]
    blank = [each.name for each in every if {*each.cells} == {"-"}]
    columns, dropped = every, []
    for name in dict.fromkeys([*blank, *minor]):
        if _spare(columns, room) >= 0:
            break
        columns = [each for each in columns if each.name != name]
        dropped += [name] * (name not in blank)
    if (spare := _spare(columns, room)) < 0:
        return list(_blocks(every, room)), []
    for _ in range(spare):
        if wanting := [each for each in columns if each.width < each.wanted]:
            min(wanting, key=lambda each: (each.is_minor, each.width)).width += 1
    heading = click.style(next(_row(columns, [each.name.upper() for each in columns])), bold=True)
    return [
        heading,
        *(
            line
            for cells in zip(*(each.cells for each in columns), strict=True)
            for line in _row(columns, cells)
        ),
    ], dropped


def _column(name: str, cells: list[str], is_minor: bool) -> _Column:
    wanted = max(map(_width, [name, *cells]))
    longest = max((_width(word) for cell in cells for word in cell.split(" ")), default=0)
    least = max(_NARROWEST, min(longest, _WIDEST_MINOR) if is_minor else longest)
    return _Column(name, cells, wanted, min(wanted, least), is_minor)


def _spare(columns: Sequence[_Column], room: int) -> int:
    return room - sum(each.width + _GAP for each in columns) + _GAP


def _row(columns: Sequence[_Column], cells: Sequence[str]) -> Iterator[str]:
    wrapped = (_wrap(cell, each.width) for each, cell in zip(columns, cells, strict=True))
    for parts in zip_longest(*wrapped, fillvalue=""):
        padded = (
            part + " " * (each.width + _GAP - _width(part)) for each, part in zip(columns, parts, strict=True)
        )
        yield "".join(padded).rstrip()


def _blocks(columns: Sequence[_Column], room: int) -> Iterator[str]:
    indent = max(len(each.name) for each in columns) + _GAP
    for number in range(len(columns[0].cells)):
        yield from [""] * bool(number)
        for column in (each for each in columns if each.cells[number] != "-"):
            name, cell = column.name.upper(), column.cells[number]
            if max(map(_width, cell.split(" "))) > room - indent:
                yield from [name, *_wrap(cell, room)]
            else:
                for label, line in zip_longest([name], _wrap(cell, room - indent), fillvalue=""):
                    yield label.ljust(indent) + line


def _wrap(text: str, width: int) -> list[str]:
    """Not textwrap's, which counts characters and not the cells that they fill."""
    lines, used = [""], -1
    for word in text.split(" "):
        if 0 <= used < width - _width(word):
            lines[-1], used = f"{lines[-1]} {word}", used + 1 + _width(word)
            continue
        lines += [""] * (used > 0)
        used = 0
        for char in word:
            if used + _width(char) > width:
                lines.append("")
                used = 0
            lines[-1], used = lines[-1] + char, used + _width(char)
    return lines


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(each) else 2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in text
    )
