"""Values as text. Whatever comes from a file goes through `safe` on its way to a person."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Any

from fastonnx._graph.holders import type_name
from fastonnx._graph.scopes import as_text as as_text
from fastonnx._schema.domains import DEFAULT_DOMAINS
from fastonnx._schema.messages import TypeProto

MAX_NESTING = 16  # of the types that are spelt out


def safe(text: str | bytes) -> str:
    """Control and invisible characters as escapes, so that a terminal shows them and does not obey them."""
    text = as_text(text)
    if text.isprintable():
        return text
    return "".join([character if character.isprintable() else repr(character)[1:-1] for character in text])


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 99.95 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def amount_text(count: int | None) -> str:
    """Such as `576`, `35.1 k` or `134.5 M`."""
    if count is None or count < 10_000:
        return "-" if count is None else f"{count:,}"
    scale, unit = (10**3, "k") if count < 999_950 else (10**6, "M") if count < 999_950_000 else (10**9, "B")
    tenths = (count * 10 + scale // 2) // scale  # a file can declare more than a float holds
    return f"{tenths // 10:,}.{tenths % 10} {unit}"


def number_text(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) and abs(value) < 10**10 else f"{value:.4g}"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def operator_text(domain: str, op_type: str) -> str:
    return as_text(op_type) if domain in DEFAULT_DOMAINS else f"{as_text(domain)}::{as_text(op_type)}"


def shape_text(shape: Iterable[Any]) -> str:
    return f"[{', '.join(['?' if dim is None else str(dim) for dim in shape])}]"


def layout_text(data_type: int, shape: Iterable[int]) -> str:
    return type_name(data_type) + shape_text(shape)


def shape_of(value_type: TypeProto) -> list[int | str | None] | None:
    """Sizes, names, and None where a dimension is unknown. None for an unknown rank, or what is not a tensor."""
    tensor = value_type.sparse_tensor_type if value_type.HasField("sparse_tensor_type") else value_type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [dim.dim_value if dim.HasField("dim_value") else as_text(dim.dim_param) or None for dim in tensor.shape.dim]


def type_text(value_type: TypeProto, *, with_shape: bool = True, depth: int = MAX_NESTING) -> str:
    """Such as `float32[batch, 16]` or `sequence<int64[]>`."""
    if depth == 0:
        return "..."
    shape = shape_of(value_type) if with_shape else None
    suffix = "" if shape is None else shape_text(shape)
    match value_type.WhichOneof("value"):
        case "tensor_type":
            return type_name(value_type.tensor_type.elem_type) + suffix
        case "sparse_tensor_type":
            return f"sparse {type_name(value_type.sparse_tensor_type.elem_type)}{suffix}"
        case "sequence_type":
            return f"sequence<{type_text(value_type.sequence_type.elem_type, depth=depth - 1)}>"
        case "optional_type":
            return f"optional<{type_text(value_type.optional_type.elem_type, depth=depth - 1)}>"
        case "map_type":
            values = type_text(value_type.map_type.value_type, depth=depth - 1)
            return f"map<{type_name(value_type.map_type.key_type)}, {values}>"
        case "opaque_type":
            return f"opaque<{as_text(value_type.opaque_type.domain)}, {as_text(value_type.opaque_type.name)}>"
    return "unknown"


def matcher(pattern: str) -> Callable[[str | bytes], bool]:
    """Whether the pattern, in which `*` and `?` are wildcards, is a part of a name."""
    match = re.compile(fnmatch.translate(f"*{pattern.replace('[', '[[]')}*")).match
    return lambda name: match(as_text(name)) is not None
