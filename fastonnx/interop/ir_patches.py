"""The functions of onnx-ir that `install()` replaces, by the rule of `patches.py`."""

from __future__ import annotations

from typing import Any

from fastonnx._core.storage.source import Payload
from fastonnx._save.transfer import write_payloads
from fastonnx._schema.messages import TensorProto
from fastonnx.interop import copies
from fastonnx.interop.bridge import Function, replace
from fastonnx.interop.data_patches import WHOLE_BYTES, raw_array, raw_payload
from fastonnx.interop.startup.sitecustomize import ImportHook


def ir_numpy(original: Function, self: Any) -> Any:
    array = raw_array(self.raw)
    return original(self) if array is None else array


def _ir_payload(tensor: Any) -> Payload | None:
    return raw_payload(tensor) if tensor.data_type in WHOLE_BYTES and not tensor.data_location else None


def ir_tobytes(original: Function, self: Any) -> Any:
    payload = _ir_payload(self.raw)
    return original(self) if payload is None else copies.to_bytes(payload)


def ir_tofile(original: Function, self: Any, file: Any) -> None:
    if (payload := _ir_payload(self.raw)) is None:
        original(self, file)
    else:
        write_payloads(file, [payload])


def serialize_tensor_into(original: Function, tensor_proto: Any, from_: Any) -> None:
    from fastonnx.interop.ir_tensors import serialize_as_onnx_ir  # which imports onnx-ir

    if type(tensor_proto) is TensorProto:
        serialize_as_onnx_ir(original, tensor_proto, from_)
    else:
        original(tensor_proto, from_)


def _execute_serde(serde: Any) -> None:
    serde.__loader__.exec_module(serde)
    replace(serde, serialize_tensor_into, "serialize_tensor_into")
    for name, replacement in ("numpy", ir_numpy), ("tobytes", ir_tobytes), ("tofile", ir_tofile):
        replace(serde.TensorProtoTensor, replacement, name)


def apply() -> None:
    """The patches wait for onnx-ir to be imported: that is slow, and most programs never do it."""
    ImportHook("onnx_ir.serde", _execute_serde)
