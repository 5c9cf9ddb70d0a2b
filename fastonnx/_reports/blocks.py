"""A report is a list of blocks, which a terminal, a pipe and a notebook each lay out in their own way.

Blocks hold text as it came from the file. Whatever lays them out makes it safe.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fastonnx._reports.text import safe

MAX_PADDING = 120  # or one long name would make every row as long
GAP = "  "
BAR_WIDTH = 20
LINE_WIDTH = 100


class Line(NamedTuple):
    """A style is made of the words bold, dim, cyan, green, yellow and red. `Line()` is an empty line."""

    text: str = ""
    style: str = ""
    unstyled: str = ""  # follows the text


class Items(NamedTuple):
    """A list with commas, which continues on the next line between two items."""

    items: Sequence[str]


class Column(NamedTuple):
    title: str = ""
    style: str = ""
    right: bool = False
    folds: bool = False  # on a narrow terminal it continues on the next line; other columns keep their width
    width: int = 0  # at least, so that tables below one another line up


class Table(NamedTuple):
    """The titles are left out if none has any text."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    stacks: bool = False  # on a narrow terminal a row takes several lines
    shares: Sequence[float] = ()  # between 0 and 1: each row ends in a bar

    @property
    def titles(self) -> list[list[str]]:
        """The row of titles, or no row."""
        return [[column.title for column in self.columns]] if any(column.title for column in self.columns) else []

    def with_bars(self, bars: Iterable[str]) -> Table:
        """The same, with the shares as a column of text."""
        if not self.shares:
            return self
        rows = [[*row, bar] for row, bar in zip(self.rows, bars, strict=True)]
        return Table([*self.columns, Column(style="green")], rows, self.stacks)


Block = Line | Items | Table


def safe_rows(table: Table) -> list[list[str]]:
    return [[safe(cell) for cell in row] for row in table.rows]


def column_widths(table: Table, cells: list[list[str]]) -> list[int]:
    longest = [min(max(map(len, texts)), MAX_PADDING) for texts in zip(*table.titles, *cells, strict=True)]
    return [max(column.width, length) for column, length in zip(table.columns, longest, strict=True)]


def cell_formats(table: Table, widths: list[int]) -> list[str]:
    return [f"%{width if column.right else -width}s" for column, width in zip(table.columns, widths, strict=True)]


def _table_lines(table: Table) -> list[str]:
    table = table.with_bars("#" * round(share * BAR_WIDTH) for share in table.shares)
    if not (cells := safe_rows(table)):
        return []
    layout = GAP.join(cell_formats(table, column_widths(table, cells)))
    return [(layout % tuple(row)).rstrip() for row in table.titles + cells]


def _item_lines(items: Sequence[str], width: int) -> list[str]:
    lines: list[str] = []
    for number, item in enumerate(items, 1):
        text = safe(item) + "," * (number < len(items))
        if lines and len(lines[-1]) + len(text) < width:
            lines[-1] += f" {text}"
        else:
            lines.append(text)
    return lines


def plain_lines(block: Block, width: int = LINE_WIDTH) -> list[str]:
    if isinstance(block, Line):
        return [safe(block.text + block.unstyled)]
    return _table_lines(block) if isinstance(block, Table) else _item_lines(block.items, width)


class Report(ABC):
    """What `inspect` and `diff` return. It prints as its command does, and shows as HTML in a notebook."""

    @abstractmethod
    def _blocks(self) -> Iterable[Block]: ...

    def __repr__(self) -> str:
        return "\n".join([line for block in self._blocks() for line in plain_lines(block)])

    def _repr_html_(self) -> str:
        from fastonnx._reports.markup import as_html  # here, since no command needs it

        return as_html(self._blocks())
