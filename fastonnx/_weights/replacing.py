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


def make_constant(node: NodeProto, tensor: TensorProto) -> None:
    """Turn a Constant or FileConstant node into the standard Constant with this value."""
    attribute = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
    if node.op_type == FILE_CONSTANT:
        node.op_type = CONSTANT
        node.ClearField("domain")
        node.ClearField("input")
    node.ClearField("attribute")
    node.attribute.append(attribute)


def standardise_file_constants(model: ModelProto) -> int:
    """Turn every FileConstant node into a Constant that shares its bytes, and return how many there were."""
    found = [(tensor, external_payload(tensor)) for tensor in external_tensors(model) if is_file_constant(tensor)]
    for tensor, payload in found:
        attach(tensor, payload)
        node = tensor._parent and tensor._parent._parent
        assert isinstance(node, NodeProto)
        make_constant(node, tensor)
    if found and not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=_CONSTANT_OPSET)
    return len(found)


def put(holder: Holder, array: NDArray[Any]) -> None:
    value = value_of(holder)
    if isinstance(holder, NodeProto) and (holder.op_type == FILE_CONSTANT or isinstance(value, AttributeProto)):
        make_constant(holder, from_array(array))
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
