"""Cutting a part out of a model of any size."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import fastonnx
from fastonnx._graph.extract import Extractor
from fastonnx._graph.index import Graph
from fastonnx._load.loading import File, StrPath, as_model
from fastonnx._load.remote.urls import local_path
from fastonnx._schema import either
from fastonnx.interop.onnx_only import forwarder

__all__ = ["Extractor", "extract_model"]


def refuse_same_file(model: object, output: object) -> None:
    """Raise ValueError if the output path is the model's own file, since saving a part there would destroy the rest."""
    if isinstance(model, str | os.PathLike) and isinstance(output, str | os.PathLike):
        paths = [local_path(os.fsdecode(path)) for path in (model, output)]
        if all(map(os.path.exists, paths)) and os.path.samefile(*paths):
            raise ValueError(f"{os.fspath(output)!r} is the model that the part is cut from. Write to another path.")


def extract_model(
    input_path: either.ModelProto | File,
    output_path: StrPath | IO[bytes],
    input_names: Sequence[str],
    output_names: Sequence[str],
    check_model: bool = True,
    infer_shapes: bool = True,
    **load_options: Any,
) -> None:
    """Save the part of a model that computes some of its values from others. Only the weights it keeps are read.

    Args:
        input_path: a model, or whatever `load` opens, with `load_options`.
        output_path: where to save the part. Past 2 GiB, its weights go to `<output_path>.data`.
        input_names: the values of the main graph that become the inputs.
        output_names: those that become the outputs.
        check_model: check the model, and the part.
        infer_shapes: infer the types of the model's values first, which needs the `onnx` extra.
    """
    if not output_path or not input_names or not output_names:
        raise ValueError("extract_model needs an output path, at least one input name and at least one output name.")
    refuse_same_file(input_path, output_path)
    model = copy.copy(as_model(input_path, **load_options))
    with contextlib.suppress(ValueError):  # a cycle is named by the check, or when the part is sorted
        Graph(model).sort()  # the check and inference go through the nodes in order
    if check_model:
        fastonnx.checker.check_model(model)
    if infer_shapes:
        model = fastonnx.shape_inference.infer_shapes(model)
    part = Extractor(model).extract_model(input_names, output_names)
    if check_model:
        fastonnx.checker.check_model(part)
    fastonnx.save(part, output_path)


if not TYPE_CHECKING:
    __getattr__ = forwarder(__name__)
