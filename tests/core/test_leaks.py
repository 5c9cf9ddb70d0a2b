"""Dropping a model gives everything back. FASTONNX_LEAK_CYCLES sets the length of the long run."""

import gc
import os
import pickle
import signal
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx._core.storage.file_source import open_source

from support.mapped import MAX_LEASES, use_up_leases, weight, write_model, write_sparse
from support.processes import descriptors, in_subprocess, leases, mappings, peak_memory, plain_build_only, threads

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at mappings and descriptors in /proc")

CYCLES = int(os.environ.get("FASTONNX_LEAK_CYCLES", 2000))


def walk(model):
    for node in fastonnx.iter_nodes(model):
        assert node.op_type and list(node.input)
    for value in model.graph.input:
        assert value.type.tensor_type.shape.dim[0].dim_value
    assert weight(model)[1] == 1


def edit(model):
    model.graph.node[0].name = "first"
    model.graph.node.add().CopyFrom(model.graph.node[1])
    model.graph.initializer[0].doc_string = "edited"


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("kind", ["model", "data"])
@pytest.mark.parametrize("use", [walk, edit, str, fastonnx.ModelProto.SerializeToString])
@pytest.mark.parametrize("keep", [weight, lambda model: model.graph.initializer[0]], ids=["array", "tensor"])
def test_last_user_unmaps_the_file_at_once(tmp_path, kind, use, keep):
    path, target = write_model(tmp_path, kind, elements=40_000)
    model = fastonnx.load(path)
    use(model)
    last = keep(model)
    del model
    assert mappings(target)
    del last
    assert (mappings(target), leases(target)) == ([], 0)


def in_use():
    with open("/proc/self/statm") as file:
        resident, shared = map(int, file.read().split()[1:3])
    private = (resident - shared) * resource.getpagesize()
    return np.array([private, sys.getallocatedblocks(), len(mappings()), descriptors(), threads()])


def cycle(folder, kind, guard):
    signal.alarm(30 + CYCLES // 100)
    path, target = write_model(folder, kind, elements=40_000)
    _fillers = use_up_leases(folder) if guard == "hook" else []
    gc.disable()

    def run(count):
        for index in range(count):
            model = fastonnx.load(path)
            if index % 100 == 0:
                open(target, "ab").close()  # a copy takes over
            walk(model)
            edit(model)
            del model
        return in_use()

    before = run(300)
    return (run(CYCLES) - before).tolist()


@pytest.mark.parametrize(("kind", "guard"), [("model", "lease"), ("data", "lease"), ("model", "hook")])
def test_cycles_leak_nothing(tmp_path, kind, guard):
    memory, objects, *handles = in_subprocess(cycle, tmp_path, kind, guard)
    print(f"{CYCLES} cycles: {memory} bytes, {objects} objects; mappings, descriptors, threads: {handles}")
    assert objects < 200
    assert handles[1:] == [0, 0]
    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # which keeps freed memory aside
        # The free-threaded build's allocator takes up to 240 kB more, however many cycles there are.
        assert memory < (512 if sysconfig.get_config_var("Py_GIL_DISABLED") else 128) << 10
        assert handles[0] == 0


def load_many_files(folder):
    model = onnx.ModelProto()
    for index in range(2000):
        with open(folder / f"{index}.data", "wb") as file:
            file.write(np.int64(index).tobytes())
            file.truncate(1 << 17)
        tensor = model.graph.initializer.add(name=str(index), data_type=onnx.TensorProto.INT64, dims=[1 << 14])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"{index}.data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    before = descriptors()
    model = fastonnx.load(folder / "model.onnx")
    assert (len(mappings(folder)), descriptors() - before) == (2000, MAX_LEASES)
    for index in (0, 1999):
        (folder / f"{index}.data").write_bytes(b"")
    assert [fastonnx.numpy_helper.to_array(tensor)[0] for tensor in model.graph.initializer] == list(range(2000))
    del model
    assert (mappings(folder), descriptors()) == ([], before)


def test_2000_data_files_with_256_descriptors(tmp_path):
    in_subprocess(load_many_files, tmp_path)


def use_up_mappings(folder):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    path, _ = write_model(folder)
    model = fastonnx.load(path)
    payload = model.graph.initializer[0]._payload("raw_data")
    views = list(iter(payload.private_view, None))
    assert limit // 4 < len(views) <= limit // 2
    assert weight(model)[1] == 1  # a copy
    files = []
    with pytest.raises(MemoryError, match=r"data.*vm\.max_map_count"):
        for index in range(limit):
            with open(folder / f"{index}.data", "wb") as file:
                file.truncate(1 << 17)
            with open(file.name, "rb") as opened:
                files.append(open_source(opened.fileno(), file.name, file.name, True))
    assert bytearray(1 << 26)


def has_usual_mapping_limit():
    return sys.platform == "linux" and int(Path("/proc/sys/vm/max_map_count").read_text()) < 100_000


@pytest.mark.skipif(not has_usual_mapping_limit(), reason="the limit takes too long to reach")
def test_running_out_of_mappings_names_the_limit(tmp_path):
    in_subprocess(use_up_mappings, tmp_path)


def pickle_sparse_model(folder):
    model = fastonnx.load(write_sparse(folder, 64 << 20))
    before = peak_memory()
    with open(os.devnull, "wb") as file:
        pickle.dump(model, file, 5)
    return peak_memory() - before


@plain_build_only("measures memory")
def test_pickling_holds_the_weights_once(tmp_path):
    assert in_subprocess(pickle_sparse_model, tmp_path) < 80 << 20
