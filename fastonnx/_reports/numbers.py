"""Statistics of a weight, and the distance between two, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastonnx._graph.holders import plain_items, type_name
from fastonnx._load.progress import Advance
from fastonnx._schema.messages import AttributeProto, SparseTensorProto, TensorProto
from fastonnx._tensor.arrays import sparse_parts
from fastonnx._tensor.sparse import entries
from fastonnx._weights.reading import BLOCK
from fastonnx._weights.ref import WeightRef

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Statistics(NamedTuple):
    """The first three are of the finite values, and None if there are none. Complex values count by magnitude."""

    min: float | None
    max: float | None
    mean: float | None
    nan: int
    inf: int


class Distance(NamedTuple):
    differing: int  # elements
    largest: float | None  # absolute difference; None for strings


def wider_type(data_type: int) -> type[np.generic] | None:
    """For a type that numpy lacks, the smallest of its own that computes quickly and holds every value."""
    name = type_name(data_type)
    if name in ("int4", "int2"):
        return np.int8
    if name in ("uint4", "uint2"):
        return np.uint8
    return np.float32 if name.startswith(("bfloat", "float8", "float6_", "float4")) else None


def _computable(block: NDArray[Any], data_type: int) -> NDArray[Any]:
    if data_type == TensorProto.BOOL:
        return block.view(np.uint8)
    wider = np.float32 if data_type == TensorProto.FLOAT16 else wider_type(data_type)
    return block.astype(wider or block.dtype, copy=not block.flags.aligned)


def _entries(ref: WeightRef) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The places and values that a sparse weight has among its zeros. None for a dense one."""
    sparse = ref._value()
    return entries(sparse, *sparse_parts(sparse)) if isinstance(sparse, SparseTensorProto) else None


def _paired_blocks(one: WeightRef, other: WeightRef) -> Iterator[tuple[NDArray[Any], ...]]:
    """Two sparse weights are compared only where either has a value."""
    first, second = _entries(one), _entries(other)
    if first is None or second is None:
        yield from zip(one.blocks(), other.blocks(), strict=True)
        return
    union = np.union1d(first[0], second[0])
    pair = [np.zeros(union.size, values.dtype) for _, values in (first, second)]
    for filled, (places, values) in zip(pair, (first, second), strict=True):
        filled[union.searchsorted(places)] = values
    yield tuple(pair)


def _counted_blocks(ref: WeightRef, advance: Advance) -> Iterator[tuple[NDArray[Any], int]]:
    """Each block with how often it occurs. A sparse weight's zeros are one block, so they cost nothing."""
    size, sparse = ref.size, _entries(ref)
    if sparse is None:
        for block in ref.blocks():
            advance(block.nbytes)
            yield block, 1
        return
    stored = sparse[1]
    yield from ((stored[start : start + BLOCK], 1) for start in range(0, stored.size, BLOCK))
    if size > stored.size:
        yield np.zeros(1, stored.dtype), size - stored.size
    advance(ref.nbytes)


def statistics(ref: WeightRef, advance: Advance) -> Statistics | None:
    """None for strings."""
    if ref.data_type == TensorProto.STRING:
        return None
    lows, highs, means, sizes, nans = [], [], [], [], 0
    with np.errstate(all="ignore"):
        for block, times in _counted_blocks(ref, advance):
            values = _computable(block, ref.data_type)
            if values.dtype.kind == "c":
                values = np.abs(values.astype(np.complex128))
            low, high = values.min().item(), values.max().item()
            if not (math.isfinite(low) and math.isfinite(high)):
                nans += int(np.count_nonzero(np.isnan(values)))
                values = values[np.isfinite(values)]
                if not values.size:
                    continue
                low, high = values.min().item(), values.max().item()
            mean = float(values.sum(dtype=np.float64)) / values.size
            means.append(mean if math.isfinite(mean) else float((values / values.size).sum()))  # the sum overflowed
            lows.append(low)
            highs.append(high)
            sizes.append(values.size * times)
    finite = sum(sizes)
    mean = sum(part * (size / finite) for part, size in zip(means, sizes, strict=True))
    infinite = ref.size - finite - nans
    return Statistics(min(lows, default=None), max(highs, default=None), mean if finite else None, nans, infinite)


def _same_bits(one: NDArray[Any], other: NDArray[Any]) -> bool:
    word = np.uint64 if one.nbytes % 8 == 0 else np.uint8
    return one.dtype == other.dtype and np.array_equal(one.view(word), other.view(word))


def _gaps(one: NDArray[Any], other: NDArray[Any]) -> Any:
    """The absolute differences. NaN equals NaN, and is infinitely far from everything else."""
    if np.result_type(one, other).kind in "iu":  # exact, where float64 would round
        return np.maximum(one, other).astype(np.uint64) - np.minimum(one, other).astype(np.uint64)
    gaps: NDArray[Any] = np.abs(np.subtract(one, other, dtype=np.result_type(one, other, np.float64)))
    if math.isnan(gaps.max()):
        alike = (one == other) | (np.isnan(one) & np.isnan(other))
        gaps = np.where(alike, 0, np.where(np.isnan(gaps), np.inf, gaps))
    return gaps


def _as_objects(ref: WeightRef) -> NDArray[Any]:
    """Strings stay bytes, since a tokenizer's need not be UTF-8."""
    value = ref._value()
    if isinstance(value, TensorProto) and len(value.string_data) == ref.size:
        return np.array(value.string_data[:], object)
    if isinstance(value, AttributeProto) and ref.data_type == TensorProto.STRING:
        return np.array(list(plain_items(value)), object)
    return np.array([item.encode() if isinstance(item, str) else item for item in ref.numpy().flat], object)


def distance(one: WeightRef, other: WeightRef, advance: Advance) -> Distance:
    """Between two weights of one shape, of any types."""
    if TensorProto.STRING in (one.data_type, other.data_type):
        return Distance(int(np.count_nonzero(_as_objects(one) != _as_objects(other))), None)
    differing, largest = 0, 0
    with np.errstate(all="ignore"):
        for first, second in _paired_blocks(one, other):
            advance(first.nbytes)
            if first.size and not _same_bits(first, second):
                gaps = _gaps(_computable(first, one.data_type), _computable(second, other.data_type))
                differing += int(np.count_nonzero(gaps))
                largest = max(largest, gaps.max().item())
    return Distance(differing, largest)
