"""How a model and its weights show in a notebook."""

from __future__ import annotations

from collections.abc import Iterator

from fastonnx._graph.holders import type_name
from fastonnx._reports.architecture import Architecture
from fastonnx._reports.blocks import Block, Column, Line, Table
from fastonnx._reports.inventory import Weight, inventory
from fastonnx._reports.markup import as_html
from fastonnx._reports.modules import MAX_NAME, common_name, starred
from fastonnx._reports.summary import inspect
from fastonnx._reports.text import count_text, shape_text, size_text
from fastonnx._schema.messages import ModelProto
from fastonnx._weights.mapping import Weights

MAX_MODULES = 20
MAX_WEIGHTS = 12


def model_html(model: ModelProto) -> str:
    architecture = Architecture(model, max_rows=MAX_MODULES)
    return as_html([*inspect(model)._overview(), Line(), architecture.table(list(architecture.rows())[:MAX_MODULES])])


def _weight_blocks(weights: list[Weight]) -> Iterator[Block]:
    groups: dict[tuple[object, ...], list[Weight]] = {}
    for weight in weights:
        key = starred(weight.ref.name[:MAX_NAME]), starred(weight.group), weight.ref.data_type, weight.ref.shape
        groups.setdefault(key, []).append(weight)
    largest = sorted(groups.values(), key=lambda group: -sum([weight.bytes for weight in group]))
    total, parameters = sum([weight.bytes for weight in weights]), sum([weight.parameters for weight in weights])
    rows, shares = [], []
    for group in largest[:MAX_WEIGHTS]:
        ref, size = group[0].ref, sum([weight.bytes for weight in group])
        name = common_name([weight.ref.name[:MAX_NAME] for weight in group]) + f" x {len(group):,}" * (len(group) > 1)
        module = common_name([weight.group for weight in group])
        rows.append([name, module, type_name(ref.data_type), shape_text(ref.shape), size_text(size)])
        shares.append(size / (total or 1))
    counts = count_text(len(weights), "weight"), count_text(parameters, "parameter"), size_text(total)
    yield Line(", ".join(counts), "bold")
    columns = [Column("Name", "cyan", folds=True), Column("Module", "dim", folds=True), Column("Type"), Column("Shape")]
    yield Table([*columns, Column("Size", right=True)], rows, shares=shares)
    if rest := sum(map(len, largest[MAX_WEIGHTS:])):
        yield Line(f"and {rest:,} more", "dim")


def weights_html(weights: Weights) -> str:
    return as_html(_weight_blocks(inventory(weights)))
