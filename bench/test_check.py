"""check_model beside onnx's C++ checker. Each shape of model comes in two sizes, to show that time is linear."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import fastonnx

IMPORTS = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]


def info(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 64])


def model_of(nodes, functions=(), **fields):
    graph = helper.make_graph(nodes, "main", [info("v0")], [], **fields)
    return helper.make_model(graph, opset_imports=IMPORTS, functions=functions)


def chain(count, prefix="v"):
    kinds = [("Relu", {}), ("Softmax", {"axis": -1}), ("Transpose", {"perm": [1, 0]})]
    return [
        helper.make_node(kinds[i % 3][0], [f"{prefix}{i}" if i else "v0"], [f"{prefix}{i + 1}"], **kinds[i % 3][1])
        for i in range(count)
    ]


def nodes(scale):
    return model_of(chain(25_000 * scale), value_info=[info(f"v{i}") for i in range(25_000 * scale)])


def weights(scale):
    values = np.ones((1024, 1024), np.float32)
    return model_of([], initializer=[numpy_helper.from_array(values, f"w{i}") for i in range(16 * scale)])


def functions(scale):
    body = chain(30)
    return model_of(
        [], [helper.make_function("local", f"f{i}", ["v0"], ["v30"], body, IMPORTS) for i in range(500 * scale)]
    )


def subgraphs(scale):
    branch = helper.make_graph(chain(10, "b"), "branch", [], [info("b10")])
    return model_of(
        [helper.make_node("If", ["v0"], [f"y{i}"], then_branch=branch, else_branch=branch) for i in range(500 * scale)]
    )


def nesting(scale):
    inner = []
    for level in range(7 * scale):
        body = helper.make_graph([*chain(1000, f"l{level}_"), *inner], "body", [], [])
        inner = [helper.make_node("Scope", [], [f"y{level}"], domain="local", body=body)]
    return model_of(inner)


def graph_default(scale):
    default = helper.make_attribute("body", helper.make_graph(chain(250 * scale, "d"), "default", [], []))
    uses = [helper.make_node("Scope", [], [f"y{i}"], domain="local") for i in range(250 * scale)]
    for use in uses:
        use.attribute.add(name="body", type=AttributeProto.GRAPH, ref_attr_name="body")
    return model_of([], [helper.make_function("local", "f", ["v0"], [], uses, IMPORTS, attribute_protos=[default])])


@pytest.fixture(scope="module", params=[1, 4], ids="{}x".format)
def scale(request):
    return request.param


@pytest.fixture(scope="module", params=[nodes, weights, functions, subgraphs, nesting, graph_default])
def generated(request, scale, tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / f"{request.param.__name__}-{scale}x.onnx"
    onnx.save(request.param(scale), path)
    yield path
    path.unlink()


@pytest.mark.parametrize("library", [fastonnx, onnx], ids=lambda library: library.__name__)
def test_check_generated(benchmark, library, generated):
    benchmark.group = f"check {generated.stem}"
    benchmark(library.checker.check_model, generated)
