"""The full check: onnx's strict inference, with its one message taken apart into a problem for each node."""

from __future__ import annotations

import copy
import re

from fastonnx._messages import ModelProto, NodeProto
from fastonnx.checker._problems import Problem, Problems
from fastonnx.shape_inference import InferenceError, infer_shapes

_NODE = re.compile(r"\(op_type:[^,\n]*, node name: \x01(\d{1,10})\x01\): ")
_LABELS = re.compile(r"\[(?:Shape|Type)InferenceError\]|Inference error\(s\):")


def check_inference(model: ModelProto) -> Problems:
    if _failure(model) is None:
        return
    numbered = copy.copy(model)  # onnx tells nodes only by their names, which may be empty or repeat
    for index, node in enumerate(numbered.graph.node):
        node.name = f"\x01{index}\x01"
    failure = _failure(numbered) or ""
    _, *parts = _NODE.split(failure)
    reasons = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))

    unknown: set[str] = set()  # values that come from a failed node, so their readers' failures are no news
    located = False
    for index, node in enumerate(model.graph.node):
        if unknown and any(name in unknown for inner in node._find(NodeProto) for name in inner.input):
            unknown.update(filter(None, node.output))
        elif index in reasons:
            unknown.update(filter(None, node.output))
            located = True
            yield _problem(reasons[index]).in_node(node).at("node", index).at("graph")
    if not located:
        yield _problem(failure).at("graph")


def _failure(model: ModelProto) -> str | None:
    try:
        infer_shapes(model, check_type=True, strict_mode=True)
    except InferenceError as error:
        return str(error)
    return None


def _problem(reason: str) -> Problem:
    reason = " ".join(_LABELS.sub("", reason).split())  # it quotes names from the file as they are, hence !r
    return Problem("shape-inference-failed", f"onnx's inference reports {reason!r}", kind=InferenceError)
