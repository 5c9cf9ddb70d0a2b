"""Where a writer comes without warning, messages keep their values, and weights are the old ones or an error."""

import copy
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx.numpy_helper import to_array

from support import mapped
from support.mapped import assert_original, load_guarded, use_up_leases, values, weight, write_model
from support.processes import in_subprocess, leases

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at leases and mappings in /proc")

WRITERS = [mapped.cp, mapped.shell_truncation]


def assert_only_weights_are_gone(model, target):
    tensor = model.graph.initializer[0]
    assert (tensor.name, list(tensor.dims)) == ("w", [mapped.ELEMENTS])
    assert [node.SerializeToString() for node in model.graph.node] == [
        node.SerializeToString() for node in mapped.adder().graph.node
    ]
    readers = [
        lambda: weight(model),
        lambda: tensor.raw_data,
        lambda: fastonnx.weights(model)["w"],
        lambda: weight(copy.deepcopy(model)),
        lambda: pickle.dumps(model),
        lambda: fastonnx.save(model, target.with_name("saved.onnx")),
        model.SerializeToString,
    ]
    for read in readers:
        with pytest.raises(fastonnx.SourceChangedError, match="modified after it was loaded") as error:
            read()
        assert error.value.file == str(target)
    assert not target.with_name("saved.onnx").exists()


def change_without_notice(folder, kind, writer):
    model, target, _fillers = load_guarded(folder, kind, "hook")
    writer(target, model)
    assert_only_weights_are_gone(model, target)
    target.write_bytes(b"")  # a notice that comes too late mends nothing
    assert_only_weights_are_gone(model, target)


@pytest.mark.parametrize(
    ("kind", "writer"),
    [*((kind, writer) for kind in ("model", "data") for writer in WRITERS), ("model", mapped.infer_shapes_path)],
)
def test_change_without_notice(tmp_path, kind, writer):
    in_subprocess(change_without_notice, tmp_path, kind, writer)


def mixed_model():
    """Large and small payloads, raw and typed, among nodes and in a subgraph."""
    model = mapped.adder()
    for seed, elements in enumerate([3, 300, 20_000, 50_000] * 2):
        tensor = onnx.helper.make_tensor(f"t{seed}", 1, [elements], values(seed, elements), raw=seed < 4)
        model.graph.initializer.append(tensor)
        branch = onnx.GraphProto(name=f"g{seed}", initializer=[tensor], doc_string="long " * 20_000)
        model.graph.node.append(onnx.helper.make_node("If", ["c"], [f"o{seed}"], then_branch=branch))
    return model


def read_mixed_model(folder, writer):
    theirs, path = mixed_model(), folder / "mixed.onnx"
    onnx.save(theirs, path)
    _fillers = use_up_leases(folder)
    model, unread, same = fastonnx.load(path), fastonnx.load(path), fastonnx.load(path, mmap=False)
    assert model.SerializeToString() == theirs.SerializeToString()
    numbers = model.graph.initializer[-1].float_data
    assert numbers[0] == 7
    writer(path, model)
    assert numbers[-10_000] == 40_007
    for compare in (lambda: unread == same, lambda: unread.graph.initializer[-1].float_data[-10_000]):
        with pytest.raises(fastonnx.SourceChangedError):
            compare()
    for node, expected in zip(unread.graph.node[2:], theirs.graph.node[2:], strict=True):
        graph, tensor = node.attribute[0].g, expected.attribute[0].g.initializer[0]
        assert (node.output, graph.doc_string) == (expected.output, "long " * 20_000)
        if tensor.dims[0] == 3:
            np.testing.assert_array_equal(to_array(graph.initializer[0]), onnx.numpy_helper.to_array(tensor))
        else:
            with pytest.raises(fastonnx.SourceChangedError):
                to_array(graph.initializer[0])


@pytest.mark.parametrize("writer", WRITERS)
def test_messages_do_not_depend_on_the_file(tmp_path, writer):
    in_subprocess(read_mixed_model, tmp_path, writer)


def load_what_is_no_model(folder):
    _fillers = use_up_leases(folder)
    path, _ = write_model(folder)
    os.truncate(path, 300_000)
    with pytest.raises(fastonnx.DecodeError, match="truncated"):
        fastonnx.load(path)


def test_a_corrupt_file_gets_the_usual_error(tmp_path):
    in_subprocess(load_what_is_no_model, tmp_path)


def write_without_room(folder, kind, writer):
    model, target, _ = load_guarded(folder, kind, "lease")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    open(target, "ab").close()
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert leases(target) == 0
    assert_original(model)
    writer(target, model)
    assert_only_weights_are_gone(model, target)


@pytest.mark.parametrize("kind", ["model", "data"])
@pytest.mark.parametrize("writer", WRITERS)
def test_no_room_for_a_copy(tmp_path, kind, writer):
    in_subprocess(write_without_room, tmp_path, kind, writer)


def lose_lease(folder, writer):
    import fcntl

    model, path, _ = load_guarded(folder, "model", "lease")
    node, tensor = model.graph.node[0], model.graph.initializer[0]
    assert len(node.input) == 2
    assert tensor.name == "w"
    # A listener that is only just starting would see the lease go, and make a copy in time.
    while not any("(fastonnx-guard) S" in stat.read_text() for stat in Path("/proc/self/task").glob("*/stat")):
        time.sleep(0.001)
    # The kernel does this to a process that is stopped for as long as a writer is made to wait.
    (descriptor,) = (n for n in range(100) if os.path.realpath(f"/proc/self/fd/{n}") == str(path))
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    writer(path, model)
    time.sleep(1)  # far less than that wait
    for read in (lambda: tensor.raw_data, lambda: node.op_type, lambda: fastonnx.save(model, folder / "saved.onnx")):
        with pytest.raises(fastonnx.SourceChangedError):
            read()
    with pytest.raises(fastonnx.SourceChangedError):
        model.graph.node[1].op_type  # noqa: B018


@pytest.mark.parametrize("writer", WRITERS)
def test_lease_that_the_kernel_took_away(tmp_path, writer):
    in_subprocess(lose_lease, tmp_path, writer)


def load_while_truncated(folder):
    _fillers = use_up_leases(folder)
    path, _ = write_model(folder)
    original = path.with_name("original")
    original.write_bytes(path.read_bytes())
    with subprocess.Popen(["sh", "-c", 'for i in $(seq 150); do cp "$0" "$1"; done', original, path]) as writer:
        while writer.poll() is None:
            try:
                model = fastonnx.load(path)
                assert model.graph.node[1].op_type == "Neg"
                assert model.graph.initializer[0].raw_data == values().tobytes()
            except (fastonnx.SourceChangedError, fastonnx.DecodeError):
                pass


def test_loads_that_overlap_a_writer_do_not_crash(tmp_path):
    in_subprocess(load_while_truncated, tmp_path)


def lease_many_files(folder):
    import select

    resource.setrlimit(resource.RLIMIT_NOFILE, (8000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    content, paths = mapped.adder(elements=33_000).SerializeToString(), [folder / f"{n}.onnx" for n in range(1100)]
    models = [path.write_bytes(content) and fastonnx.load(path) for path in paths]
    mapped.shell_truncation(paths[-1], None)
    np.testing.assert_array_equal(weight(models[-1]), values(elements=33_000))
    assert select.select([], [os.pipe()[1]], [], 0)[1]  # which takes only low numbers
    for path in paths:
        path.unlink()


def test_the_descriptor_limit_decides_how_many_files_get_a_lease(tmp_path):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 8000:
        pytest.skip("too few descriptors are allowed")
    in_subprocess(lease_many_files, tmp_path)
