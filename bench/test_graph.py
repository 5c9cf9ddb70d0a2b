"""`fastonnx.graph` beside what people write by hand over protobuf, and at two sizes ten times apart."""

import collections

import numpy as np
import onnx
import pytest
from inputs import declared, model_path

import fastonnx


def two_dicts(model):
    made, read = {}, collections.defaultdict(list)
    for node in model.graph.node:
        made.update(dict.fromkeys(node.output, node))
        for name in node.input:
            read[name].append(node)
    return made.get, read.__getitem__


@pytest.mark.parametrize("library", [fastonnx, onnx], ids=lambda library: library.__name__)
def test_load_and_find_neighbours(benchmark, library):
    def job(path):
        model = library.load(path)
        graph = fastonnx.graph(model) if library is fastonnx else None
        producer, consumers = two_dicts(model) if graph is None else (graph.producer, graph.consumers)
        return [(producer(node.output[0]), consumers(node.output[0])) for node in model.graph.node[::500]]

    assert len(benchmark.pedantic(job, (model_path("nodes"),), rounds=5)) == 200


@pytest.fixture(scope="module", params=[100_000, 1_000_000])
def chain(request):
    """The encoding of a chain whose values have declared types. One node in six is an Identity, and one adds a bias."""
    model = fastonnx.ModelProto(ir_version=10, opset_import=[{"version": 21}])
    graph, value = model.graph, fastonnx.helper.make_tensor_value_info("v0", 1, ["batch", 4])
    graph.input.append(value)
    for index in range(request.param):
        inputs, value.name = [value.name], f"v{index + 1}"
        if index % 6 == 3:
            inputs.append(f"b{index}")
            graph.initializer.append(fastonnx.numpy_helper.from_array(np.full(4, index % 600, "f"), inputs[1]))
        op_type = {1: "Identity", 3: "Add"}.get(index % 6, "Relu")
        graph.node.add(op_type=op_type, name=f"n{index}", input=inputs, output=[value.name])
        graph.value_info.append(value)
    graph.output.append(graph.value_info.pop())
    return model.SerializeToString()


def middle(graph):
    return f"v{len(graph.model.graph.node) // 2}"


def ask_about_every_value(graph):
    for index in range(len(graph.model.graph.node)):
        value = f"v{index}"
        graph.producer(value), graph.consumers(value), graph.type_of(value), graph.node(f"n{index}")


def bypass(graph):
    for index in range(1, len(graph.model.graph.node) - 1, 6):
        node = graph.node(f"n{index}")
        graph.replace_uses(node.output[0], node.input[0])
        graph.remove(node)


def bypass_in_random_order(graph):
    nodes = graph.model.graph.node[1:-1:6]
    for index in np.random.default_rng(0).permutation(len(nodes)).tolist():
        graph.replace_uses(nodes[index].output[0], nodes[index].input[0])
        graph.remove(nodes[index])


def append_and_splice(graph):
    nodes = graph.model.graph.node
    for index in range(1, len(nodes), 6):
        nodes.add(op_type="Neg", input=[f"v{index}"], output=[f"w{index}"])
        graph.replace_uses(f"v{index}", f"w{index}")


def alternate_with_direct_edits(graph):
    nodes = graph.model.graph.node
    for index in range(1, len(nodes), 6):
        graph.consumers(f"v{index}")[0].input[0] = f"w{index}"
        nodes.insert(index + index // 6, fastonnx.NodeProto(op_type="Neg", input=[f"v{index}"], output=[f"w{index}"]))
        assert len(graph.consumers(f"w{index}")) == 1


def rename_one_by_one(graph):
    for index in range(1, len(graph.model.graph.node), 6):
        graph.rename({f"v{index}": f"w{index}"})


def reverse_and_sort(graph):
    graph.model.graph.node.reverse()
    graph.sort()


def prune_half(graph):
    graph.model.graph.output[0].CopyFrom(declared(middle(graph)))
    graph.prune()


JOBS = {
    "index": lambda graph: graph.consumers("v0"),
    "rename_all": lambda graph: graph.rename({f"v{i}": f"w{i}" for i in range(len(graph.model.graph.node))}),
    "add_outputs": lambda graph: graph.add_outputs(*(f"v{i}" for i in range(1, len(graph.model.graph.node), 6))),
    "set_shape": lambda graph: graph.set_shape("v0", [1, 4]),
    "set_dims": lambda graph: graph.set_dims({"batch": 1}),
    "deduplicate": lambda graph: fastonnx.weights(graph.model).deduplicate(),
    **{job.__name__: job for job in (ask_about_every_value, bypass, append_and_splice, alternate_with_direct_edits)},
    **{job.__name__: job for job in (bypass_in_random_order, rename_one_by_one, reverse_and_sort, prune_half)},
}


@pytest.mark.parametrize("job", JOBS)
def test_scaling(benchmark, chain, job):
    benchmark.pedantic(JOBS[job], setup=lambda: ((fastonnx.graph(chain),), {}), rounds=1)
