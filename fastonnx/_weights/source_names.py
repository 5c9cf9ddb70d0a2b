"""Which weights are parameters, and what the module that was exported calls them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, NamedTuple

from fastonnx._graph.holders import Holder, layout_of, value_of
from fastonnx._schema.messages import NodeProto, TensorProto
from fastonnx._weights.exporters import Use, dynamo, torchscript

if TYPE_CHECKING:
    from fastonnx._weights.mapping import Weights

_SHAPE_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_MAX_SHAPE_SIZE = 64


class SourceName(NamedTuple):
    """A weight's name in the state dict of its module, and whether the model holds it transposed."""

    name: str
    transposed: bool


def _may_be_parameter(holder: Holder, scalars_are_constants: bool) -> bool:
    """For a weight of which nothing is recorded: all but strings, shapes, axes and the numbers in formulas."""
    data_type, shape = layout_of(value_of(holder))
    if data_type == TensorProto.STRING or 0 in shape:
        return False
    if data_type in _SHAPE_TYPES and len(shape) <= 1:
        return math.prod(shape) > _MAX_SHAPE_SIZE
    return bool(shape) or not (scalars_are_constants or isinstance(holder, NodeProto))


class Sources:
    """The uses of a model's parameters, by the key of their weight. The first use of each is the weight's own."""

    def __init__(self, weights: Weights) -> None:
        self._weights, main = weights, weights.model.graph
        initializers = {
            key: holder
            for key, holder in weights._holders.items()
            if type(holder) is TensorProto and holder._parent is main and key and holder.name == key
        }
        self._dynamo: dynamo.Export | None = None
        uses: list[Use] = []
        if dynamo.is_export(main):
            self._dynamo = dynamo.Export(main, weights._indexes.of(main), initializers)
            uses = self._dynamo.uses()
        elif weights.model.producer_name == "pytorch":
            uses = torchscript.Export(main, weights._indexes.of(main), initializers).uses()
        self.by_key: dict[str, list[Use]] = {}
        for use in uses:
            self.by_key.setdefault(use.key, []).append(use)

    def _is_parameter(self, key: str) -> bool:
        holder = self._weights._holders[key]
        if self._dynamo is not None and (is_folded := self._dynamo.is_folded(key)) is not None:
            return is_folded
        if holder._parent is None or (self.by_key and isinstance(holder, NodeProto)):
            return False
        return _may_be_parameter(holder, scalars_are_constants=self._dynamo is not None)

    def by_entry(self) -> dict[str, list[Use]]:
        """The entries of the state dict, each with its uses. One whose source is in doubt has its ONNX name."""
        names = {use.name for uses in self.by_key.values() for use in uses}
        entries: dict[str, list[Use]] = {}
        for key in self._weights:
            for use in self.by_key.get(key) or ([Use(key, None)] if self._is_parameter(key) else []):
                if use.name is not None:
                    entries.setdefault(use.name, []).append(use)
                elif not use.inputs:
                    name = key if use.copier is None else use.copier.output[0]
                    # It must not have a parameter's name, or its values would be taken for that parameter's.
                    while name in names or name in entries or (self._dynamo and self._dynamo.is_misnamed(name)):
                        name = f"onnx::{name}"
                    entries[name] = [use]
        return entries

    def to_read(self, keys: Container[str]) -> Iterator[tuple[str, Use]]:
        """Each entry that these weights hold, with the use to read it from: one that is not transposed, if any."""
        for name, uses in self.by_entry().items():
            if uses := [use for use in uses if use.key in keys]:
                yield name, min(uses, key=lambda use: use.transposed)


def source_names(weights: Weights) -> dict[str, SourceName]:
    """The source of each weight that has one beyond doubt, by the weight's key.

    Two weights have the same name if the model holds a parameter both as it is and transposed.
    """
    own_uses = (uses[0] for uses in Sources(weights).by_key.values())
    return {use.key: SourceName(use.name, use.transposed) for use in own_uses if use.name is not None}
