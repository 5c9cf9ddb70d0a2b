"""A model's weights as the reports count them: each with its module, its true parameters and its own bytes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fastonnx._core.kernels.external_entries import Reference, is_reference
from fastonnx._graph.holders import name_of
from fastonnx._graph.scopes import Scope
from fastonnx._reports.modules import MAX_NAME, module_in, module_of
from fastonnx._reports.parameters import parameters_in
from fastonnx._reports.text import as_text
from fastonnx._schema.messages import NodeProto, TensorProto
from fastonnx._weights.mapping import Weights
from fastonnx._weights.reading import raw_payload
from fastonnx._weights.ref import WeightRef
from fastonnx._weights.source_names import source_names
from fastonnx.errors import FastOnnxError

_MADE_UP = re.compile(r"onnx::|(val_|_v_)?\d+$")  # the names that exporters count up


class Reader(NamedTuple):
    """The first node that reads a weight."""

    node: NodeProto
    op_type: str
    name: str
    module: str


class Weight(NamedTuple):
    ref: WeightRef
    reader: Reader | None
    group: str
    parameters: int
    bytes: int
    tied: bool = False  # it shares bytes or a source with an earlier weight, where those are counted


class Naming:
    """What a model tells about where its weights came from."""

    def __init__(self, weights: Weights) -> None:
        self.sources = source_names(weights)
        self._indexes = weights._indexes
        self._readers: dict[int, Reader] = {}  # by the node's id, so that a long name is read once

    def reader(self, ref: WeightRef) -> Reader | None:
        scope = ref._holder._parent  # None once the weight has been removed
        nodes = self._indexes.of(scope).readers(name_of(ref._holder), 1) if isinstance(scope, Scope) else []
        if not nodes:
            return None
        if id(node := nodes[0]) not in self._readers:
            texts = as_text(node.op_type[:MAX_NAME]), as_text(node.name[:MAX_NAME])
            self._readers[id(node)] = Reader(node, *texts, module_of(node))
        return self._readers[id(node)]

    def source_name(self, ref: WeightRef) -> str | None:
        return self.sources[ref.name].name if ref.name in self.sources else None

    def group(self, ref: WeightRef, reader: Reader | None) -> str:
        """The dotted name that a weight is counted under: that of its module, where anything tells it."""
        name = self.source_name(ref) or ref.name
        if module := module_in(name):
            return module
        if reader and (reader.module or (reader.name and _MADE_UP.match(name))):
            return reader.module or reader.name
        return name[:MAX_NAME]


def _range_in_data_file(ref: WeightRef, size: int) -> tuple[tuple[object, ...], int] | None:
    """What identifies the data file that holds a weight, and its offset there."""
    tensor = ref._value()
    if not isinstance(tensor, TensorProto):
        return None
    payload = tensor._payload("raw_data")
    if is_reference(tensor):
        with suppress(FastOnnxError, OSError):
            payload = raw_payload(tensor)
    if payload is not None and payload.reference is not None:
        return (os.path.normpath(payload.reference.location),), payload.offset
    if not is_reference(tensor):
        return None
    with suppress(FastOnnxError):  # without the file, the unit of offsets is unknown: only equal ranges are one
        reference = Reference(tensor)
        return (os.path.normpath(reference.location), reference.offset, size), 0
    return None


def _count_shared_bytes_once(weights: list[Weight]) -> None:
    """Tied weights name one range of a data file, and a fused one may hold the ranges of its parts."""
    files: dict[tuple[object, ...], list[tuple[int, int, int]]] = {}
    for index, weight in enumerate(weights):
        if weight.bytes and (place := _range_in_data_file(weight.ref, weight.bytes)):
            files.setdefault(place[0], []).append((place[1], -weight.bytes, index))
    for ranges in files.values():
        covered = 0
        for start, _, index in sorted(ranges):
            weight = weights[index]
            own = max(start + weight.bytes - max(start, covered), 0)
            covered = max(covered, start + weight.bytes)
            if own < weight.bytes:
                parameters = weight.parameters * own // weight.bytes
                weights[index] = weight._replace(parameters=parameters, bytes=own, tied=True)


def inventory(weights: Weights, on_problem: Callable[[FastOnnxError], object] = lambda error: None) -> list[Weight]:
    """No weight is read. One that is malformed is reported, and left out."""
    naming, found, sources = Naming(weights), [], set[str | None]()
    for key in weights:
        try:
            ref = weights.ref(key)
            size, count = ref.stored_bytes, ref.size
        except FastOnnxError as error:
            on_problem(error)
            continue
        if reader := naming.reader(ref):
            count = parameters_in(name_of(ref._holder), ref.data_type, count, reader.node)
        source = naming.source_name(ref)
        tied = source is not None and source in sources  # an export can hold a parameter as it is and transposed
        sources.add(source)
        found.append(Weight(ref, reader, naming.group(ref, reader), 0 if tied else count, size, tied))
    _count_shared_bytes_once(found)
    return found
