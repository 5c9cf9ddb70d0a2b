"""Prints a report: styled by rich on a terminal, plain when piped, or as JSON."""

from __future__ import annotations

import functools
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from fastonnx._reports.blocks import (
    BAR_WIDTH,
    GAP,
    LINE_WIDTH,
    Block,
    Column,
    Line,
    Table,
    cell_formats,
    column_widths,
    plain_lines,
    safe_rows,
)
from fastonnx._reports.text import as_text, safe

if TYPE_CHECKING:
    from rich.console import Console

MAX_STYLED_ROWS = 1000  # rich takes about a millisecond a row
BESIDE_BAR = 60  # columns that the rest of its row needs


@functools.cache
def _console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def _bar(share: float) -> str:
    """A bar for a share between 0 and 1. On a narrow terminal it is shorter, or the names would have no room."""
    width = min(BAR_WIDTH, max(_console().width - BESIDE_BAR, 0))
    if not _console().encoding.startswith("utf"):
        return "#" * round(share * width)
    whole, eighths = divmod(round(share * width * 8), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths]).rstrip()


def print_json(report: object) -> None:
    """One line of ASCII: everything else is escaped."""
    import json

    sys.stdout.write(json.dumps(report, default=as_text, allow_nan=False) + "\n")


def print_line(text: str = "", style: str = "", unstyled: str = "") -> None:
    if style and sys.stdout.isatty():
        _console().print(safe(text), style=style, soft_wrap=True, end="")
        text = ""
    print(safe(text + unstyled))


def print_blocks(blocks: Iterable[Block]) -> None:
    width = min(shutil.get_terminal_size().columns, LINE_WIDTH)
    for block in blocks:
        if isinstance(block, Line):
            print_line(*block)
        elif isinstance(block, Table) and 0 < len(block.rows) <= MAX_STYLED_ROWS and sys.stdout.isatty():
            _print_table(block.with_bars(map(_bar, block.shares)))
        else:
            sys.stdout.write("".join([f"{line}\n" for line in plain_lines(block, width)]))


def _print_table(table: Table) -> None:
    cells = safe_rows(table)
    widths = column_widths(table, cells)
    if table.stacks and sum(widths) + len(GAP) * (len(widths) - 1) > _console().width:
        _print_stacked(table, cell_formats(table, widths), _lines(table.columns, widths), cells)
    else:
        _print_styled(table.columns, cells, bool(table.titles))


def _lines(columns: Sequence[Column], widths: list[int]) -> list[list[int]]:
    """The first column on a line of its own, and the others indented below it."""
    lines, room = [[0]], 0
    for index in range(1, len(columns)):
        if len(GAP) + widths[index] > room:
            lines.append([])
            room = _console().width - len(GAP)
        lines[-1].append(index)
        room -= len(GAP) + widths[index]
    return lines


def _print_stacked(table: Table, formats: list[str], lines: list[list[int]], cells: list[list[str]]) -> None:
    from rich.text import Text

    texts = []
    for row, style in [*((titles, "bold") for titles in table.titles), *((row, "") for row in cells)]:
        for line in lines:
            parts = [Text(formats[i] % row[i], style or table.columns[i].style) for i in line]
            texts.append(Text(GAP * 2 * bool(line[0])) + Text(GAP).join(parts))
            texts[-1].rstrip()
    _console().print(*texts, sep="\n", soft_wrap=True)


def _print_styled(columns: Sequence[Column], rows: list[list[str]], has_titles: bool) -> None:
    import rich.table

    table = rich.table.Table(box=None, show_header=has_titles, header_style="bold", pad_edge=False)
    for column in columns:
        table.add_column(
            column.title,
            style=column.style,
            justify="right" if column.right else "left",
            no_wrap=not column.folds,
            overflow="fold",
            min_width=column.width if _console().width >= BESIDE_BAR else 0,  # rich would crop the last columns
        )
    for row in rows:
        table.add_row(*row)
    _console().print(table)
