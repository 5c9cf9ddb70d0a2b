"""A model's architecture on one screen: its folded modules, each with its operators and parameters."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fastonnx._graph.holders import CONSTANT
from fastonnx._reports.blocks import GAP, LINE_WIDTH, Block, Column, Items, Line, Report, Table
from fastonnx._reports.text import amount_text, count_text
from fastonnx._reports.tree import Fold, Module, Tree
from fastonnx._schema.messages import ModelProto

MAX_ROWS = 36
MIN_OPERATORS_WIDTH = 24
TOP_LEVEL = "(top level)"
INDENT = "  "
# Exporters write many of these for every MatMul. They come last, or they would hide what a module computes.
_REARRANGING = {"Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose"}
_REARRANGING |= {"ConstantOfShape", "Shape", "Unsqueeze"}


class Row(NamedTuple):
    fold: Fold
    depth: int
    is_open: bool  # its parts have rows of their own

    @property
    def label(self) -> str:
        fold = self.fold
        fewest, most = min(filter(None, fold.repeats)), max(fold.repeats)
        text = fold.name or TOP_LEVEL
        if most > 1:
            text += f" x {most:,}" if fewest == most else f" x {fewest:,}-{most:,}"
        if 0 in fold.repeats:
            text += f" (in {len(fold.repeats) - 1:,})"
        if fold.calls > 1:
            text += f" ({fold.calls:,} calls)"
        return text if self.is_open or not fold.parts else f"{text} +"

    def operators_text(self, width: int) -> str:
        """Those of the most usual copy. Constants are left out, since they count as weights."""
        of_each = [copy.operators if self.is_open else _all_operators(copy) for copy in self.fold.copies]
        kinds = [frozenset(item for item in operators.items() if item[0] != CONSTANT) for operators in of_each]
        usual, alike = Counter(kinds).most_common(1)[0]
        counts = [item for item in of_each[kinds.index(usual)].most_common() if item in usual]
        text, others = operators_text(counts, width), len(kinds) - alike
        noted = f"{text} ({others:,} differ{'s' * (others == 1)})".lstrip()
        return noted if others and len(noted) <= width else text


def _operator_items(counts: Iterable[tuple[str, int]]) -> list[str]:
    return [f"{name} {count:,}" if count > 1 else name for name, count in counts]


def _all_operators(module: Module) -> Counter[str]:
    operators = module.operators.copy()
    for part in module.parts.values():
        operators.update(_all_operators(part))
    return operators


def operators_text(counts: Iterable[tuple[str, int]], width: int) -> str:
    """As many as fit, and at least one."""
    items = _operator_items(sorted(counts, key=lambda item: item[0] in _REARRANGING))
    text = ", ".join(items)
    if len(text) <= width or len(items) == 1:
        return text
    end = text.rfind(", ", 0, width - len("..."))
    return f"{text[: max(end, len(items[0]))]}, ..."


def _opened(root: Fold, room: int) -> set[Fold]:
    """The modules whose parts fit on the screen. Those with more of the parameters and nodes come first."""

    def entry(fold: Fold) -> tuple[float, int, Fold]:
        share = fold.parameters / (root.parameters or 1) + fold.nodes / (root.nodes or 1)
        return -share, order[fold], fold

    order = {fold: place for place, fold in enumerate(root.walk())}
    opened, waiting = set(), [entry(root)]
    while waiting:
        fold = heapq.heappop(waiting)[2]
        if fold is root or len(fold.parts) <= room:
            opened.add(fold)
            room -= len(fold.parts)
            for part in fold.parts:
                heapq.heappush(waiting, entry(part))
    return opened


class Architecture(Report):
    """By default it has as many levels as fit `max_rows`. `depth` asks for that many instead."""

    def __init__(
        self, model: ModelProto, *, depth: float | None = None, max_rows: int = MAX_ROWS, width: int = LINE_WIDTH
    ) -> None:
        self.model, self.tree = model, Tree(model)
        self.root = Fold("", [self.tree.root], [1])
        self._depth, self._max_rows, self._width = depth, max_rows, width
        self._opened = _opened(self.root, max_rows - 1) if depth is None else set()

    @property
    def evidence(self) -> list[str]:
        """Where the modules came from; empty if the model names none."""
        return [source for source, count in self.tree.evidence.most_common() if count]

    def row(self, fold: Fold, depth: int) -> Row:
        fits = fold in self._opened if self._depth is None else depth < self._depth
        return Row(fold, depth, fits and bool(fold.parts))

    def rows(self, fold: Fold | None = None, depth: int = 0) -> Iterator[Row]:
        row = self.row(fold or self.root, depth)
        yield row
        for part in row.fold.parts if row.is_open else ():
            yield from self.rows(part, depth + 1)

    def to_dict(self) -> dict[str, Any]:
        return {"modules_from": self.evidence, "tree": self._entry(self.root, 0)}

    def _entry(self, fold: Fold, depth: int) -> dict[str, Any]:
        is_open, operators = self.row(fold, depth).is_open, Counter[str]()
        for copy in fold.copies:
            operators.update(copy.operators if is_open else _all_operators(copy))
        return {
            "name": fold.name,
            "copies": len(fold.copies),
            "calls": fold.calls,
            "nodes": fold.nodes,
            "parameters": fold.parameters,
            "operators": dict(operators.most_common()),
            "modules": [self._entry(part, depth + 1) for part in fold.parts] if is_open else [],
        }

    def table(self, rows: list[Row]) -> Table:
        cells = [
            [INDENT * row.depth + row.label, f"{row.fold.nodes:,}", amount_text(row.fold.parameters or None)]
            for row in rows
        ]
        columns = [Column("Module", "cyan"), Column("Nodes", right=True), Column("Parameters", right=True)]
        widths = [max(len(column.title), *(len(line[at]) for line in cells)) for at, column in enumerate(columns)]
        room = max(self._width - sum(widths) - len(GAP) * len(widths), MIN_OPERATORS_WIDTH)
        for line, row in zip(cells, rows, strict=True):
            line.append(row.operators_text(room))
        return Table([*columns, Column("Operators, in one copy", "dim", folds=True)], cells)

    def _blocks(self) -> Iterator[Block]:
        rows = list(self.rows())
        listed = rows if self._depth is not None else rows[: self._max_rows]
        yield self.table(listed)
        if len(listed) < len(rows):
            yield Line(f"and {count_text(len(rows) - len(listed), 'more module')} (--all lists them)", "dim")
        elif any(row.fold.parts and not row.is_open for row in rows):
            yield Line("A module with + has parts that are not shown (--depth or --all shows them).", "dim")
        if self.root.nodes and not self.evidence:
            yield Line("The model names no modules, in its nodes' names or in their metadata.", "yellow")
            yield from (Line(), Line("Operators", "bold"))
            yield Items(_operator_items(_all_operators(self.tree.root).most_common()))
