"""Tensors and other ONNX values to and from numpy."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastonnx._bits import pack
from fastonnx._dtypes import DATA_TYPES
from fastonnx._external.references import FILE_CONSTANT, file_constant_value, is_reference
from fastonnx._external.resolve import external_payload
from fastonnx._messages import MapProto, NodeProto, OptionalProto, SequenceProto, SparseTensorProto, TensorProto
from fastonnx._onnx_only import missing
from fastonnx._tensors import read_array
from fastonnx._walk import as_message
from fastonnx.errors import TensorError

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["from_array", "to_array", "to_dict", "to_list", "to_optional"]

BaseDir = str | os.PathLike[str] | None


def to_array(
    tensor: TensorProto | SparseTensorProto | NodeProto, base_dir: BaseDir = "", *, aligned: bool = False
) -> NDArray[Any]:
    """A tensor's values: a read-only view where the file holds them as numpy would, and a new array otherwise.

    Args:
        tensor: a tensor, a sparse tensor (which is made dense), or a FileConstant node.
        base_dir: the folder of external data that is not loaded yet. By default, that of the tensor's model.
        aligned: copy a view that does not start on its element's alignment, as C code may require.
    """
    if type(tensor) is not TensorProto:
        return _other_to_array(tensor, base_dir, aligned)
    array = read_array(tensor)
    if array is None:
        if not is_reference(tensor):
            problem = "has external_data entries and no data, but its data_location is not EXTERNAL"
            raise TensorError(f"Tensor {tensor.name!r} {problem}.", path=tensor._path or None, names=(tensor.name,))
        array = read_array(tensor, external_payload(tensor, base_dir))
    return array.copy() if aligned and not array.flags.aligned else array


def _other_to_array(value: Any, base_dir: BaseDir, aligned: bool) -> NDArray[Any]:
    message = as_message(value)
    if isinstance(message, TensorProto):
        return to_array(message, base_dir, aligned=aligned)
    if isinstance(message, NodeProto) and message.op_type == FILE_CONSTANT:
        return to_array(file_constant_value(message), base_dir, aligned=aligned)
    if isinstance(message, SparseTensorProto):
        from fastonnx._sparse import densify

        indices = to_array(message.indices, base_dir) if message.HasField("indices") else np.empty(0, np.int64)
        return densify(message, to_array(message.values, base_dir), indices)
    name = getattr(message, "name", "")
    raise TensorError(
        f"{name!r} is a {type(message).__name__}, not a tensor; to_list, to_dict and to_optional read other values.",
        names=(name,),
    )


_TYPE_NUMBERS: dict[np.dtype[Any], int] = {}


def data_type_of(dtype: np.dtype[Any]) -> int:
    """The ONNX data type that holds a numpy type."""
    if dtype not in _TYPE_NUMBERS:
        name = "object" if dtype.kind in "UT" else dtype.name
        number = next((row.number for row in DATA_TYPES.values() if row.numpy_name == name), None)
        if number is None:
            raise ValueError(f"ONNX has no data type for numpy's {dtype}.")
        _TYPE_NUMBERS[dtype] = number
    return _TYPE_NUMBERS[dtype]


def from_array(array: NDArray[Any] | np.generic, /, name: str | None = None) -> TensorProto:
    """A tensor with a snapshot of an array's values."""
    array = np.asarray(array)
    tensor = TensorProto(dims=array.shape or None, data_type=data_type_of(array.dtype), name=name or None)
    bits = DATA_TYPES[tensor.data_type].bits
    if bits == 0:
        items = array.ravel().tolist()
        tensor.string_data.extend([item.encode() if isinstance(item, str) else item for item in items])
    elif bits < 8:
        tensor.raw_data = pack(array, bits)
    else:
        tensor.raw_data = (array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())).tobytes()
    return tensor


def _held(value: SequenceProto | OptionalProto, suffix: str) -> tuple[str, Callable[[Any, BaseDir], Any]]:
    """The field that a value's elem_type selects, and how to convert what is in it."""
    kind, convert = _KINDS.get(value.elem_type, ("undefined", to_array))
    filled = [field.name for field, _ in value.ListFields() if field.name.endswith(suffix)]
    if value.elem_type not in _KINDS or set(filled) - {kind + suffix}:
        raise TensorError(
            f"{type(value).__name__} {value.name!r} has the elem_type {value.elem_type} ({kind}), "
            f"and holds {' and '.join(filled) or 'nothing'}.",
            names=(value.name,),
            actual=value.elem_type,
        )
    return kind + suffix, convert


def to_list(sequence: SequenceProto, base_dir: BaseDir = "") -> list[Any]:
    field, convert = _held(sequence, "_values")
    return [convert(item, base_dir) for item in getattr(sequence, field)]


def to_dict(map_proto: MapProto, base_dir: BaseDir = "") -> dict[Any, Any]:
    keys = map_proto.string_keys[:] if map_proto.key_type == TensorProto.STRING else map_proto.keys[:]
    values = to_list(map_proto.values, base_dir)
    if len(keys) != len(values):
        raise TensorError(
            f"MapProto {map_proto.name!r} has {len(keys)} keys and {len(values)} values.",
            names=(map_proto.name,),
            expected=len(keys),
            actual=len(values),
        )
    return dict(zip(keys, values, strict=True))


def to_optional(optional: OptionalProto, base_dir: BaseDir = "") -> Any:
    """The value that an optional holds, or None."""
    if optional.elem_type == OptionalProto.UNDEFINED:
        return None
    field, convert = _held(optional, "_value")
    return convert(getattr(optional, field), base_dir) if optional.HasField(field) else None


_KINDS: dict[int, tuple[str, Callable[[Any, BaseDir], Any]]] = {
    SequenceProto.TENSOR: ("tensor", to_array),
    SequenceProto.SPARSE_TENSOR: ("sparse_tensor", to_array),
    SequenceProto.SEQUENCE: ("sequence", to_list),
    SequenceProto.MAP: ("map", to_dict),
    SequenceProto.OPTIONAL: ("optional", to_optional),
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        missing(__name__, name)
