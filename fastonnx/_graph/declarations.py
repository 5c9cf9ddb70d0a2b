"""The types that a graph declares for its values."""

from __future__ import annotations

from collections.abc import Iterator

from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._schema.messages import TypeProto, ValueInfoProto


def declarations_of(index: GraphIndex, name: str) -> Iterator[ValueInfoProto]:
    return (declared for field in ("output", "input", "value_info") for declared in index.messages(field, name))


def tensor_type(found: TypeProto) -> TypeProto.Tensor | None:
    """The element type and shape of a dense or a sparse tensor; None for any other kind of value."""
    kind = found.WhichOneof("value")
    return getattr(found, kind) if kind in ("tensor_type", "sparse_tensor_type") else None


def declare(tensor: TypeProto.Tensor, data_type: int, shape: tuple[int, ...]) -> None:
    tensor.elem_type = data_type
    tensor.shape.Clear()
    for size in shape:
        tensor.shape.dim.add(dim_value=size)
