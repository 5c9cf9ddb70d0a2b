"""Rules for dense and sparse tensors. A tensor gets one report: each rule relies on those before it."""

from __future__ import annotations

import math

import numpy as np

from fastonnx._core.kernels.columns import filled_fields
from fastonnx._core.kernels.external_entries import is_reference
from fastonnx._core.storage.source import Payload
from fastonnx._schema.data_types import DATA_FIELDS, DATA_TYPES, DataType
from fastonnx._schema.messages import SparseTensorProto, TensorProto
from fastonnx.checker._external import external_problem
from fastonnx.checker._problems import MISSING, Problem, Problems
from fastonnx.checker._run import Run
from fastonnx.checker._types import data_type_problem

_MAX_INT64 = 2**63 - 1


def check_tensor(tensor: TensorProto, run: Run) -> Problems:
    if problem := tensor_problem(tensor, run):
        yield problem


def _fault(
    tensor: TensorProto, code: str, fault: str, expected: int | None = None, actual: int | None = None
) -> Problem:
    subject = f"tensor {tensor.name!r}" if tensor.name else "the tensor"
    return Problem(code, f"{subject} {fault}", tensor.name, expected=expected, actual=actual)


def tensor_problem(tensor: TensorProto, run: Run) -> Problem | None:
    if not tensor.data_type:
        if tensor.HasField("data_type"):
            return _fault(tensor, "data-type-undefined", "has the data type UNDEFINED")
        return _fault(tensor, MISSING, "has no `data_type`")
    if problem := data_type_problem(tensor.data_type, tensor.name, run):
        return problem
    data_type = DATA_TYPES[tensor.data_type]

    count = 1
    for dim in tensor.dims:
        count *= dim
        if dim < 0:
            return _fault(tensor, "tensor-shape-invalid", f"has the negative dimension {dim}")
        if count > _MAX_INT64:
            return _fault(tensor, "tensor-shape-invalid", "has more elements than 64 bits can count")
    if tensor.HasField("segment"):
        segment = tensor.segment
        if not (segment.HasField("begin") and segment.HasField("end") and 0 <= segment.begin <= segment.end <= count):
            return _fault(tensor, "tensor-segment-invalid", f"needs a segment with 0 <= begin <= end <= {count}")
        count = segment.end - segment.begin

    raw = tensor._payload("raw_data")
    filled = [field for field in filled_fields(tensor, DATA_FIELDS) if raw or field != "raw_data"]
    if is_reference(tensor):
        run.read_beyond_signature()
        if filled:
            return _fault(tensor, "external-data-entry-invalid", f"is stored externally, but also has `{filled[0]}`")
        if not data_type.bits:
            return _fault(tensor, "tensor-data-field-mismatch", "holds strings, which cannot be stored externally")
        return external_problem(tensor, data_type.byte_count(count), run)
    if count == 0:
        return _fault(tensor, "tensor-data-unexpected", f"has no elements, but has `{filled[0]}`") if filled else None
    if not filled:
        return _fault(tensor, "tensor-data-missing", f"has {count:,} elements, but no data", count, 0)
    if len(filled) > 1:
        return _fault(tensor, "tensor-data-conflict", f"has data in both `{filled[0]}` and `{filled[1]}`")
    if filled[0] == data_type.field:
        return _typed_data_problem(tensor, data_type, count, run)
    if raw and data_type.bits:
        return _raw_data_problem(tensor, raw, data_type, count, run)
    fault = f"is {data_type.name}, so its data belongs in `{data_type.field}`, not `{filled[0]}`"
    return _fault(tensor, "tensor-data-field-mismatch", fault)


def _raw_data_problem(tensor: TensorProto, raw: Payload, data_type: DataType, count: int, run: Run) -> Problem | None:
    needed = data_type.byte_count(count)
    if needed > _MAX_INT64:
        return _fault(tensor, "tensor-shape-invalid", "has more bytes than 64 bits can count")
    if raw.size < needed:
        fault = f"has {raw.size:,} bytes of `raw_data`, but its shape and type need {needed:,}"
        return _fault(tensor, "tensor-data-too-short", fault, needed, raw.size)
    if raw.size > needed:
        run.note_surplus(tensor, "`raw_data`")
    if data_type.bits == 6 and (used_bits := count * 6 % 8):
        run.read_beyond_signature()
        if bytes(Payload(raw.source, raw.offset + needed - 1, 1))[0] >> used_bits:
            return _fault(tensor, "tensor-data-invalid", "has padding bits that are not zero")
    return None


def _typed_data_problem(tensor: TensorProto, data_type: DataType, count: int, run: Run) -> Problem | None:
    values = getattr(tensor, data_type.field)
    needed = data_type.entry_count(count)  # of packed entries, onnx's checker accepts a quarter as many
    if len(values) < needed:
        entries = "packed entries" if data_type.bits in (2, 4) else "entries"
        fault = f"has {len(values):,} {entries} in `{data_type.field}`, but its shape and type need {needed:,}"
        return _fault(tensor, "tensor-data-too-short", fault, needed, len(values))
    if len(values) > needed:
        run.note_surplus(tensor, f"`{data_type.field}`")
    if data_type.bits == 6:
        run.read_beyond_signature()
        if (np.array(values) >> 6).any():
            return _fault(tensor, "tensor-data-invalid", f"is {data_type.name}, but has entries outside 0 to 63")
    return None


def check_sparse_tensor(sparse: SparseTensorProto, run: Run) -> Problems:
    if problem := _sparse_problem(sparse, run):
        yield problem


def _sparse_problem(sparse: SparseTensorProto, run: Run) -> Problem | None:
    values, name = sparse.values, sparse.values.name
    if not sparse.HasField("values"):
        return Problem(MISSING, "the sparse tensor has no `values`")
    if problem := tensor_problem(values, run):
        return problem.at("values")
    if len(values.dims) != 1:
        sentence = f"the values of sparse tensor {name!r} have rank {len(values.dims)}, not 1"
        return Problem("sparse-shape-invalid", sentence, name).at("values")
    if min(sparse.dims, default=0) <= 0:
        return Problem("sparse-shape-invalid", f"sparse tensor {name!r} needs dimensions, all of them positive", name)
    if not sparse.HasField("indices"):
        sentence = f"sparse tensor {name!r} has values, but no indices"
        return Problem("sparse-indices-invalid", sentence, name) if values.dims[0] else None
    if problem := tensor_problem(sparse.indices, run):
        return problem.at("indices")
    if fault := _indices_fault(sparse.indices, values.dims[0], list(sparse.dims), run):
        return Problem("sparse-indices-invalid", f"the indices of sparse tensor {name!r} {fault}", name).at("indices")
    return None


def _indices_fault(indices: TensorProto, count: int, dense_shape: list[int], run: Run) -> str | None:
    shape = list(indices.dims)
    if indices.data_type != TensorProto.INT64:
        return f"are {DATA_TYPES[indices.data_type].name}, not INT64"
    if shape not in ([count], [count, len(dense_shape)]):
        return f"must have the shape {[count]} or {[count, len(dense_shape)]}"
    dense_size = 1
    for dim in dense_shape:
        dense_size = min(dense_size * dim, _MAX_INT64 + 1)
    if is_reference(indices):
        if run.options.check_external_data_files:
            return "are stored externally, which ONNX's checker does not allow"
        return f"number {count:,}, more than its {dense_size:,} elements" if count > dense_size else None

    size, raw = math.prod(shape), indices._payload("raw_data")
    if raw.size < 8 * size if raw is not None else len(indices.int64_data) != size:
        return f"must hold exactly {size:,} numbers"
    numbers = np.frombuffer(memoryview(raw), "<i8", size) if raw else np.array(indices.int64_data)
    highest = [dense_size - 1] if len(shape) == 1 else [dim - 1 for dim in dense_shape]
    rows = numbers.reshape(count, len(highest))
    outside = ((rows < 0) | (rows > np.array(highest))).any(axis=1)
    if outside.any():
        return f"point outside its shape at position {outside.argmax()}"
    steps = np.diff(rows, axis=0)
    unordered = steps[np.arange(len(steps)), (steps != 0).argmax(axis=1)] <= 0  # the first axis that differs decides
    return f"must be strictly ascending, and are not at position {unordered.argmax() + 1}" if unordered.any() else None
