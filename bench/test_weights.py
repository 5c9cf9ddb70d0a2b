"""Weights by name, beside safetensors (on an export of the same weights), ztensor and onnx."""

import pickle

import numpy as np
import onnx
import pytest
import safetensors
import safetensors.numpy
import ztensor
from inputs import CACHE, SEED, model_path

import fastonnx

NAMES = ["minilm", "kokoro", "piper", "biased"]


def exported(name):
    path = CACHE / f"{name}-{SEED}.safetensors"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(dict(fastonnx.weights(model_path(name))), path)
    return str(path)


def path_for(library, name):
    return exported(name) if library == "safetensors" else model_path(name)


def onnx_tensors(path):
    return {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}


def safetensors_shapes(path):
    file = safetensors.safe_open(path, "numpy")
    return [(part.get_shape(), part.get_dtype()) for part in map(file.get_slice, file.keys())]


def ztensor_shapes(path):
    file = ztensor.open(path)
    return [(tensor.shape, tensor.dtype) for tensor in map(file.__getitem__, file.keys())]


JOBS = {
    "names": {
        "fastonnx": lambda path, _: list(fastonnx.weights(path)),
        "safetensors": lambda path, _: safetensors.safe_open(path, "numpy").keys(),
        "ztensor": lambda path, _: list(ztensor.open(path).keys()),
        "onnx": lambda path, _: list(onnx_tensors(path)),
    },
    "shapes": {
        "fastonnx": lambda path, _: [(ref.shape, ref.data_type) for ref in fastonnx.weights(path).refs()],
        "safetensors": lambda path, _: safetensors_shapes(path),
        "ztensor": lambda path, _: ztensor_shapes(path),
        "onnx": lambda path, _: [(tuple(tensor.dims), tensor.data_type) for tensor in onnx_tensors(path).values()],
    },
    "largest weight": {
        "fastonnx": lambda path, key: fastonnx.weights(path)[key].max(),
        "safetensors": lambda path, key: safetensors.safe_open(path, "numpy").get_tensor(key).max(),
        "ztensor": lambda path, key: np.from_dlpack(ztensor.open(path)[key]).max(),
        "onnx": lambda path, key: onnx.numpy_helper.to_array(onnx_tensors(path)[key]).max(),
    },
}


@pytest.mark.parametrize("library", JOBS["names"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("job", JOBS)
def test_by_name(benchmark, job, name, library):
    benchmark.group = f"weights: {job} {name}"
    largest = max(fastonnx.weights(model_path(name)).refs(), key=lambda ref: ref.nbytes)
    benchmark(JOBS[job][library], path_for(library, name), largest.name)


@pytest.mark.parametrize("name", NAMES)
def test_pickle_every_ref(benchmark, name):
    benchmark.group = f"weights: pickle {name}"
    benchmark(lambda path: list(map(pickle.dumps, fastonnx.weights(path).refs())), model_path(name))


@pytest.mark.parametrize("way", ["dlpack", "numpy copy"])
def test_dlpack(benchmark, way):
    benchmark.group = "weights: a writable copy"
    ref = fastonnx.weights(model_path("minilm")).ref("embeddings.word_embeddings.weight")
    benchmark(np.from_dlpack if way == "dlpack" else np.array, ref)
