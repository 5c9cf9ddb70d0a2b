"""Chosen nodes, each with its attributes, the types of its values, and its neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from fastonnx._core.kernels.builders import ATTRIBUTE_FIELDS
from fastonnx._graph.attributes import LIST_FIELDS, filled_field
from fastonnx._graph.holders import CONSTANT, Value, keyed, layout_of, value_of
from fastonnx._graph.indexes import Indexes
from fastonnx._graph.scopes import Scope
from fastonnx._graph.shapes import type_of
from fastonnx._reports.blocks import Block, Column, Line, Table
from fastonnx._reports.modules import module_of
from fastonnx._reports.text import as_text, count_text, layout_text, number_text, operator_text, type_text
from fastonnx._schema.messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
)
from fastonnx._weights.reading import read
from fastonnx.errors import FastOnnxError

Facts = dict[str, Any]

MAX_SHOWN = 8  # numbers of a constant or an attribute, and neighbours of a value
MAX_TEXT = 200  # characters of a text attribute, or of a neighbour's name


def _short(text: str | bytes) -> str:
    return as_text(text[:MAX_TEXT]) + "..." * (len(text) > MAX_TEXT)


def _item_text(item: object) -> str:
    if isinstance(item, TensorProto | SparseTensorProto):
        return " ".join(filter(None, [layout_text(*layout_of(item)), _small_values(item)]))
    if isinstance(item, GraphProto):
        return f"<graph of {count_text(len(item.node), 'node')}>"
    if isinstance(item, TypeProto):
        return type_text(item)
    if isinstance(item, bytes | str):
        return repr(_short(item))
    return number_text(item) if isinstance(item, float) else str(item)


def _list_text(items: Any) -> str:
    more = [f"... ({len(items):,} in all)"] * (len(items) > MAX_SHOWN)
    return f"[{', '.join([*map(_item_text, items[:MAX_SHOWN]), *more])}]"


def _attribute_text(attribute: AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{as_text(attribute.ref_attr_name)}"
    try:
        field = filled_field(attribute) or ATTRIBUTE_FIELDS[attribute.type]
    except (FastOnnxError, KeyError):
        return "<invalid>"
    value = getattr(attribute, field)
    return _list_text(value) if field in LIST_FIELDS else _item_text(value)


def _small_values(value: Value) -> str | None:
    """The numbers of an axis list, a shape or a scale, which tell what a node does."""
    data_type, shape = layout_of(value)
    if len(shape) > 1 or math.prod(shape) > MAX_SHOWN or data_type == TensorProto.STRING:
        return None
    with suppress(FastOnnxError, OSError):
        items = read(value).tolist()
        return _list_text(items) if shape else _item_text(items)
    return None


def neighbour(node: NodeProto) -> Facts:
    return {"op_type": _short(node.op_type), "name": _short(node.name)}


class Nodes:
    """The nodes of a model, those of its subgraphs and functions included."""

    def __init__(self, model: ModelProto) -> None:
        self._scopes: list[Scope] = [*model._find(GraphProto), *model.functions]
        self._indexes = Indexes()
        self._weights = {id(scope): keyed([scope]) for scope in self._scopes}

    def __iter__(self) -> Iterator[NodeProto]:
        for scope in self._scopes:
            yield from scope.node

    def defining(self, name: str, scope: Any) -> tuple[Scope, NodeProto | None] | None:
        """The scope that a name belongs to, as it is seen from `scope`, and the node that makes it."""
        while scope is not None and name:
            if isinstance(scope, Scope) and (index := self._indexes.of(scope)).defines(name):
                position = index.maker(name)
                return scope, None if position is None else scope.node[position]
            scope = scope._parent
        return None

    def producers(self, node: NodeProto) -> Iterator[NodeProto]:
        found = (self.defining(name, node._parent) for name in node.input)
        return (place[1] for place in found if place and place[1] is not None)

    def consumers(self, name: str, scope: Any) -> list[NodeProto]:
        return self._indexes.of(scope).readers(name)

    def around(self, name: str, steps: int) -> list[NodeProto] | None:
        """The nodes that lead to a value or follow from it within so many steps. None if there is no such value."""
        places = [place for scope in self._scopes if (place := self.defining(name, scope)) and place[0] is scope]
        before = [node for _, node in places if node is not None]
        after = [node for scope, _ in places for node in self.consumers(name, scope)]
        return _reached(before, self.producers, steps) + _reached(after, self._following, steps) if places else None

    def _following(self, node: NodeProto) -> Iterator[NodeProto]:
        return (reader for name in node.output for reader in self.consumers(name, node._parent))

    def without_read_constants(self, nodes: list[NodeProto]) -> list[NodeProto]:
        """A Constant is shown among the inputs of the node that reads it."""
        chosen = set(map(id, nodes))
        return [
            node
            for node in nodes
            if node.op_type != CONSTANT or not any(id(reader) in chosen for reader in self._following(node))
        ]

    def facts(self, node: NodeProto) -> Facts:
        return {
            "name": node.name,
            "op_type": node.op_type,
            "domain": node.domain,
            "module": module_of(node),
            "path": node._path,
            "attributes": {as_text(attribute.name): _attribute_text(attribute) for attribute in node.attribute},
            "inputs": [self._input(name, node._parent) for name in node.input],
            "outputs": [self._output(name, node._parent) for name in node.output],
        }

    def _type(self, name: str, scope: Scope) -> str | None:
        declared = type_of(self._indexes.of(scope), name)
        return None if declared is None else type_text(declared)

    def _input(self, name: str, within: Any) -> Facts:
        facts: Facts = {"name": name, "type": None, "kind": "undefined" if name else "absent"}
        facts |= {"value": None, "from": None}
        if (place := self.defining(name, within)) is None:
            return facts
        scope, producer = place
        if (holder := self._weights[id(scope)].get(as_text(name))) is not None:
            with suppress(FastOnnxError):
                value = value_of(holder)
                return facts | {"type": layout_text(*layout_of(value)), "kind": "weight", "value": _small_values(value)}
        origin = {"kind": "input"} if producer is None else {"kind": "computed", "from": neighbour(producer)}
        return facts | {"type": self._type(name, scope), **origin}

    def _output(self, name: str, scope: Any) -> Facts:
        readers = self.consumers(name, scope)
        return {
            "name": name,
            "type": self._type(name, scope),
            "is_output": self._indexes.of(scope).is_output(name),
            "uses": len(readers),
            "to": list(map(neighbour, readers[:MAX_SHOWN])),
        }


def _reached(start: list[NodeProto], step: Callable[[NodeProto], Iterable[NodeProto]], steps: int) -> list[NodeProto]:
    found, last = {id(node): node for node in start}, start
    while last and (steps := steps - 1) > 0:
        new = {id(near): near for node in last for near in step(node) if id(near) not in found}
        found |= new
        last = list(new.values())
    return list(found.values())


def _neighbour_text(node: Facts) -> str:
    return f"{node['op_type']} {node['name']}".rstrip()


def _origin_text(value: Facts) -> str:
    if value["value"] is not None:
        return f"= {value['value']}"
    return f"from {_neighbour_text(value['from'])}" if value["from"] else str(value["kind"])


def _destination_text(value: Facts) -> str:
    places = ["the outputs"] * value["is_output"] + list(map(_neighbour_text, value["to"][:3]))
    more = f" and {value['uses'] - 3:,} more" if value["uses"] > 3 else ""
    return f"to {', '.join(places)}{more}" if places else "unused" if value["name"] else "absent"


def node_blocks(node: Facts) -> Iterator[Block]:
    name = as_text(node["name"]) or node["path"]
    in_module = f"  in {node['module']}" if node["module"] and "/" not in name else ""  # or the name says it
    yield Line(f"{operator_text(node['domain'], node['op_type'])} {name}", "bold", in_module)
    if node["attributes"]:
        yield Line("  " + ", ".join([f"{key}={text}" for key, text in node["attributes"].items()]), "yellow")
    rows = [
        [f"  {side:<3}  {as_text(value['name'])}", f"{value['type'] or ''}  {neighbours(value)}".lstrip()]
        for side, neighbours in (("in", _origin_text), ("out", _destination_text))
        for value in node[f"{side}puts"]
    ]
    yield Table([Column(style="cyan"), Column()], rows, stacks=True)
