"""Putting new values into the message that holds a weight."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastonnx._external.references import FILE_CONSTANT, is_file_constant
from fastonnx._external.resolve import attach, external_payload, external_tensors
from fastonnx._listing import where_string_is
from fastonnx._messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
)
from fastonnx._scopes import Scope
from fastonnx._weights.holders import CONSTANT, Holder, name_of, value_of
from fastonnx.numpy_helper import from_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CONSTANT_OPSET = 13  # for a model that imported no standard operators
_LABELS = ("name", "doc_string", "metadata_props")


def _fill(tensor: TensorProto, array: NDArray[Any]) -> None:
    fresh = from_array(array)
    for field in tensor.DESCRIPTOR.fields:
        if field.name not in _LABELS:
            tensor.ClearField(field.name)
    tensor.MergeFrom(fresh)


def _fill_sparse(sparse: SparseTensorProto, array: NDArray[Any]) -> None:
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype.kind in "OUT":
        indices = np.flatnonzero(flat != "")
    else:  # by their bits, so that -0.0 is kept
        indices = np.flatnonzero(flat.view(np.uint8).reshape(flat.size, flat.itemsize).any(axis=1))
    _fill(sparse.values, flat[indices])
    _fill(sparse.indices, indices.astype(np.int64))
    sparse.dims[:] = array.shape


def _make_standard(node: NodeProto) -> None:
    if node.op_type == FILE_CONSTANT:
        node.op_type = CONSTANT
        node.ClearField("domain")
        node.ClearField("input")


def attach_data(tensors: list[TensorProto], base_dir: str = "") -> None:
    """Resolve references. Other libraries know no FileConstant, so such a node becomes a Constant."""
    payloads = [external_payload(tensor, base_dir) for tensor in tensors]  # an offset's unit depends on its neighbours
    for tensor, payload in zip(tensors, payloads, strict=True):
        attach(tensor, payload)
        node = tensor._parent and tensor._parent._parent
        if type(node) is NodeProto and is_file_constant(tensor):
            _make_standard(node)
            for attribute in node.attribute[:]:
                if attribute is tensor._parent:
                    attribute.type = AttributeProto.TENSOR
                else:
                    node.attribute.remove(attribute)


def standardise_file_constants(model: ModelProto) -> int:
    """Turn every FileConstant node into a Constant that shares its bytes, and return how many there were."""
    found = list(filter(is_file_constant, external_tensors(model)))
    attach_data(found)
    if found and not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=_CONSTANT_OPSET)
    return len(found)


def put(holder: Holder, array: NDArray[Any]) -> None:
    value = value_of(holder)
    if isinstance(holder, NodeProto) and (holder.op_type == FILE_CONSTANT or isinstance(value, AttributeProto)):
        attribute = AttributeProto(name="value", type=AttributeProto.TENSOR, t=from_array(array))
        _make_standard(holder)
        holder.ClearField("attribute")
        holder.attribute.append(attribute)
    elif isinstance(value, SparseTensorProto):
        _fill_sparse(value, array)
    elif isinstance(value, TensorProto):
        _fill(value, array)


def declare(tensor_type: TypeProto.Tensor, data_type: int, shape: tuple[int, ...]) -> None:
    tensor_type.elem_type = data_type
    tensor_type.shape.Clear()
    for size in shape:
        tensor_type.shape.dim.add(dim_value=size)


def redeclare(holder: Holder, scope: Scope, data_type: int, shape: tuple[int, ...]) -> None:
    """Keep what a graph declares about a weight true after its type or shape has changed."""
    lists = (scope.input, scope.output, scope.value_info) if isinstance(scope, GraphProto) else (scope.value_info,)
    name = name_of(holder)
    for declarations in lists:
        for declared in where_string_is(declarations, "name", name):
            kind = declared.type.WhichOneof("value")
            if kind in ("tensor_type", "sparse_tensor_type"):
                declare(getattr(declared.type, kind), data_type, shape)
