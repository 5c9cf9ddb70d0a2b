"""onnx's type and shape inference, for a model of any size. It needs the `onnx` extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fastonnx._extras import require
from fastonnx._load import File, as_model
from fastonnx._messages import ModelProto
from fastonnx._onnx_only import missing
from fastonnx._skeleton import StandIn, serialize
from fastonnx.errors import ValidationError

__all__ = ["InferenceError", "infer_shapes"]


class InferenceError(ValidationError):
    """The types or shapes in a model contradict one another."""


def infer_shapes(
    model: ModelProto | File | bytes,
    check_type: bool = False,
    strict_mode: bool = False,
    data_prop: bool = False,
    **load_options: Any,
) -> ModelProto:
    """Return a copy of a model with the inferred types in `value_info`. It shares the weights, which are not read.

    Args:
        model: a message, its bytes, or whatever `load` opens, with `load_options`.
        check_type: check the types of each operator's inputs and outputs.
        strict_mode: raise InferenceError where inference fails, instead of leaving a value unknown.
        data_prop: follow the values of shape computations too.
    """
    inference = require("onnx.shape_inference", "onnx", "Shape inference")
    checker = require("onnx.checker", "onnx", "Shape inference")
    stand_in = StandIn(as_model(model, **load_options))
    try:
        inferred = inference.C.infer_shapes(serialize(stand_in.skeleton), check_type, strict_mode, data_prop)
    except (inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError) as error:
        raise InferenceError(str(error).strip(), code="shape-inference-failed") from None
    return stand_in.restore(ModelProto.FromString(inferred))


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        missing(__name__, name)
