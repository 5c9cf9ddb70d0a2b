"""The bridge to onnx's C++ functions: a skeleton goes in, and the result shares the weights of the model.

Each function here takes onnx's own, as `original`, and then its arguments. `install()` puts them into `onnx`, and
`forwarding.py` into the modules that fastonnx forwards.
"""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable
from typing import Any

from fastonnx._core.message.api import Message
from fastonnx._graph.expansion import refuse_large_expansion
from fastonnx._graph.skeleton import MIN_SIZE, StandIn, for_checker, infers_in_python, refuse_oversized
from fastonnx._schema.messages import ModelProto, NodeProto, TensorProto
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import InferenceError

Function = Callable[..., Any]

_MIN_MESSAGE_SIZE = 1 << 20  # a smaller one is quicker to serialize than to make a skeleton of


def replace(owner: Any, replacement: Function, *names: str) -> None:
    """Route a function, under each of its names, to `replacement(original, ...)`. One that is missing stays so."""
    original = getattr(owner, names[0], None)
    if original is None:
        return
    first = original.__code__.co_varnames[0]

    @functools.wraps(original)
    def patched(*arguments: Any, **options: Any) -> Any:
        if not arguments and first in options:  # so that the replacement need not know its name
            arguments = (options.pop(first),)
        return replacement(original, *arguments, **options)

    for name in names:
        setattr(owner, name, patched)


@functools.cache
def release() -> tuple[int, ...]:
    """The installed onnx's major and minor version. One that does not say counts as the newest."""
    return tuple(map(int, re.findall(r"\d+", importlib.import_module("onnx").__version__)[:2])) or (99,)


def is_worth_a_skeleton(message: Any) -> bool:
    return isinstance(message, Message) and message.ByteSize() >= _MIN_MESSAGE_SIZE and not infers_in_python(message)


def limit_expansion(model: ModelProto) -> None:
    """Refuse, with onnx's error class, the nested function calls that its C++ code would never finish."""
    try:
        refuse_large_expansion(model)
    except InferenceError as error:
        if error.code != "function-recursive" or release() < (1, 22):  # later ones refuse that themselves
            raise importlib.import_module("onnx.shape_inference").InferenceError(str(error)) from error


def _across(function: Callable[[Any], Any], model: Any, **options: Any) -> Any:
    """`function(model)`, for a function that makes a model from a model."""
    if type(model) is not ModelProto:
        return function(model)
    limit_expansion(model)
    is_worth = is_worth_a_skeleton(model)
    if not is_worth and not external_tensors(model):
        return function(model)
    stand_in = StandIn(model, keep_inline_data=not is_worth, **options)
    refuse_oversized(stand_in.skeleton)
    return stand_in.restore(function(stand_in.skeleton))


def infer_shapes(
    original: Function, model: Any, check_type: bool = False, strict_mode: bool = False, data_prop: bool = False
) -> Any:
    """In strict mode onnx fails on a constant in a data file. Such constants are left there, so that it still does."""

    def infer(skeleton: Any) -> Any:
        return original(skeleton, check_type, strict_mode, data_prop)

    return _across(infer, model, read_constants=not strict_mode, keep_vectors=data_prop)


def _drops_references() -> bool:
    """Whether the version converter, which the inliner can call too, loses a tensor's `external_data`."""
    return release() < (1, 19)


def inline(original: Function, model: Any, *arguments: Any, **options: Any) -> Any:
    return _across(lambda each: original(each, *arguments, **options), model, label_raw_data=_drops_references())


def convert_version(original: Function, model: Any, *arguments: Any, **options: Any) -> Any:
    converted = inline(original, model, *arguments, **options)
    for tensor in converted._find(TensorProto, min_size=MIN_SIZE):
        if tensor.HasField("data_location") and not tensor.data_location:  # the converter never writes the default
            tensor.ClearField("data_location")
    return converted


def check(original: Function, message: Any, *arguments: Any, **options: Any) -> Any:
    return original(for_checker(message) if is_worth_a_skeleton(message) else message, *arguments, **options)


def _lighter(message: Any) -> Any:
    return StandIn(message).skeleton if is_worth_a_skeleton(message) else message


def infer_function_output_types(original: Function, function: Any, *arguments: Any, **options: Any) -> Any:
    return original(_lighter(function), *arguments, **options)


def infer_node_outputs(
    original: Function, schema: Any, node: Any, input_types: Any, input_data: Any = None, *rest: Any, **options: Any
) -> Any:
    if isinstance(node, NodeProto) and node.op_type != "OneHot" and schema.file.endswith(".cc"):
        input_data = input_data and {name: _lighter(input_data[name]) for name in node.input if name in input_data}
        node = _lighter(node)
    return original(schema, node, input_types, input_data, *rest, **options)


# By the name of onnx's module: the functions that both routes send across.
CROSSINGS: dict[str, dict[str, Function]] = {
    "inliner": {"inline_local_functions": inline, "inline_selected_functions": inline},
    "shape_inference": {
        "infer_function_output_types": infer_function_output_types,
        "infer_node_outputs": infer_node_outputs,
        "infer_shapes": infer_shapes,
    },
    "version_converter": {"convert_version": convert_version},
}
