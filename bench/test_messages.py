"""Building, editing, copying, comparing and printing 100,000-node models, beside protobuf."""

import copy
import pickle
from itertools import pairwise

import onnx
import pytest
from inputs import model_path

import fastonnx

VALUES = [f"/encoder/layer.{index}/output" for index in range(100_001)]


@pytest.fixture(params=[fastonnx, onnx], ids=lambda library: library.__name__)
def library(request):
    return request.param


def by_add(library):
    model = library.ModelProto()
    for source, target in pairwise(VALUES):
        node = model.graph.node.add(op_type="Softmax", name=target)
        node.input.append(source)
        node.output.append(target)
        node.attribute.add(name="axis", type=library.AttributeProto.INT, i=1)
    return model


def by_helper(library):
    pairs = pairwise(VALUES)
    nodes = [library.helper.make_node("Softmax", [source], [target], target, axis=1) for source, target in pairs]
    return library.helper.make_model(library.helper.make_graph(nodes, "built", [], []))


def rename(model):
    for node in model.graph.node:
        node.name += "/renamed"
    return model


def rewire(model):
    for node in model.graph.node:
        node.input[0] = "new/" + node.input[0]
        node.output[0] = "new/" + node.output[0]
    return model


def loaded(library):
    return library.load(model_path("nodes"))


def fresh_each_round(benchmark, job, make):
    benchmark.pedantic(job, setup=lambda: ((make(),), {}), rounds=5)


@pytest.mark.parametrize("build", [by_add, by_helper])
def test_build(benchmark, library, build):
    benchmark.group = f"build {build.__name__}"
    benchmark(build, library)


@pytest.mark.parametrize("edit", [rename, rewire])
def test_edit_every_node(benchmark, library, edit):
    benchmark.group = f"edit {edit.__name__}"
    fresh_each_round(benchmark, edit, lambda: loaded(library))


@pytest.mark.parametrize("after", [by_add, by_helper, rename, rewire])
def test_serialize(benchmark, library, after):
    benchmark.group = f"serialize after {after.__name__}"
    make = (lambda: after(loaded(library))) if after in (rename, rewire) else lambda: after(library)
    fresh_each_round(benchmark, lambda model: model.SerializeToString(), make)


@pytest.mark.parametrize("job", [copy.deepcopy, pickle.dumps, str], ids=lambda job: job.__name__)
def test_whole_model(benchmark, library, job):
    benchmark.group = job.__name__
    benchmark(job, rename(loaded(library)))


def test_compare(benchmark, library):
    benchmark.group = "compare"
    one, other = rename(loaded(library)), rename(loaded(library))
    assert benchmark(lambda: one == other)
