"""Saving in each layout, and the helpers that build a graph, beside onnx."""

import os
import shutil

import numpy as np
import onnx
import pytest
from inputs import model_path

import fastonnx

LAYOUTS = {"one file": {}, "external data": {"save_as_external_data": True, "location": "weights.data"}}
HELPERS = {
    "make_node": lambda helper: helper.make_node("Conv", ["x", "w"], ["y"], "conv", group=1, pads=[1, 1, 1, 1]),
    "make_attribute": lambda helper: helper.make_attribute("perm", [0, 2, 1, 3]),
    "make_tensor": lambda helper: helper.make_tensor("shape", 7, [4], [1, 3, 224, 224]),
    "make_tensor_value_info": lambda helper: helper.make_tensor_value_info("x", 1, ["batch", 3, 224, 224]),
}


@pytest.fixture(params=[fastonnx, onnx], ids=lambda library: library.__name__)
def library(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "saved"
    shutil.rmtree(tmp_path / "saved", ignore_errors=True)


def emptied_each_round(benchmark, folder, job):
    def empty():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    benchmark.pedantic(job, setup=empty, rounds=3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["minilm", "kokoro", "nodes", "external"])
def test_load_edit_save(benchmark, library, name, layout, folder):
    def job():
        model = library.load(path)
        model.graph.node[-1].name = "renamed"
        library.save(model, folder / "model.onnx", **LAYOUTS[layout])

    path = model_path(name)
    benchmark.group = f"edit and save {name}, {layout}"
    emptied_each_round(benchmark, folder, job)


@pytest.mark.parametrize("name", ["minilm", "kokoro", "nodes"])
def test_floor(benchmark, name, folder):
    path = model_path(name)
    benchmark.group = f"copy the file of {name}"
    emptied_each_round(benchmark, folder, lambda: shutil.copyfile(path, folder / "model.onnx"))


def test_stamp_in_place(benchmark, library, folder):
    """onnx leaves the data file alone only if it is not loaded. It does not sync, and fastonnx does."""

    def job():
        model = library.load(path, load_external_data=library is fastonnx)
        library.helper.set_model_props(model, {"stamp": "yes"})
        library.save(model, path)

    shutil.copytree(os.path.dirname(model_path("external")), folder)
    os.sync()
    path = folder / "model.onnx"
    benchmark.group = "stamp external in place"
    benchmark(job)


@pytest.mark.parametrize("function", HELPERS)
def test_helper(benchmark, library, function):
    benchmark.group = function
    benchmark(HELPERS[function], library.helper)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_make_large_tensor(benchmark, library, dtype):
    values = np.arange(1_000_000).astype(np.uint8).astype(dtype)
    benchmark.group = f"make_tensor of a million {dtype}"
    data_type = library.helper.np_dtype_to_tensor_dtype(values.dtype)
    benchmark(library.helper.make_tensor, "w", data_type, values.shape, values)
