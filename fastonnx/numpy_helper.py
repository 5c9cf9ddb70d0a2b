"""Tensors and other ONNX values to and from numpy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fastonnx._schema import either
from fastonnx._schema.messages import OptionalProto, SequenceProto, TensorProto
from fastonnx._tensor.arrays import from_array, to_array
from fastonnx._tensor.origins import BaseDir
from fastonnx.errors import TensorError
from fastonnx.interop.onnx_only import forwarder

__all__ = ["from_array", "to_array", "to_dict", "to_list", "to_optional"]


def _held(value: either.SequenceProto | either.OptionalProto, suffix: str) -> tuple[str, Callable[[Any, BaseDir], Any]]:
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


def to_list(sequence: either.SequenceProto, base_dir: BaseDir = "") -> list[Any]:
    """A sequence's values as a list, with its tensors as arrays."""
    field, convert = _held(sequence, "_values")
    return [convert(item, base_dir) for item in getattr(sequence, field)]


def to_dict(map_proto: either.MapProto, base_dir: BaseDir = "") -> dict[Any, Any]:
    """A map's entries as a dict, with its tensors as arrays."""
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


def to_optional(optional: either.OptionalProto, base_dir: BaseDir = "") -> Any:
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


if TYPE_CHECKING:
    from fastonnx.interop.stubs.numpy_helper import *  # noqa: F403
else:
    __getattr__ = forwarder(__name__)
