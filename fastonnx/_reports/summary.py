"""`fastonnx.inspect`: versions, inputs and outputs, operators, where the bytes go, and the external files."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from typing import Any

from fastonnx._load.loading import File, as_model, is_file
from fastonnx._load.remote.urls import is_url, shown
from fastonnx._reports.blocks import Block, Column, Items, Line, Report, Table
from fastonnx._reports.facts import Facts, facts_of
from fastonnx._reports.modules import common_name, starred
from fastonnx._reports.text import as_text, count_text, shape_text, size_text
from fastonnx._schema.messages import ModelProto

MAX_ROWS = 8  # of each breakdown
MAX_ITEMS = 24  # of every other list
MAX_VALUE = 100  # characters of a metadata value
MIN_FOLDED = 3


class Summary(Report):
    """What `fastonnx inspect` prints. `str()` gives that text, and a notebook shows it as HTML."""

    def __init__(self, facts: Facts, title: str, *, all: bool = False) -> None:
        self._facts, self._title, self._all = facts, title, all

    def to_dict(self) -> dict[str, Any]:
        """The facts as plain values, as `--json` gives them."""
        return copy.deepcopy(self._facts)

    def _blocks(self) -> Iterator[Block]:
        facts, weights = self._facts, self._facts["weights"]
        yield from self._overview()
        if facts["operators"]:
            yield from (Line(), Line("Operators", "bold"))
            yield Items([f"{name} {count:,}" for name, count in facts["operators"].items()])
        for title, key in (("by type", "by_type"), ("by operator", "by_operator"), ("by name", "by_prefix")):
            if weights[key]:
                yield from (Line(), self._breakdown(f"Weights {title}", weights[key]))
        yield from self._files()
        yield from self._problems()

    def _overview(self) -> Iterator[Block]:
        facts = self._facts
        yield Line(f"{self._title} ({size_text(facts['size'])})", "bold")
        rows = [(key, self._short(value)) for key, value in _headline(facts) if value]
        yield Table([Column(style="dim"), Column(folds=True)], rows)
        metadata = [[key, self._short(as_text(value))] for key, value in facts["metadata"].items()]
        yield from self._list([Column("Metadata", "cyan", folds=True), Column(folds=True)], metadata)
        for title in ("Inputs", "Outputs"):
            values = [
                [as_text(value["name"]), value["type"], "" if value["shape"] is None else shape_text(value["shape"])]
                for value in facts[title.lower()]
            ]
            columns = [Column(title, "cyan", folds=True, width=20), Column(), Column(folds=True)]
            yield from self._list(columns, values if self._all else _folded(values))

    def _short(self, value: str) -> str:
        return value if self._all or len(value) <= MAX_VALUE else value[:MAX_VALUE] + "..."

    def _list(self, columns: list[Column], rows: list[list[str]]) -> Iterator[Block]:
        listed = rows if self._all or len(rows) <= MAX_ITEMS + 1 else rows[:MAX_ITEMS]
        if rows:
            yield from (Line(), Table(columns, listed))
        if len(listed) < len(rows):
            yield Line(f"and {len(rows) - len(listed):,} more (--all lists them)", "dim")

    def _breakdown(self, title: str, groups: dict[str, Facts]) -> Table:
        listed = list(groups.items())
        if not self._all and len(listed) > MAX_ROWS + 1:
            rest = [group for _, group in listed[MAX_ROWS:]]
            sums = {key: sum(group[key] for group in rest) for key in rest[0]}
            listed[MAX_ROWS:] = [(f"({len(rest):,} more)", sums)]
        shares = [group["bytes"] / (self._facts["weights"]["bytes"] or 1) for _, group in listed]
        rows = [
            (name, f"{group['count']:,}", f"{group['parameters']:,}", size_text(group["bytes"]), f"{share:.0%}")
            for (name, group), share in zip(listed, shares, strict=True)
        ]
        numeric = [Column(heading, right=True) for heading in ("Tensors", "Parameters", "Size")]
        columns = [Column(title, "cyan", folds=True, width=20), *numeric, Column(right=True, width=len("100%"))]
        return Table(columns, rows, shares=shares)

    def _files(self) -> Iterator[Block]:
        rows = [
            [file["location"], _contents_text(file), size_text(file["bytes"]), file["state"]]
            for file in sorted(self._facts["external_files"], key=lambda file: file["state"] == "ok")
        ]
        columns = [Column("External file", "cyan", folds=True, width=20), Column("Tensors", right=True)]
        return self._list([*columns, Column("Size", right=True), Column("State")], rows)

    def _problems(self) -> Iterator[Block]:
        problems = [file["problem"] for file in self._facts["external_files"] if file["problem"]]
        problems += self._facts["problems"]
        listed = problems if self._all else problems[:MAX_ROWS]
        if problems:
            yield Line()
        yield from (Line(problem, "yellow") for problem in listed)
        if len(listed) < len(problems):
            yield Line(f"and {len(problems) - len(listed):,} more problems (--all lists them)", "dim")


def _headline(facts: Facts) -> list[tuple[str, str]]:
    weights = facts["weights"]
    parts = [count_text(facts[f"{noun}s"], noun) for noun in ("subgraph", "function") if facts[f"{noun}s"]]
    tensors = count_text(weights["count"], "tensor") + (f" ({weights['tied']:,} tied)" if weights["tied"] else "")
    return [
        ("IR version", str(facts["ir_version"])),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())),
        ("Producer", f"{as_text(facts['producer_name'])} {as_text(facts['producer_version'])}".strip()),
        ("Domain", as_text(facts["domain"])),
        ("Version", str(facts["model_version"] or "")),
        ("About", as_text(facts["doc_string"])),
        ("Graph", ", ".join(filter(None, [as_text(facts["graph"]), count_text(facts["nodes"], "node"), *parts]))),
        ("Weights", f"{tensors}, {count_text(weights['parameters'], 'parameter')}, {size_text(weights['bytes'])}"),
    ]


def _contents_text(file: Facts) -> str:
    return f"{file['tensors']:,}" if file["tensors"] else str(file["kind"])


def _folded(values: list[list[str]]) -> list[list[str]]:
    """Rows of a name, a type and a shape. Those that differ only by the numbers in names become one row."""
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for row in values:
        name, element, shape = row
        # A dimension's name may be numbered as its value is, but sizes have to be equal.
        dims = [dim if dim.strip("[]-").isdigit() else starred(dim) for dim in shape.split(", ")]
        groups.setdefault((name if name.isdigit() else starred(name), element, *dims), []).append(row)
    rows = []
    for group in groups.values():
        if len(group) < MIN_FOLDED:
            rows += group
        else:
            names, elements, shapes = map(list, zip(*group, strict=True))
            rows.append([f"{common_name(names)} x {len(group):,}", elements[0], common_name(shapes)])
    return rows


def title_of(model: ModelProto) -> str:
    name = model._source.name
    return "model" if name is None else shown(name) if is_url(name) else os.path.basename(name)


def inspect(model: ModelProto | File | bytes, *, all: bool = False, **load_options: Any) -> Summary:
    """A summary of a model, or of the one at a path or URL. It reads no weights, and needs no data files.

    With `all`, nothing is folded or cut short.
    """
    if is_file(model):
        load_options.setdefault("load_external_data", False)
    loaded = as_model(model, **load_options)
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else loaded._source.name
    return Summary(facts_of(loaded, name, load_options), title_of(loaded), all=all)
