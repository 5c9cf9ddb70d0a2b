"""Tables and lines: styled by rich on a terminal, and plain when piped. Every cell is made safe here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastonnx.cli._text import safe

if TYPE_CHECKING:
    from rich.console import Console

MAX_STYLED_ROWS = 1000  # rich takes about a millisecond a row
MAX_PADDING = 120  # or one long name would make every row as long
MIN_FOLDED = 24  # characters that a folding column needs
BAR_WIDTH = 20


class Column(NamedTuple):
    title: str = ""
    style: str = ""
    right: bool = False
    folds: bool = False  # on a narrow terminal it continues on the next line; other columns keep their width
    optional: bool = False  # left out where a terminal is too narrow for the names to stay readable
    width: int = 0  # at least, so that tables below one another line up


@functools.cache
def _console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def bar(share: float) -> str:
    """A bar for a share between 0 and 1."""
    if not (sys.stdout.isatty() and _console().encoding.startswith("utf")):
        return "#" * round(share * BAR_WIDTH)
    whole, eighths = divmod(round(share * BAR_WIDTH * 8), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths]).rstrip()


def print_line(text: str = "", style: str = "", unstyled: str = "") -> None:
    if style and sys.stdout.isatty():
        _console().print(safe(text), style=style, soft_wrap=True, end="")
        text = ""
    print(safe(text + unstyled))


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> None:
    """The titles are left out if none has any text."""
    cells = [[safe(cell) for cell in row] for row in rows]
    has_titles = any(column.title for column in columns)
    if sys.stdout.isatty() and len(cells) <= MAX_STYLED_ROWS:
        _print_styled(columns, cells, has_titles)
    else:
        _print_plain(columns, [[column.title for column in columns], *cells] if has_titles else cells)


def _print_plain(columns: Sequence[Column], rows: list[list[str]]) -> None:
    if not rows:
        return
    longest = [min(max(map(len, cells)), MAX_PADDING) for cells in zip(*rows, strict=True)]
    widths = [max(column.width, length) for column, length in zip(columns, longest, strict=True)]
    layout = "  ".join(f"%{width if column.right else -width}s" for column, width in zip(columns, widths, strict=True))
    sys.stdout.write("".join([(layout % tuple(row)).rstrip() + "\n" for row in rows]))


def _fitting(columns: Sequence[Column], rows: list[list[str]], room: int) -> int:
    """How many of the columns to show."""
    for index, column in enumerate(columns):
        longest = max([len(column.title), *(len(row[index]) for row in rows)])
        room -= (min(longest, MIN_FOLDED) if column.folds else longest) + 2 * bool(index)
        if room < 0 and column.optional:
            return index
    return len(columns)


def _print_styled(columns: Sequence[Column], rows: list[list[str]], has_titles: bool) -> None:
    from rich.table import Table

    columns = columns[: _fitting(columns, rows, _console().width)]
    table = Table(box=None, show_header=has_titles, header_style="bold", pad_edge=False)
    for column in columns:
        table.add_column(
            column.title,
            style=column.style,
            justify="right" if column.right else "left",
            no_wrap=not column.folds,
            overflow="fold",
            min_width=column.width,
        )
    for row in rows:
        table.add_row(*row[: len(columns)])
    _console().print(table)
