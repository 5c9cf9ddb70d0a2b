"""The messages that hold a weight: finding them, and what is in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from fastonnx._core.kernels.bulk_fields import where_string_is
from fastonnx._core.kernels.external_entries import FILE_CONSTANT
from fastonnx._graph.scopes import Scope, as_text, initializer_names
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.domains import DEFAULT_DOMAINS
from fastonnx._schema.messages import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto
from fastonnx._tensor.references import file_constant_value
from fastonnx.errors import TensorError

Holder = TensorProto | SparseTensorProto | NodeProto
Value = TensorProto | SparseTensorProto | AttributeProto  # the last: a Constant's plain numbers or strings
Kind = Literal["initializer", "sparse_initializer", "Constant", "FileConstant"]

CONSTANT = "Constant"
PLAIN_VALUES = {  # by attribute name: its field, and the data type
    "value_float": ("f", TensorProto.FLOAT),
    "value_floats": ("floats", TensorProto.FLOAT),
    "value_int": ("i", TensorProto.INT64),
    "value_ints": ("ints", TensorProto.INT64),
    "value_string": ("s", TensorProto.STRING),
    "value_strings": ("strings", TensorProto.STRING),
}
VALUE_ATTRIBUTES = frozenset({"value", "sparse_value", *PLAIN_VALUES})


def weight_nodes(scope: Scope) -> list[NodeProto]:
    nodes = [
        node
        for node in where_string_is(scope.node, "op_type", CONSTANT, FILE_CONSTANT)
        if node.output and (node.domain in DEFAULT_DOMAINS or node.op_type == FILE_CONSTANT)
    ]
    if type(scope) is GraphProto and type(scope._parent) is ModelProto:
        return nodes
    # In a function, a Constant may take its value from the caller.
    return [node for node in nodes if not (node.attribute and node.attribute[0].ref_attr_name)]


def holders_in(scope: Scope) -> tuple[list[str], list[Holder]]:
    """The names and holders of a graph's or function's own weights."""
    nodes = weight_nodes(scope)
    names = [node.output[0] for node in nodes]
    if type(scope) is not GraphProto:
        return names, [*nodes]
    return initializer_names(scope) + names, [*scope.initializer[:], *scope.sparse_initializer, *nodes]


def keyed(scopes: Sequence[Scope]) -> dict[str, Holder]:
    """The first weight of a name has it as its key; later ones have the first free one of `name#2`, `name#3`..."""
    names: list[str] = []
    holders: list[Holder] = []
    for scope in scopes:
        own_names, own_holders = holders_in(scope)
        names += own_names
        holders += own_holders
    if bytes in set(map(type, names)):  # not UTF-8
        names = list(map(as_text, names))
    found = dict(zip(names, holders, strict=True))
    if len(found) == len(names):
        return found
    taken, last_numbers, found = set(found), dict[str, int](), {}
    for name, holder in zip(names, holders, strict=True):
        key = name
        while key in found or (key != name and key in taken):
            last_numbers[name] = last_numbers.get(name, 1) + 1
            key = f"{name}#{last_numbers[name]}"
        found[key] = holder
    return found


def name_of(holder: Holder) -> str:
    if isinstance(holder, NodeProto):
        return holder.output[0]
    return holder.name if isinstance(holder, TensorProto) else holder.values.name


def kind_of(holder: Holder) -> Kind:
    if isinstance(holder, NodeProto):
        return "FileConstant" if holder.op_type == FILE_CONSTANT else "Constant"
    return "initializer" if isinstance(holder, TensorProto) else "sparse_initializer"


def value_of(holder: Holder) -> Value:
    if not isinstance(holder, NodeProto):
        return holder
    if holder.op_type == FILE_CONSTANT:
        return file_constant_value(holder)
    values = [attribute for attribute in holder.attribute if attribute.name in VALUE_ATTRIBUTES]
    if len(values) != 1:
        raise TensorError(
            f"The Constant node that makes {name_of(holder)!r} has {len(values)} value attributes, and needs one.",
            path=holder._path or None,
            names=(name_of(holder),),
            expected=1,
            actual=len(values),
        )
    name = values[0].name
    return values[0].t if name == "value" else values[0].sparse_tensor if name == "sparse_value" else values[0]


def layout_of(value: Value) -> tuple[int, tuple[int, ...]]:
    """The data type and shape, as they are declared."""
    if isinstance(value, TensorProto):
        return value.data_type, tuple(value.dims)
    if isinstance(value, SparseTensorProto):
        return value.values.data_type, tuple(value.dims)
    field, data_type = PLAIN_VALUES[value.name]
    return data_type, (len(getattr(value, field)),) if value.name.endswith("s") else ()


def type_name(data_type: int) -> str:
    """numpy's name for it, found without importing ml_dtypes."""
    if data_type not in DATA_TYPES:
        return f"undefined({data_type})"
    return "string" if data_type == TensorProto.STRING else DATA_TYPES[data_type].numpy_name


def plain_items(attribute: AttributeProto) -> Any:
    items = getattr(attribute, PLAIN_VALUES[attribute.name][0])
    return items if attribute.name.endswith("s") else [items]
