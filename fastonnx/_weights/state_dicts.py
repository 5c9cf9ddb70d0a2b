"""A model's weights as the state dict of the module that was exported, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastonnx._graph.holders import type_name
from fastonnx._graph.value_names import listed_names
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.arrays import from_array
from fastonnx._weights.exporters import Use, dynamo
from fastonnx._weights.ref import WeightRef
from fastonnx._weights.source_names import Sources
from fastonnx._weights.torch_tensors import Tensor, as_array, to_torch
from fastonnx.errors import TensorError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastonnx._weights.mapping import Weights


class UnmatchedKeys(NamedTuple):
    """The model's entries that `load_state_dict` was not given, and the given ones that the model does not have."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def state_dict(weights: Weights, device: Any, dtype: Any) -> dict[str, Tensor]:
    chosen = dict(Sources(weights).to_read(weights))
    refs = [weights.ref(use.key) for use in chosen.values()]
    tensors = dict(zip(chosen, to_torch(refs, device, dtype), strict=True))
    for name, use in chosen.items():
        if use.transposed:  # one at a time, so that few are held twice
            tensors[name] = tensors[name].T.contiguous()
    return tensors


def _refuse(unmatched: UnmatchedKeys) -> None:
    missing, unexpected = unmatched
    problems = [f"It lacks {listed_names(missing)}."] * bool(missing)
    problems += [f"The model has no place for {listed_names(unexpected)}."] * bool(unexpected)
    raise TensorError(
        f"The state dict does not match the model. {' '.join(problems)} An export leaves out unused parameters, and "
        "folds some into others; state_dict() shows what it has. With strict=False, the rest is loaded.",
        names=(*missing, *unexpected),
    )


def _converted(name: str, values: Any, use: Use, ref: WeightRef) -> NDArray[Any]:
    """In the model's type and layout."""
    array, shape = as_array(values), ref.shape[::-1] if use.transposed else ref.shape
    is_float, was_float = ("float" in each for each in (type_name(ref.data_type), array.dtype.name))
    is_narrow = 0 < DATA_TYPES[ref.data_type].bits < 8 if ref.data_type in DATA_TYPES else False
    if array.shape == shape and array.dtype != ref.dtype:
        if is_float and was_float:
            array = array.astype(ref.dtype)
        elif is_narrow and not is_float and array.dtype.kind in "iu":  # torch holds these in whole bytes
            narrow = array.astype(ref.dtype)
            array = narrow if np.array_equal(narrow.astype(array.dtype), array) else array
    if array.shape != shape or array.dtype != ref.dtype:
        raise TensorError(
            f"{name!r} is {type_name(ref.data_type)} {list(shape)} in the model, and {array.dtype} "
            f"{list(array.shape)} in the state dict.",
            path=ref.path,
            names=(name,),
        )
    return array.T if use.transposed else array


def _is_equal(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """By their bits, so that NaN is equal to itself."""
    bits = f"u{one.itemsize}" if one.itemsize <= 8 else f"V{one.itemsize}"
    return one is other or np.array_equal(one.view(bits), other.view(bits))


def _splits(ref: WeightRef, uses: list[Use], new: list[NDArray[Any] | None]) -> list[tuple[Use, NDArray[Any]]]:
    """The uses that no longer have the values of the weight's own use, with those that they do have."""
    if len(uses) == 1:
        return []
    arrays = [ref.numpy() if array is None else array for array in new]
    splits = [(use, each) for use, each in zip(uses[1:], arrays[1:], strict=True) if not _is_equal(each, arrays[0])]
    for use, _ in splits:
        if use.name is None and use.inputs:
            raise TensorError(
                f"The exporter has stored {uses[0].name!r} and equal values in one weight, and the file does not say "
                f"which of them the node {use.inputs[0][0].name!r} reads. Export with optimize=False, or change them "
                f"all with replace({ref.name!r}, ...).",
                path=ref.path,
                names=(ref.name,),
            )
    return splits


def _split_off(weights: Weights, use: Use, array: NDArray[Any]) -> None:
    """Give a parameter that shared a weight an initializer of its own."""
    main = weights.model.graph
    index = weights._indexes.of(main)
    name = str(use.name) if use.copier is None else use.copier.output[0]
    if use.copier is not None:
        main.node.remove(use.copier)
    while use.copier is None and (name in weights or index.defines(name) or index.readers(name, 1)):
        name += "_"
    main.initializer.append(from_array(array, name))
    tensor: TensorProto = main.initializer[-1]
    for node, position in use.inputs:
        node.input[position] = name
    if use.copier is None:
        dynamo.record_source(main, tensor, use)
    weights._holders[name] = tensor


def load_state_dict(weights: Weights, tensors: Mapping[str, Any], strict: bool) -> UnmatchedKeys:
    sources = Sources(weights)
    entries = sources.by_entry()
    # As in a module, one of several tied parameters sets them all.
    ties = {use.tied_to: name for name in tensors for use in entries.get(name, ()) if use.tied_to is not None}
    origins = {name: name if name in tensors else ties.get(uses[0].tied_to or "") for name, uses in entries.items()}
    missing = [name for name, origin in origins.items() if origin is None]
    unmatched = UnmatchedKeys(missing, [name for name in tensors if name not in entries])
    if strict and any(unmatched):
        _refuse(unmatched)

    origin_of = {id(use): origins[name] for name, uses in entries.items() for use in uses}
    by_key = sources.by_key | {uses[0].key: uses for uses in entries.values() if uses[0].key not in sources.by_key}
    replacements, splits = {}, []
    for key, uses in by_key.items():  # all is checked before anything changes
        ref, named = weights.ref(key), [(origin_of.get(id(use)), use) for use in uses]
        new = [None if name is None else _converted(name, tensors[name], use, ref) for name, use in named]
        if any(array is not None for array in new):
            splits += _splits(ref, uses, new)
        if new[0] is not None:
            replacements[key] = new[0]
    for use, array in splits:
        _split_off(weights, use, array)
    while replacements:
        weights.replace(*replacements.popitem())
    return unmatched
