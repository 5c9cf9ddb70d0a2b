"""Tensors to and from numpy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastonnx._core.kernels.arrays import inline_array, raw_byte_count, read_array, tensor_error
from fastonnx._core.kernels.bit_packing import pack
from fastonnx._core.kernels.external_entries import FILE_CONSTANT, is_reference
from fastonnx._core.storage.source import Payload
from fastonnx._schema import either
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.foreign import as_message
from fastonnx._schema.messages import NodeProto, SparseTensorProto, TensorProto
from fastonnx._tensor.locate import locate
from fastonnx._tensor.origins import BaseDir
from fastonnx._tensor.references import file_constant_value
from fastonnx.errors import TensorError

if TYPE_CHECKING:
    from numpy.typing import NDArray


def to_array(
    tensor: either.TensorProto | either.SparseTensorProto | either.NodeProto,
    base_dir: BaseDir = "",
    *,
    aligned: bool = False,
) -> NDArray[Any]:
    """A tensor's values: a read-only view where the file holds them as numpy would, and a new array otherwise.

    Args:
        tensor: a tensor, a sparse tensor (which is made dense), or a FileConstant node.
        base_dir: the folder of external data that is not loaded yet. By default, that of the tensor's model.
        aligned: copy a view that does not start on its element's alignment, as C code may require.
    """
    array = inline_array(tensor)
    if array is None:
        if type(tensor) is not TensorProto:
            return _other_to_array(tensor, base_dir, aligned)
        array = read_array(tensor, _external_bytes(tensor, base_dir))
    return array.copy() if aligned and not array.flags.aligned else array


def _external_bytes(tensor: TensorProto, base_dir: BaseDir) -> Payload | None:
    if is_reference(tensor):
        return locate(tensor, base_dir)
    if tensor.external_data and not locate(tensor) and not tensor.string_data and raw_byte_count(tensor):
        problem = "has external_data entries and no data, but its data_location is not EXTERNAL."
        raise tensor_error(TensorError, tensor, problem)
    return None


def sparse_parts(sparse: SparseTensorProto, base_dir: BaseDir = "") -> tuple[NDArray[Any], NDArray[Any]]:
    """The values and their indices. A tensor without values may leave its indices out."""
    indices = to_array(sparse.indices, base_dir) if sparse.HasField("indices") else np.empty(0, np.int64)
    return to_array(sparse.values, base_dir), indices


def _other_to_array(value: Any, base_dir: BaseDir, aligned: bool) -> NDArray[Any]:
    message = as_message(value)
    if isinstance(message, TensorProto):
        return to_array(message, base_dir, aligned=aligned)
    if isinstance(message, NodeProto) and message.op_type == FILE_CONSTANT:
        return to_array(file_constant_value(message), base_dir, aligned=aligned)
    if isinstance(message, SparseTensorProto):
        from fastonnx._tensor.sparse import densify

        return densify(message, *sparse_parts(message, base_dir))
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
