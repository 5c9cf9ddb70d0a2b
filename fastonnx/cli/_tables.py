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
GAP = "  "
BAR_WIDTH = 20
BESIDE_BAR = 60  # columns that the rest of its row needs


class Column(NamedTuple):
    title: str = ""
    style: str = ""
    right: bool = False
    folds: bool = False  # on a narrow terminal it continues on the next line; other columns keep their width
    width: int = 0  # at least, so that tables below one another line up


@functools.cache
def _console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def bar(share: float) -> str:
    """A bar for a share between 0 and 1. On a narrow terminal it is shorter, or the names would have no room."""
    width = min(BAR_WIDTH, max(_console().width - BESIDE_BAR, 0)) if sys.stdout.isatty() else BAR_WIDTH
    if not (sys.stdout.isatty() and _console().encoding.startswith("utf")):
        return "#" * round(share * width)
    whole, eighths = divmod(round(share * width * 8), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths]).rstrip()


def print_line(text: str = "", style: str = "", unstyled: str = "") -> None:
    if style and sys.stdout.isatty():
        _console().print(safe(text), style=style, soft_wrap=True, end="")
        text = ""
    print(safe(text + unstyled))


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[str]], *, stacks: bool = False) -> None:
    """The titles are left out if none has any text. With `stacks`, a row that is too wide takes several lines."""
    cells = [[safe(cell) for cell in row] for row in rows]
    titles = [[column.title for column in columns]] if any(column.title for column in columns) else []
    if not cells:
        return
    longest = [min(max(map(len, texts)), MAX_PADDING) for texts in zip(*titles, *cells, strict=True)]
    widths = [max(column.width, length) for column, length in zip(columns, longest, strict=True)]
    formats = [f"%{width if column.right else -width}s" for column, width in zip(columns, widths, strict=True)]
    if not sys.stdout.isatty() or len(cells) > MAX_STYLED_ROWS:
        layout = GAP.join(formats)
        sys.stdout.write("".join([(layout % tuple(row)).rstrip() + "\n" for row in titles + cells]))
    elif stacks and sum(widths) + len(GAP) * (len(widths) - 1) > _console().width:
        _print_stacked(columns, formats, _lines(columns, widths), titles + cells)
    else:
        _print_styled(columns, cells, bool(titles))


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


def _print_stacked(
    columns: Sequence[Column], formats: list[str], lines: list[list[int]], rows: list[list[str]]
) -> None:
    from rich.text import Text

    texts = []
    for row in rows:
        for line in lines:
            parts = [Text(formats[i] % row[i], "bold" if row is rows[0] else columns[i].style) for i in line]
            texts.append(Text(GAP * 2 * bool(line[0])) + Text(GAP).join(parts))
            texts[-1].rstrip()
    _console().print(*texts, sep="\n", soft_wrap=True)


def _print_styled(columns: Sequence[Column], rows: list[list[str]], has_titles: bool) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=has_titles, header_style="bold", pad_edge=False)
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
