"""`onnx.helper`, with the same signatures and results. The names that are not here are forwarded to onnx."""

from __future__ import annotations

import math
from collections.abc import KeysView, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastonnx._core.kernels.bit_packing import pack
from fastonnx._core.kernels.builders import ATTRIBUTE_FIELDS, make_attribute, make_node, make_tensor_value_info
from fastonnx._graph.constructors import (
    make_attribute_ref,
    make_empty_tensor_value_info,
    make_function,
    make_map,
    make_map_type_proto,
    make_optional,
    make_optional_type_proto,
    make_sequence,
    make_sequence_type_proto,
    make_sparse_tensor,
    make_sparse_tensor_type_proto,
    make_sparse_tensor_value_info,
    make_tensor_sequence_value_info,
    make_tensor_type_proto,
    make_training_info,
    make_value_info,
    set_metadata_props,
    strip_doc_string,
)
from fastonnx._schema import either
from fastonnx._schema.data_types import DATA_TYPES, DataType
from fastonnx._schema.definitions import NEWEST_OPSET
from fastonnx._schema.messages import (
    IR_VERSION,
    AttributeProto,
    GraphProto,
    ModelProto,
    OperatorSetIdProto,
    TensorProto,
)
from fastonnx._tensor.arrays import data_type_of
from fastonnx.interop.onnx_only import forwarder

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = [
    "get_all_tensor_dtypes",
    "get_attribute_value",
    "get_node_attr_value",
    "make_attribute",
    "make_attribute_ref",
    "make_empty_tensor_value_info",
    "make_function",
    "make_graph",
    "make_map",
    "make_map_type_proto",
    "make_model",
    "make_node",
    "make_operatorsetid",
    "make_opsetid",
    "make_optional",
    "make_optional_type_proto",
    "make_sequence",
    "make_sequence_type_proto",
    "make_sparse_tensor",
    "make_sparse_tensor_type_proto",
    "make_sparse_tensor_value_info",
    "make_tensor",
    "make_tensor_sequence_value_info",
    "make_tensor_type_proto",
    "make_tensor_value_info",
    "make_training_info",
    "make_value_info",
    "np_dtype_to_tensor_dtype",
    "set_metadata_props",
    "set_model_props",
    "strip_doc_string",
    "tensor_dtype_to_field",
    "tensor_dtype_to_np_dtype",
    "tensor_dtype_to_storage_tensor_dtype",
    "tensor_dtype_to_string",
]

_OWN_FIELD = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64, TensorProto.UINT64}
_LIST_FIELDS = {field.name for field in AttributeProto.DESCRIPTOR.fields if field.is_repeated}


def get_all_tensor_dtypes() -> KeysView[int]:
    """Every data type, such as TensorProto.FLOAT."""
    return DATA_TYPES.keys()


def tensor_dtype_to_np_dtype(tensor_dtype: int) -> np.dtype[Any]:
    """The numpy dtype for a data type such as TensorProto.FLOAT."""
    return DATA_TYPES[tensor_dtype].numpy


def tensor_dtype_to_field(tensor_dtype: int) -> str:
    """The field of TensorProto that holds this type's values when they are not raw."""
    return DATA_TYPES[tensor_dtype].field


def tensor_dtype_to_storage_tensor_dtype(tensor_dtype: int) -> int:
    """The data type in which values of this type are stored when they are not raw, such as INT32 for INT8."""
    number: int = TensorProto.DataType.Value(tensor_dtype_to_field(tensor_dtype).removesuffix("_data").upper())
    return number


def tensor_dtype_to_string(tensor_dtype: int) -> str:
    """A data type as text, such as `TensorProto.FLOAT` for 1."""
    return f"TensorProto.{DATA_TYPES[tensor_dtype].name}"


def np_dtype_to_tensor_dtype(np_dtype: np.dtype[Any]) -> int:
    """The TensorProto data type for a numpy dtype."""
    return data_type_of(np.dtype(np_dtype))


def get_attribute_value(attr: either.AttributeProto) -> Any:
    """The value in the field that the attribute's type names; None if it has no type."""
    if attr.ref_attr_name:
        raise ValueError(f"Attribute {attr.name!r} has no value: it refers to its function's {attr.ref_attr_name!r}.")
    field = ATTRIBUTE_FIELDS.get(attr.type)
    if field is None:
        return None
    return getattr(attr, field)[:] if field in _LIST_FIELDS else getattr(attr, field)


def get_node_attr_value(node: either.NodeProto, attr_name: str) -> Any:
    """The value of a node's attribute. Raises ValueError unless exactly one has that name."""
    found = [attribute for attribute in node.attribute if attribute.name == attr_name]
    if len(found) != 1:
        raise ValueError(f"Node {node.name!r} has {len(found) or 'no'} attributes named {attr_name!r}.")
    return get_attribute_value(found[0])


def _raw_bytes(values: object, data_type: DataType) -> bytes:
    if isinstance(values, bytes):
        return values
    if not isinstance(values, np.ndarray):
        raise TypeError(f"Raw values are bytes or a numpy array, not {type(values).__name__}.")
    if data_type.bits < 8:
        return pack(values, data_type.bits)
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


def _to_exponents(values: NDArray[Any]) -> NDArray[np.uint8]:
    """FLOAT8E8M0's bits: the power of two at or above each magnitude, within the type's range; or 255 for NaN."""
    magnitudes = np.abs(values if values.dtype == np.float64 else values.astype(np.float32)).astype(np.float64)
    fractions, exponents = np.frexp(np.clip(magnitudes, 2.0**-127, 2.0**127))
    return np.where(np.isfinite(magnitudes), exponents + 127 - (fractions == 0.5), 255).astype(np.uint8)


def _converted(values: Any, data_type: DataType) -> NDArray[Any]:
    if data_type.name == "FLOAT8E8M0":
        return _to_exponents(np.asarray(values))
    if data_type.name.startswith("FLOAT8"):  # these saturate, as the Cast operator does
        import ml_dtypes

        limits = ml_dtypes.finfo(data_type.numpy)  # type: ignore[no-untyped-call]
        return np.asarray(np.clip(np.asarray(values), limits.min, limits.max)).astype(data_type.numpy)
    return np.asarray(values, data_type.numpy)


def _entries(values: NDArray[Any], data_type: DataType) -> Any:
    """A flat array's values in the form that the typed field holds, and at its width."""
    if data_type.bits == 0:
        return [item.encode() if isinstance(item, str) else item for item in values.tolist()]
    if data_type.field in ("float_data", "double_data"):
        return values.view(np.float32 if data_type.field == "float_data" else np.float64)
    if data_type.bits in (2, 4):
        values = np.frombuffer(pack(values, data_type.bits), np.uint8)
    elif "FLOAT" in data_type.name:
        values = values.view(f"u{values.itemsize}")
    return values.astype(data_type.field.removesuffix("_data"), copy=False)


def _took(field: Any, values: Sequence[Any]) -> bool:
    """Try to add the values without numpy. Return False, leaving the field empty, if it refuses one of them."""
    try:
        field.extend(values)
    except (TypeError, ValueError):
        return False
    return True


def make_tensor(name: str, data_type: int, dims: Sequence[int], vals: Any, raw: bool = False) -> TensorProto:
    """A tensor with its values in the typed field; or with `raw`, bytes or an array as its raw_data."""
    tensor = TensorProto(name=name, data_type=data_type, dims=dims)
    row, count = DATA_TYPES[data_type], math.prod(dims)
    if raw:
        if row.bits == 0:
            raise TypeError("Strings cannot be raw data.")
        tensor.raw_data = content = _raw_bytes(vals, row)
        unit, expected, actual = "bytes", row.byte_count(count), len(content)
    elif data_type in _OWN_FIELD and type(vals) in (list, tuple) and _took(getattr(tensor, row.field), vals):
        unit, expected, actual = "values", count, len(vals)
    else:
        values = _converted(vals, row).ravel()
        getattr(tensor, row.field).extend(_entries(values, row))
        unit, expected, actual = "values", count, values.size
    if actual != expected:
        raise ValueError(f"Tensor {name!r} of shape {list(dims)} needs {expected} {unit}, but is given {actual}.")
    return tensor


def make_graph(
    nodes: Sequence[either.NodeProto],
    name: str,
    inputs: Sequence[either.ValueInfoProto],
    outputs: Sequence[either.ValueInfoProto],
    initializer: Sequence[either.TensorProto] | None = None,
    doc_string: str | None = None,
    value_info: Sequence[either.ValueInfoProto] | None = None,
    sparse_initializer: Sequence[either.SparseTensorProto] | None = None,
) -> GraphProto:
    """A graph with copies of these nodes, declarations and initializers."""
    return GraphProto(
        node=nodes,
        name=name,
        input=inputs,
        output=outputs,
        initializer=initializer,
        doc_string=doc_string or None,
        value_info=value_info,
        sparse_initializer=sparse_initializer,
    )


def make_opsetid(domain: str, version: int) -> OperatorSetIdProto:
    """An opset import: one version of a domain. The default domain is the empty string."""
    return OperatorSetIdProto(domain=domain, version=version)


make_operatorsetid = make_opsetid


def make_model(graph: either.GraphProto, **kwargs: Any) -> ModelProto:
    """A model of the newest IR version and opset. Keywords: `opset_imports`, `functions`, and any scalar field."""
    opsets = kwargs.pop("opset_imports", None)
    model = ModelProto(
        ir_version=IR_VERSION,
        opset_import=[OperatorSetIdProto(version=NEWEST_OPSET)] if opsets is None else opsets,
        functions=kwargs.pop("functions", None),
    )
    model.graph.CopyFrom(graph)
    for field, value in kwargs.items():
        setattr(model, field, value)
    return model


def set_model_props(model: either.ModelProto, dict_value: Mapping[str, str]) -> None:
    """Replace the model's metadata_props."""
    set_metadata_props(model, dict_value)


if TYPE_CHECKING:
    from fastonnx.interop.stubs.helper import *  # noqa: F403
else:
    __getattr__ = forwarder(__name__)
