"""The public functions that no other file times, beside onnx's."""

import io
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from inputs import SEED, model_path

import fastonnx

REAL = ["sample", "minilm-int8", "kokoro-int8", "piper", "nested"]
DTYPES = [np.float32, np.float16, np.int64, np.bool_, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float6_e2m3fn, str]


@pytest.fixture(params=[fastonnx, onnx], ids=lambda library: library.__name__)
def library(request):
    return request.param


def read_attributes(library, model):
    if library is fastonnx:
        return [fastonnx.attributes(node) for node in model.graph.node]

    def value(attribute):
        held = onnx.helper.get_attribute_value(attribute)
        return onnx.numpy_helper.to_array(held) if attribute.type == attribute.TENSOR else held

    return [{attribute.name: value(attribute) for attribute in node.attribute} for node in model.graph.node]


def all_nodes(library, model):
    def below(owner):
        for node in owner.node:
            yield node
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    yield from below(attribute.g)

    if library is fastonnx:
        return list(fastonnx.iter_nodes(model))
    return [node for owner in (model.graph, *model.functions) for node in below(owner)]


ON_MODELS = {
    "attributes": read_attributes,
    "get_attribute_value": lambda library, model: [
        library.helper.get_attribute_value(attribute) for node in model.graph.node for attribute in node.attribute
    ],
    "iter_nodes": all_nodes,
    "check_model": lambda library, model: library.checker.check_model(model),
    "infer_shapes": lambda library, model: library.shape_inference.infer_shapes(model),
    "raw_data": lambda _, model: [len(tensor.raw_data) for tensor in model.graph.initializer],
    "SerializeToString": lambda _, model: model.SerializeToString(),
    "save to a buffer": lambda library, model: library.save(model, io.BytesIO()),
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("job", ON_MODELS)
def test_on_a_loaded_model(benchmark, library, job, name):
    """Each round has a fresh model, so that nothing is decoded yet."""
    benchmark.group = f"{job} {name}"
    path = model_path(name)
    benchmark.pedantic(ON_MODELS[job], setup=lambda: ((library, library.load(path)), {}), rounds=7)


@pytest.mark.parametrize("name", REAL)
def test_load_from_string(benchmark, library, name):
    benchmark.group = f"load_from_string {name}"
    benchmark(library.load_from_string, Path(model_path(name)).read_bytes())


@pytest.mark.parametrize("name", ["sample", "minilm", "piper"])
def test_full_check(benchmark, library, name):
    benchmark.group = f"full check {name}"
    benchmark(library.checker.check_model, model_path(name), full_check=True)


@pytest.mark.parametrize("part", ["node", "tensor", "value_info"])
def test_check_a_part(benchmark, library, part):
    benchmark.group = f"check_{part}"
    graph = library.load(model_path("sample")).graph
    message = {"node": graph.node[1], "tensor": graph.initializer[0], "value_info": graph.input[0]}[part]
    benchmark(getattr(library.checker, f"check_{part}"), message)


def values(dtype, size):
    return np.random.default_rng(SEED).integers(0, 4, size // 10 + 1 if dtype is str else size).astype(dtype)


@pytest.mark.parametrize("size", [4, 2_000_000])
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.__name__)
class TestTypes:
    def test_from_array(self, benchmark, library, dtype, size):
        benchmark.group = f"from_array {size} {dtype.__name__}"
        benchmark(library.numpy_helper.from_array, values(dtype, size))

    def test_to_array(self, benchmark, library, dtype, size):
        benchmark.group = f"to_array {size} {dtype.__name__}"
        data = onnx.numpy_helper.from_array(values(dtype, size)).SerializeToString()
        benchmark(lambda: library.numpy_helper.to_array(library.load_tensor_from_string(data)))


def test_to_list(benchmark, library):
    benchmark.group = "to_list"
    data = onnx.numpy_helper.from_list([values(np.float32, 16)] * 1000).SerializeToString()
    benchmark(lambda: library.numpy_helper.to_list(library.SequenceProto.FromString(data)))


@pytest.mark.parametrize("name", ["sample", "nested"])
def test_save_small(benchmark, library, tmp_path, name):
    benchmark.group = f"save a new file {name}"
    model, path = library.load(model_path(name)), tmp_path / "model.onnx"
    benchmark.pedantic(lambda: library.save(model, path), setup=lambda: path.unlink(missing_ok=True), rounds=50)


@pytest.mark.parametrize("extension", ["textproto", "json", "onnxtxt"])
def test_text_round_trip(benchmark, library, tmp_path, extension):
    benchmark.group = f"save and load {extension}"
    model, path = library.load(model_path("sample")), tmp_path / f"model.{extension}"

    def round_trip():
        library.save(model, path)
        library.load(path)

    benchmark.pedantic(round_trip, setup=lambda: path.unlink(missing_ok=True), rounds=20)
