"""Write examples/sample.onnx: a small two-layer classifier with seeded weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SHAPES = {"encoder.weight": (16, 32), "encoder.bias": (32,), "head.weight": (32, 4), "head.bias": (4,)}

random = np.random.default_rng(0)
graph = helper.make_graph(
    [
        helper.make_node("Gemm", ["features", "encoder.weight", "encoder.bias"], ["encoded"], "encoder"),
        helper.make_node("LeakyRelu", ["encoded"], ["hidden"], "activation", alpha=0.1),
        helper.make_node("Gemm", ["hidden", "head.weight", "head.bias"], ["logits"], "head"),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax", axis=-1),
    ],
    "classifier",
    [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", 16])],
    [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 4])],
    [numpy_helper.from_array(random.normal(0, 0.2, shape).astype(np.float32), name) for name, shape in SHAPES.items()],
)
model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)], producer_name="fastonnx")
onnx.save(model, Path(__file__).parent.parent / "examples" / "sample.onnx")
