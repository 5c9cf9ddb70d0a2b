"""Tensors to and from onnx-ir's, without a copy of their data."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx_ir as ir

from fastonnx._core.kernels.arrays import may_be_external, raw_byte_count, read_array
from fastonnx._core.kernels.external_entries import is_reference
from fastonnx._core.storage.file_source import Loan
from fastonnx._core.storage.source import Payload, Source, source_over
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.arrays import to_array
from fastonnx._tensor.locate import locate
from fastonnx.errors import TensorError
from fastonnx.interop.protobuf import to_onnx

Serialize = Callable[[TensorProto, Any], None]  # onnx-ir's serialize_tensor_into

# The message behind each tensor that `to_ir_tensor` made. It knows its data file, and may not have been read yet.
_originals: weakref.WeakKeyDictionary[Any, TensorProto] = weakref.WeakKeyDictionary()
_IR_TYPES = {data_type.value: data_type for data_type in ir.DataType}
# Those that onnx-ir can hold packed, and those that it can hold as arrays of raw data.
_PACKED = {number for number in _IR_TYPES.keys() & DATA_TYPES if DATA_TYPES[number].bits in (2, 4)}
_NUMERIC = {number for number in _IR_TYPES.keys() & DATA_TYPES if DATA_TYPES[number].bits}
_CachedLazyTensor = functools.partial(ir.LazyTensor, cache=True)


def _new(cls: Any, data: Any, proto: TensorProto) -> Any:
    metadata = proto.metadata_props
    return cls(
        data,
        _IR_TYPES[proto.data_type],
        shape=ir.Shape(proto.dims[:], frozen=True),
        name=proto.name or None,
        doc_string=proto.doc_string or None,
        metadata_props={entry.key: entry.value for entry in metadata} if metadata else None,
    )


def _view(proto: TensorProto, payload: Payload | None) -> Any:
    if proto.data_type in _PACKED and payload is not None and payload.size == raw_byte_count(proto):
        packed = TensorProto(dims=[payload.size], data_type=TensorProto.UINT8)
        return _new(ir.PackedTensor, read_array(packed, payload), proto)
    return _new(ir.Tensor, to_array(proto), proto)


def _read(proto: TensorProto) -> Any:
    tensor = _view(proto, locate(proto) if is_reference(proto) else proto._payload("raw_data"))
    tensor.raw.flags.writeable = False  # a decoded array too, since `proto` goes on standing for it
    return tensor


def to_ir_tensor(deserialize: Callable[[Any], Any], proto: TensorProto) -> Any:
    """A read-only view, or a tensor that makes one on first use if the data is remote or in a file that is not open.

    onnx-ir is never shown a reference, since it would open the file by its own rules.
    """
    if proto.data_type in _NUMERIC:
        payload = proto._payload("raw_data")
        if is_reference(proto) or (proto._source if payload is None else payload.source).partial:
            tensor = _new(_CachedLazyTensor, functools.partial(_read, proto), proto)
            _originals[tensor] = proto
            return tensor
        if not may_be_external(proto):
            try:
                tensor = _view(proto, payload)
            except TensorError:  # an invalid model still converts, so that it can be repaired
                pass
            else:
                if not tensor.raw.flags.writeable:  # a decoded array is the tensor's own
                    _originals[tensor] = proto
                return tensor
    theirs = to_onnx(proto)
    if is_reference(proto):
        theirs.ClearField("data_location")
    return deserialize(theirs)


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)


def _payload_of(array: Any, *, snapshot: bool) -> Payload:
    """An array's bytes. A view of a model becomes a range of its source, which is checked and copied as a file."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    owner: object = data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, Source) and not owner.partial and data.size:
        start = _address(data) - _address(Payload(owner))
        if 0 <= start <= owner.size - data.size:
            return Payload(owner, start, data.size)
    if snapshot and array.flags.c_contiguous:  # any other was copied above
        return Payload(source_over(data.data), 0, data.size)
    return owner.payload(data.data) if isinstance(owner, Loan) else Payload.of(data.data)


def _raw_array(tensor: Any, *, any_class: bool) -> Any:
    """The array whose bytes `tobytes` would copy, or None. A subclass may have a `tobytes` of its own."""
    if not any_class and type(tensor) not in (ir.Tensor, ir.PackedTensor):
        return None
    if isinstance(tensor, ir.PackedTensor):
        array = tensor.numpy_packed()
    elif isinstance(tensor, ir.Tensor | ir.LazyTensor) and tensor.dtype in _NUMERIC and tensor.dtype.itemsize >= 1:
        array = tensor.numpy()
    else:
        return None
    is_raw = array.nbytes == tensor.nbytes and array.dtype.isnative and sys.byteorder == "little"
    return np.asarray(array) if is_raw else None


def _serialize_with(serialize: Serialize, target: TensorProto, tensor: Any, payload: Payload) -> None:
    facts = {name: getattr(tensor, name) for name in ("name", "doc_string", "dtype", "shape", "metadata_props")}
    serialize(target, SimpleNamespace(**facts, tobytes=bytes))
    target._set_payload("raw_data", payload)


def _original_of(tensor: Any) -> TensorProto | None:
    return _originals.get(tensor) if type(tensor) in (ir.Tensor, ir.PackedTensor, ir.LazyTensor) else None


def serialize_as_onnx_ir(serialize: Serialize, target: TensorProto, tensor: Any) -> None:
    """onnx-ir's own result. Data is shared unless it lies in an array that the program may yet write to."""
    payload = None
    if (original := _original_of(tensor)) is not None:
        payload = locate(original)
        payload = payload if payload is not None and payload.size == tensor.nbytes else None
    elif (array := _raw_array(tensor, any_class=False)) is not None:
        payload = _payload_of(array, snapshot=True)
    if payload is None:
        serialize(target, tensor)
    else:
        _serialize_with(serialize, target, tensor, payload)


def _copy_into(target: TensorProto, original: Any, tensor: Any) -> None:
    """The data as it is stored in a message, with what the tensor now says of itself."""
    target.CopyFrom(original)
    for field in "name", "doc_string":
        if (text := getattr(tensor, field) or "") != getattr(target, field):
            setattr(target, field, text)
    if tensor.metadata_props != {entry.key: entry.value for entry in target.metadata_props}:
        target.ClearField("metadata_props")
        for key, value in sorted(tensor.metadata_props.items()):
            target.metadata_props.add(key=key, value=value)


def from_ir_tensor(serialize: Serialize, target: TensorProto, tensor: Any) -> None:
    """Fill `target`, sharing the data wherever it is."""
    if (original := _original_of(tensor)) is not None:
        _copy_into(target, original, tensor)
    elif isinstance(tensor, ir.serde.TensorProtoTensor):
        _copy_into(target, tensor.raw, tensor)
    elif (array := _raw_array(tensor, any_class=True)) is not None:
        _serialize_with(serialize, target, tensor, _payload_of(array, snapshot=False))
    elif isinstance(tensor, ir.ExternalTensor) and not tensor.valid():
        raise TensorError(f"onnx-ir has overwritten the data file of the tensor {tensor.name!r}.", names=(tensor.name,))
    else:
        serialize(target, tensor)
