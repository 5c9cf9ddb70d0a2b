"""Reading a weight: all of it, some of its rows, or a block at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fastonnx._core.kernels.arrays import raw_byte_count, read_array
from fastonnx._core.storage.source import Payload
from fastonnx._graph.holders import Value, layout_of, plain_items
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.messages import AttributeProto, SparseTensorProto, TensorProto
from fastonnx._tensor.arrays import to_array
from fastonnx._tensor.locate import DecodedSource, locate

if TYPE_CHECKING:
    from numpy.typing import NDArray

BLOCK = 1 << 17  # elements: a block and what is computed from it stay in the cache
FETCHED_BLOCKS = 32  # a read from a remote source costs a round trip, so it takes this many
MAX_GAP = 1 << 16  # bytes between two wanted rows that are cheaper to read than to skip


def read(value: Value) -> NDArray[Any]:
    if not isinstance(value, AttributeProto):
        return to_array(value)
    data_type, shape = layout_of(value)
    if data_type == TensorProto.STRING:
        return to_array(TensorProto(dims=shape, data_type=data_type, string_data=plain_items(value)))
    return np.array(plain_items(value), DATA_TYPES[data_type].numpy).reshape(shape)


def raw_payload(value: Value) -> Payload | None:
    """The values as raw bytes, where they are stored that way. Otherwise, and if they are malformed, None."""
    if not isinstance(value, TensorProto):
        return None
    size, payload = raw_byte_count(value), locate(value)
    return None if payload is None or payload.size != size or type(payload.source) is DecodedSource else payload


def is_view(value: Value) -> bool:
    payload = raw_payload(value)
    return payload is not None and not payload.source.partial and DATA_TYPES[layout_of(value)[0]].bits >= 8


def stored_size(value: Value) -> int:
    """The bytes that the values take as raw data. Strings have no raw form, and count as they are encoded."""
    if isinstance(value, SparseTensorProto):
        return stored_size(value.values) + (stored_size(value.indices) if value.HasField("indices") else 0)
    if isinstance(value, TensorProto):
        size = raw_byte_count(value)
        return value.ByteSize() if value.data_type == TensorProto.STRING else size
    data_type, shape = layout_of(value)
    return DATA_TYPES[data_type].byte_count(math.prod(shape)) if data_type != TensorProto.STRING else value.ByteSize()


def _elements(payload: Payload, data_type: int, start: int, end: int) -> NDArray[Any]:
    """A range of the flattened tensor."""
    row = DATA_TYPES[data_type]
    first = start if row.bits >= 8 else start // 4 * 4  # four values of any width end on a byte
    part = payload.part(row.byte_count(first), row.byte_count(end - first))
    return read_array(TensorProto(dims=[end - first], data_type=data_type), part)[start - first :]


def blocks(value: Value, count: int) -> Iterator[NDArray[Any]]:
    """The `count` flattened values, BLOCK at a time. Only what is not stored raw is held whole."""
    payload = raw_payload(value)
    if payload is None:
        yield from _in_blocks(read(value).reshape(-1))
        return
    with payload:
        for start in range(0, count, BLOCK * FETCHED_BLOCKS):
            end = min(start + BLOCK * FETCHED_BLOCKS, count)
            yield from _in_blocks(_elements(payload, layout_of(value)[0], start, end))


def _in_blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (values[index : index + BLOCK] for index in range(0, values.size, BLOCK))


class _Rows:
    def __init__(self, payload: Payload, data_type: int, shape: tuple[int, ...]) -> None:
        self._payload, self._data_type, self._shape = payload, data_type, shape
        self._width = math.prod(shape[1:])

    def between(self, start: int, end: int) -> NDArray[Any]:
        values = _elements(self._payload, self._data_type, start * self._width, end * self._width)
        return values.reshape(end - start, *self._shape[1:])

    def gather(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        """Rows in ascending order, with one read for each run of near neighbours."""
        gathered = np.empty((rows.size, *self._shape[1:]), DATA_TYPES[self._data_type].numpy)
        skipped = (np.diff(rows) - 1) * (self._payload.size // self._shape[0])
        ends = [*(np.flatnonzero(skipped > MAX_GAP) + 1).tolist(), rows.size] if rows.size else []
        for start, end in pairwise([0, *ends]):
            first, last = int(rows[start]), int(rows[end - 1])
            gathered[start:end] = self.between(first, last + 1)[rows[start:end] - first]
        return gathered


def _row_numbers(index: NDArray[Any], count: int) -> NDArray[np.intp]:
    if index.dtype == bool:
        chosen: NDArray[np.intp] = np.arange(count)[index]
        return chosen
    if index.size and not -count <= int(index.min()) <= int(index.max()) < count:
        wrong = int(index.max() if index.max() >= count else index.min())
        raise IndexError(f"index {wrong} is out of bounds for axis 0 with size {count}")
    return index.astype(np.intp) % count


def select(value: Value, key: Any) -> Any:
    """`read(value)[key]`, reading only the rows that the key's first part selects."""
    payload = raw_payload(value)
    data_type, shape = layout_of(value)
    first, *rest = (key or (...,)) if isinstance(key, tuple) else (key,)
    if not payload or not shape or is_view(value):
        return read(value)[key]  # a view reads nothing until it is used
    rows = _Rows(payload, data_type, shape)
    if isinstance(first, slice):
        chosen = range(shape[0])[first]
        if chosen.step == 1:
            return rows.between(chosen.start, chosen.start + len(chosen))[:, *rest]
        direction = 1 if chosen.step > 0 else -1
        return rows.gather(np.array(chosen[::direction], np.intp))[::direction][:, *rest]
    index = np.asarray(first)
    if index.dtype.kind not in "iu" and (index.dtype != bool or index.ndim != 1):
        return read(value)[key]
    numbers = _row_numbers(index, shape[0])
    if index.ndim == 0:
        return rows.between(operator.index(numbers), operator.index(numbers) + 1)[0, *rest]
    distinct, places = np.unique(numbers, return_inverse=True)
    return rows.gather(distinct)[places.reshape(numbers.shape), *rest]
