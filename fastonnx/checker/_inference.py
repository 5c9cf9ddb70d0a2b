"""The full check: onnx's strict inference, with its one message taken apart into a problem for each node."""

from __future__ import annotations

import copy
import re
from typing import Any

from fastonnx._graph.expansion import refuse_large_expansion
from fastonnx._graph.skeleton import StandIn, infers_in_python, serialize
from fastonnx._load.extras import require
from fastonnx._schema.messages import ModelProto, NodeProto
from fastonnx.checker._context import CheckerContext
from fastonnx.checker._problems import Problem, Problems, in_node
from fastonnx.errors import InferenceError

_NODE = re.compile(r"\(op_type:[^,\n]*, node name: \x01(\d{1,10})\x01\): ")
_LABELS = re.compile(r"\[(?:Shape|Type)InferenceError\]|Inference error\(s\):")


def infer(
    model: ModelProto, check_type: bool, strict_mode: bool, data_prop: bool, **stand_in_options: Any
) -> ModelProto:
    inference = require("onnx.shape_inference", "onnx", "Shape inference")
    checker = require("onnx.checker", "onnx", "Shape inference")
    refuse_large_expansion(model)
    stand_in = StandIn(model, keep_inline_data=infers_in_python(model), keep_vectors=data_prop, **stand_in_options)
    try:
        inferred = inference.C.infer_shapes(serialize(stand_in.skeleton), check_type, strict_mode, data_prop)
    except (inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError) as error:
        raise InferenceError(str(error).strip(), code="shape-inference-failed") from None
    return stand_in.restore(ModelProto.FromString(inferred))


def check_inference(model: ModelProto, options: CheckerContext) -> Problems:
    try:
        refuse_large_expansion(model)
    except InferenceError as error:
        yield Problem.of(error).at(error.path or "graph")
        return
    if _failure(model, options) is None:
        return
    numbered = copy.copy(model)  # onnx identifies nodes only by their names, which may be empty or repeat
    for index, node in enumerate(numbered.graph.node):
        node.name = f"\x01{index}\x01"
    failure = _failure(numbered, options) or ""
    _, *parts = _NODE.split(failure)
    reasons = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))

    unknown: set[str] = set()  # the outputs of failed nodes; a node that reads one is not reported as well
    located = False
    for index, node in enumerate(model.graph.node):
        if unknown and any(name in unknown for inner in node._find(NodeProto) for name in inner.input):
            unknown.update(filter(None, node.output))
        elif index in reasons:
            unknown.update(filter(None, node.output))
            located = True
            yield from in_node([_problem(reasons[index]).at("node", index).at("graph")], node)
    if not located:
        yield _problem(failure).at("graph")


def _failure(model: ModelProto, options: CheckerContext) -> str | None:
    files = {"read_constants": options.check_external_data_files, "base_dir": options.model_dir}
    try:
        infer(model, check_type=True, strict_mode=True, data_prop=False, **files)
    except InferenceError as error:
        return str(error)
    return None


def _problem(reason: str) -> Problem:
    reason = " ".join(_LABELS.sub("", reason).split())  # holds raw names from the file, so !r escapes it
    return Problem("shape-inference-failed", f"onnx's inference reports {reason!r}", kind=InferenceError)
