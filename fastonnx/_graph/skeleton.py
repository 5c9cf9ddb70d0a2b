"""A model's skeleton: a copy whose large payloads are external references, for libraries that take serialized bytes.

`StandIn` and `for_checker` serve those that only look at the weights' types and shapes. `lend` serves those that read
them.
"""

from __future__ import annotations

import copy
import importlib
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from fastonnx._core.kernels.arrays import raw_byte_count
from fastonnx._core.kernels.external_entries import is_reference, refer
from fastonnx._core.message.api import Message
from fastonnx._schema.data_types import DATA_FIELDS, DATA_TYPES
from fastonnx._schema.definitions import MAX_MESSAGE_SIZE
from fastonnx._schema.domains import DEFAULT_DOMAINS
from fastonnx._schema.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TrainingInfoProto,
)
from fastonnx._tensor.locate import locate
from fastonnx._tensor.origins import BaseDir
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import ExternalDataError, FastOnnxError, SourceChangedError, TensorError

M = TypeVar("M", bound=Message)

MIN_SIZE = 4096  # smaller tensors stay inline: shapes, axes and scales are read by shape inference
_MAX_VECTOR_SIZE = 1 << 20  # a longer integer vector is no shape or list of splits, but a weight
_MAX_CONSTANT_ELEMENTS = 64  # of a constant that is not an integer vector, such as the scales of a Resize
_DESCRIPTION = ("name", "doc_string", "metadata_props")  # the fields of a tensor that onnx's functions change or drop
_loans = itertools.count()  # a location is never used twice, so none can name a buffer that is gone


def _value_name(tensor: TensorProto) -> str | None:
    """The name that nodes know an initializer or a Constant by; None for any other tensor."""
    holder = tensor._parent
    if type(holder) is GraphProto:
        return tensor.name
    node = holder._parent if type(holder) is AttributeProto else None
    if type(node) is NodeProto and node.op_type == "Constant" and node.domain in DEFAULT_DOMAINS and node.output:
        return node.output[0]
    return None


def _one_hot_indices(root: Message) -> set[str]:
    """The names of OneHot's indices, if the opset is below 11: inference then reads them, to see none is negative."""
    imports = getattr(root, "opset_import", ())
    if not any(opset.domain in DEFAULT_DOMAINS and opset.version < 11 for opset in imports):
        return set()
    return {node.input[0] for node in root._find(NodeProto) if node.op_type == "OneHot" and node.input}


def _is_integer_vector(tensor: TensorProto) -> bool:
    return tensor.data_type in (TensorProto.INT32, TensorProto.INT64) and len(tensor.dims) <= 1


def _is_sparse_index(tensor: TensorProto) -> bool:
    holder = tensor._parent
    return type(holder) is SparseTensorProto and holder.indices is tensor


def _large_inline_tensors(root: Message) -> list[TensorProto]:
    return [tensor for tensor in root._find(TensorProto, min_size=MIN_SIZE) if not is_reference(tensor)]


def _to_move_out(root: Message, large: list[TensorProto], max_vector_size: float = math.inf) -> Iterator[TensorProto]:
    """The large tensors whose values onnx never reads, and as many of the others as must go to fit in 2 GiB."""
    one_hot_indices = _one_hot_indices(root) if large else set()
    read = []
    for tensor in large:
        if (
            (_is_integer_vector(tensor) and tensor.ByteSize() <= max_vector_size)
            or _is_sparse_index(tensor)
            or (one_hot_indices and _value_name(tensor) in one_hot_indices)
        ):
            read.append(tensor)
        else:
            yield tensor
    excess = root.ByteSize() - MAX_MESSAGE_SIZE
    for tensor in sorted(read, key=TensorProto.ByteSize, reverse=True):
        if excess > 0:
            excess -= tensor.ByteSize() - MIN_SIZE
            yield tensor


def infers_in_python(message: Message) -> bool:
    """Whether it uses an operator that was registered from Python, whose inference may read any input's values."""
    defs = importlib.import_module("onnx.defs")
    operators = {(node.op_type, node.domain) for node in message._find(NodeProto)}
    return any(
        defs.has(op_type, domain) and not defs.get_schema(op_type, domain).file.endswith(".cc")
        for op_type, domain in operators
        if type(op_type) is type(domain) is str
    )


def refuse_oversized(skeleton: Message) -> None:
    if (size := skeleton.ByteSize()) > MAX_MESSAGE_SIZE:
        raise FastOnnxError(
            f"The model has {size:,} bytes that cannot be external data, and protobuf reads at most 2 GiB.",
            expected=MAX_MESSAGE_SIZE,
            actual=size,
        )


def serialize(skeleton: Message) -> bytes:
    """A skeleton's bytes, if protobuf can parse that many."""
    refuse_oversized(skeleton)
    return skeleton.SerializeToString()


def _constant_of(reference: TensorProto, base_dir: BaseDir) -> bytes | None:
    """The bytes of an external tensor that could be a shape, axes or scales, if they are to be had."""
    with suppress(ExternalDataError, SourceChangedError, TensorError):
        size = raw_byte_count(reference)
        is_short = len(reference.dims) <= 1 and math.prod(reference.dims) <= _MAX_CONSTANT_ELEMENTS
        if is_short or (_is_integer_vector(reference) and size <= _MAX_VECTOR_SIZE):
            payload = locate(reference, base_dir)
            return bytes(payload) if payload is not None and payload.size == size else None
    return None


class StandIn(Generic[M]):
    """`skeleton` has no weights, and its locations name no file. Making it reads no weight.

    Args:
        keep_inline_data: replace only the references.
        read_constants: read the external tensors that could be shapes, axes or scales into the skeleton.
        base_dir: their folder, if not the one that they were loaded from.
        keep_vectors: leave integer vectors of any length in it, as data propagation reads them all.
        label_raw_data: repeat each location in `raw_data`, for a function that drops `external_data`.
    """

    def __init__(
        self,
        message: M,
        *,
        keep_inline_data: bool = False,
        read_constants: bool = True,
        base_dir: BaseDir = None,
        keep_vectors: bool = False,
        label_raw_data: bool = False,
    ) -> None:
        self.skeleton = copy.copy(message)
        self._label_raw_data = label_raw_data
        self._prefix = f"#{os.urandom(6).hex()}-"  # onnx looks for no file where a location starts with "#"
        self._originals: dict[str, TensorProto] = {}
        large = [] if keep_inline_data else _large_inline_tensors(self.skeleton)
        for tensor in external_tensors(self.skeleton):
            self._replace(tensor, _constant_of(tensor, base_dir) if read_constants else None)
        for tensor in _to_move_out(self.skeleton, large, math.inf if keep_vectors else _MAX_VECTOR_SIZE):
            self._replace(tensor)

    def _replace(self, tensor: TensorProto, values: bytes | None = None) -> None:
        location = f"{self._prefix}{len(self._originals)}"
        self._originals[location] = copy.copy(tensor)
        refer(tensor, {"location": location})
        if values is not None:  # onnx ignores the entry of an inline tensor, and `restore` finds it by that
            tensor.ClearField("data_location")
            tensor.raw_data = values
        elif self._label_raw_data:
            tensor.raw_data = location.encode()

    def _original_of(self, tensor: TensorProto) -> TensorProto | None:
        if tensor.external_data:
            return self._originals.get(tensor.external_data[0].value)
        label = tensor._payload("raw_data") if self._label_raw_data else None
        return self._originals.get(bytes(label).decode("latin-1")) if label and label.size < MIN_SIZE else None

    def restore(self, derived: M) -> M:
        """Put the original data back, in place, into a message that was made from the skeleton."""
        for tensor in derived._find(TensorProto, references_only=not self._label_raw_data):
            if (original := self._original_of(tensor)) is not None:
                changed = [name for name in _DESCRIPTION if getattr(tensor, name) != getattr(original, name)]
                description = copy.copy(tensor) if changed else tensor
                tensor.CopyFrom(original)
                for name in changed:
                    tensor.ClearField(name)
                    tensor.MergeFrom(TensorProto(**{name: getattr(description, name) or None}))
        return derived


def _has_sound_data(tensor: TensorProto) -> bool:
    """Whether no release of onnx's checker could object to the values, so that it need not see them."""
    data_type = DATA_TYPES.get(tensor.data_type)
    if data_type is None or tensor.HasField("segment") or min(tensor.dims, default=1) <= 0:
        return False
    count, raw = math.prod(tensor.dims), tensor._payload("raw_data")
    filled = [name for name in DATA_FIELDS if (raw if name == "raw_data" else getattr(tensor, name))]
    if raw and filled == ["raw_data"]:
        has_padding = data_type.bits == 6 and count % 4
        return data_type.bits > 0 and not has_padding and raw.size >= data_type.byte_count(count)
    needed = data_type.entry_count(count)
    return data_type.bits not in (0, 6) and filled == [data_type.field] and len(getattr(tensor, filled[0])) >= needed


def for_checker(message: M) -> M:
    """A skeleton that onnx's checker judges as it would the message: references and faulty tensors stay."""
    skeleton = copy.copy(message)
    sound = list(filter(_has_sound_data, _large_inline_tensors(skeleton)))
    for tensor in external_tensors(skeleton):
        if tensor.data_location and tensor._payload("raw_data"):  # onnx refuses that, for one byte as for all
            tensor.raw_data = bytes(1)
    for tensor in _to_move_out(skeleton, sound, _MAX_VECTOR_SIZE):
        refer(tensor, {"location": "#"})
    return skeleton


def _scopes(tensor: TensorProto) -> list[type[Message]]:
    """The graphs, functions and training information around a tensor."""
    scopes, holder = [], tensor._parent
    while holder is not None:
        if type(holder) in (GraphProto, FunctionProto, TrainingInfoProto):
            scopes.append(type(holder))
        holder = holder._parent
    return scopes


def lend(model: ModelProto, *, nested: bool) -> dict[str, memoryview]:
    """Take the weights out of a model's main graph, or out of its subgraphs. Returns the bytes of each location."""

    def is_wanted(tensor: TensorProto) -> bool:
        scopes = _scopes(tensor)
        return set(scopes) == {GraphProto} and (len(scopes) > 1) == nested and tensor.data_type != TensorProto.STRING

    large = [each for each in model._find(TensorProto, min_size=MIN_SIZE) if _value_name(each) and is_wanted(each)]
    buffers = {}
    for tensor in _to_move_out(model, large):
        location = f"#{next(_loans)}"
        buffers[location] = memoryview(locate(tensor) or b"")
        refer(tensor, {"location": location, "length": str(buffers[location].nbytes)})
    return buffers
