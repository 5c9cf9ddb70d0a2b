"""A model's skeleton: a copy whose large payloads are external references, for libraries that take serialized bytes.

`StandIn` serves those that only look at the weights' types and shapes. `OnFiles` serves those that read them.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from fastonnx._dtypes import DATA_TYPES
from fastonnx._external.references import is_reference
from fastonnx._external.resolve import attach, external_payload, external_tensors
from fastonnx._mapping import FileSource
from fastonnx._message import Message
from fastonnx._messages import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from fastonnx._source import Payload, Source
from fastonnx.errors import FastOnnxError
from fastonnx.numpy_helper import from_array, to_array

M = TypeVar("M", bound=Message)

MAX_MESSAGE_SIZE = 2**31 - 1  # protobuf's
MIN_SIZE = 4096  # smaller tensors stay inline: shapes, axes and scales are read by shape inference
_ALIGNMENT = 64
_DATA_FIELDS = ("raw_data", *sorted({data_type.field for data_type in DATA_TYPES.values()}))


def _value_name(tensor: TensorProto) -> str | None:
    """The name that nodes know an initializer or a Constant by; None for any other tensor."""
    holder = tensor._parent
    if type(holder) is GraphProto:
        return tensor.name
    node = holder._parent if type(holder) is AttributeProto else None
    if type(node) is NodeProto and node.op_type == "Constant" and node.domain in ("", "ai.onnx") and node.output:
        return node.output[0]
    return None


def _one_hot_indices(root: Message) -> set[str]:
    """Before opset 11, inference reads all of these, to see that none is negative."""
    imports = getattr(root, "opset_import", ())
    if not any(opset.domain in ("", "ai.onnx") and opset.version < 11 for opset in imports):
        return set()
    return {node.input[0] for node in root._find(NodeProto) if node.op_type == "OneHot" and node.input}


def _to_move_out(root: Message, large: list[TensorProto]) -> Iterator[TensorProto]:
    """Those whose values inference never reads; then, only while the rest would not fit a message, the others."""
    one_hot_indices = _one_hot_indices(root) if large else set()
    read = []
    for tensor in large:
        may_be_shape = tensor.data_type in (TensorProto.INT32, TensorProto.INT64) and len(tensor.dims) <= 1
        if may_be_shape or (one_hot_indices and _value_name(tensor) in one_hot_indices):
            read.append(tensor)
        else:
            yield tensor
    excess = root.ByteSize() - MAX_MESSAGE_SIZE
    for tensor in sorted(read, key=TensorProto.ByteSize, reverse=True):
        if excess > 0:
            excess -= tensor.ByteSize() - MIN_SIZE
            yield tensor


def _refer(tensor: TensorProto, **entries: str) -> None:
    for field in (*_DATA_FIELDS, "external_data"):
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)


def serialize(skeleton: Message) -> bytes:
    """A skeleton's bytes, if protobuf can parse that many."""
    if (size := skeleton.ByteSize()) > MAX_MESSAGE_SIZE:
        raise FastOnnxError(
            f"The model has {size:,} bytes that cannot be external data, and protobuf reads at most 2 GiB.",
            expected=MAX_MESSAGE_SIZE,
            actual=size,
        )
    return skeleton.SerializeToString()


class StandIn(Generic[M]):
    """`skeleton` has no weights, and its locations name no file. Making it reads no payload."""

    def __init__(self, message: M) -> None:
        self.skeleton = copy.copy(message)
        self._originals: dict[str, TensorProto] = {}
        for tensor in external_tensors(self.skeleton):
            self._replace(tensor)
        large = [tensor for tensor in self.skeleton._find(TensorProto, min_size=MIN_SIZE) if not is_reference(tensor)]
        for tensor in _to_move_out(self.skeleton, large):
            self._replace(tensor)

    def _replace(self, tensor: TensorProto) -> None:
        location = f"#{len(self._originals)}"  # onnx looks for no file where a location starts with "#"
        self._originals[location] = copy.copy(tensor)
        _refer(tensor, location=location)

    def restore(self, derived: M) -> M:
        """Put the original tensors back, in place, into a message that was made from the skeleton."""
        for tensor in external_tensors(derived):
            original = self._originals.get(tensor.external_data[0].value) if tensor.external_data else None
            if original is not None:
                tensor.CopyFrom(original)
        return derived


def _address(buffer: Payload) -> int:
    return np.frombuffer(memoryview(buffer), np.uint8).ctypes.data


def _raw_payload(tensor: TensorProto) -> Payload:
    """A tensor's values as raw bytes. Packed floats already are that, and stay where they lie."""
    if (payload := tensor._payload("raw_data")) is not None:
        return payload
    array = to_array(tensor)
    source: object = array.base
    if type(source) is FileSource:
        return Payload(source, array.ctypes.data - _address(Payload(source, 0, source.size)), array.nbytes)
    return from_array(array)._payload("raw_data") or Payload.of(b"")


def _is_in_its_file(source: Source) -> bool:
    descriptor = source.reopen()
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None


def _real_path(source: Source) -> str | None:
    """Where another library can map the same bytes. What the user had read, not mapped, is not handed out."""
    if type(source) is FileSource and source.mapped and source.path and _is_in_its_file(source):
        path = os.path.realpath(source.path)
        return path if path.isprintable() and "\\" not in path else None  # a location is UTF-8, with either slash
    return None


class OnFiles:
    """`skeleton`'s locations are real files below `folder`.

    Payloads that no file holds are written to `spill_path`, which the caller removes. With `borrow` off, all are.
    """

    def __init__(self, model: ModelProto, spill_path: str, *, borrow: bool = True, base_dir: str = "") -> None:
        self.skeleton = copy.copy(model)
        self._paths: dict[Source, str | None] = {}
        for tensor in external_tensors(self.skeleton):  # resolved here, so that our rule on paths decides
            attach(tensor, external_payload(tensor, base_dir))
        large = [
            tensor
            for tensor in self.skeleton._find(TensorProto, min_size=MIN_SIZE)
            if tensor.data_type != TensorProto.STRING and _value_name(tensor) is not None
        ]
        spill_path = os.path.realpath(spill_path)
        places = []
        with open(spill_path, "wb") as spill:
            for tensor in _to_move_out(self.skeleton, large):
                payload = _raw_payload(tensor)
                if borrow and type(payload.source) is FileSource and payload.source not in self._paths:
                    self._paths[payload.source] = _real_path(payload.source)
                path, offset = self._paths.get(payload.source), payload.offset
                if path is None:
                    path, offset = spill_path, spill.seek(-spill.tell() % _ALIGNMENT, os.SEEK_CUR)
                    payload.source.verify()
                    spill.write(payload)
                    payload.source.verify()
                _refer(tensor)
                places.append((tensor, path, offset, payload.size))
        paths = {path for _, path, _, _ in places} or {spill_path}
        self.folder = os.path.commonpath([os.path.dirname(path) for path in paths])
        locations = {path: os.path.relpath(path, self.folder) for path in paths}
        for tensor, path, offset, size in places:
            _refer(tensor, location=locations[path], offset=str(offset), length=str(size))

    def is_current(self) -> bool:
        """Whether the borrowed files still hold the model's bytes. Ask once the other library has opened them."""
        return all(_real_path(source) == path for source, path in self._paths.items() if path)
