"""onnx's type and shape inference, for a model of any size. It needs the `onnx` extra."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from fastonnx._load.loading import File, StrPath, as_model
from fastonnx._save import save_model
from fastonnx._schema import either
from fastonnx._schema.messages import ModelProto
from fastonnx.checker._inference import infer
from fastonnx.errors import InferenceError
from fastonnx.interop.onnx_only import forwarder

__all__ = ["InferenceError", "infer_shapes", "infer_shapes_path"]


def infer_shapes(
    model: either.ModelProto | File | bytes,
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
    return infer(as_model(model, **load_options), check_type, strict_mode, data_prop)


def infer_shapes_path(
    model_path: StrPath,
    output_path: StrPath = "",
    check_type: bool = False,
    strict_mode: bool = False,
    data_prop: bool = False,
) -> None:
    """Infer the types of a model file, and `save` the result to `output_path`, or else over that file."""
    if not isinstance(model_path, str | os.PathLike):
        raise TypeError(f"Expected a model's path, got {type(model_path).__name__}. `infer_shapes` takes a model.")
    inferred = infer_shapes(model_path, check_type, strict_mode, data_prop, load_external_data=False)
    save_model(inferred, os.fspath(output_path) or model_path)


if TYPE_CHECKING:
    from fastonnx.interop.stubs.shape_inference import *  # noqa: F403
else:
    __getattr__ = forwarder(__name__)
