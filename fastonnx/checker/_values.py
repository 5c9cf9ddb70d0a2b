"""Rules for sequence, map and optional values. Models do not hold these; test data does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastonnx._schema.messages import MapProto, OptionalProto, SequenceProto, TensorProto
from fastonnx.checker._problems import MISSING, Problem, Problems, within
from fastonnx.checker._run import Run
from fastonnx.checker._tensors import check_sparse_tensor, check_tensor

_NOT_KEYS = (
    TensorProto.UNDEFINED,
    TensorProto.FLOAT,
    TensorProto.BOOL,
    TensorProto.FLOAT16,
    TensorProto.COMPLEX64,
    TensorProto.COMPLEX128,
)


def _element_type_problem(value: SequenceProto | OptionalProto) -> Problem:
    if not value.HasField("elem_type"):
        return Problem(MISSING, f"{value.name!r} has no `elem_type`", value.name)
    sentence = f"the `elem_type` of {value.name!r} is {value.elem_type}, not a tensor, sparse tensor, sequence or map"
    return Problem("element-type-invalid", sentence, value.name)


def check_sequence(sequence: SequenceProto, run: Run) -> Problems:
    if sequence.elem_type not in _KINDS:
        yield _element_type_problem(sequence)
        return
    kind, rules = _KINDS[sequence.elem_type]
    for index, element in enumerate(getattr(sequence, f"{kind}_values")):
        yield from within(rules(element, run), f"{kind}_values", index)


def check_optional(optional: OptionalProto, run: Run) -> Problems:
    if optional.elem_type in _KINDS:
        kind, rules = _KINDS[optional.elem_type]
        if optional.HasField(field := f"{kind}_value"):
            yield from within(rules(getattr(optional, field), run), field)
    elif optional.elem_type or not optional.HasField("elem_type"):
        yield _element_type_problem(optional)


def check_map(mapping: MapProto, run: Run) -> Problems:
    name = mapping.name
    if not mapping.HasField("key_type"):
        yield Problem(MISSING, f"map {name!r} has no `key_type`", name)
    elif mapping.key_type in _NOT_KEYS:
        key_type = TensorProto.DataType.Name(mapping.key_type)
        yield Problem("map-key-type-invalid", f"map {name!r} has {key_type} keys, not integers or strings", name)
    elif mapping.keys and mapping.string_keys:
        yield Problem("map-keys-conflict", f"map {name!r} has both `keys` and `string_keys`", name)
    elif not mapping.HasField("values"):
        yield Problem(MISSING, f"map {name!r} has no `values`", name)
    else:
        yield from within(check_sequence(mapping.values, run), "values")
        if mapping.values.elem_type in _KINDS:
            kind, _ = _KINDS[mapping.values.elem_type]
            keys, values = len(mapping.keys or mapping.string_keys), len(getattr(mapping.values, f"{kind}_values"))
            if keys != values:
                sentence = f"map {name!r} has {keys} keys, but {values} values"
                yield Problem("map-size-mismatch", sentence, name, expected=keys, actual=values)


# By `elem_type`, which has the same numbers in OptionalProto: the start of the field's name, and the element's rules.
_KINDS: dict[int, tuple[str, Callable[[Any, Run], Problems]]] = {
    SequenceProto.TENSOR: ("tensor", check_tensor),
    SequenceProto.SPARSE_TENSOR: ("sparse_tensor", check_sparse_tensor),
    SequenceProto.SEQUENCE: ("sequence", check_sequence),
    SequenceProto.MAP: ("map", check_map),
}
