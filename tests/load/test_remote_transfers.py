"""Reading many weights from a URL: in parallel, once, and in bounded memory."""

import contextlib
import errno
import gc
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx.numpy_helper import to_array

from support.processes import exit_code, fork, in_subprocess, mappings, posix_only
from support.remote_models import VALUES, answer, assert_weights, first_weight, model_with, publish, publish_weights
from support.server import Server

LAYOUTS = {
    "inline": {},
    "one file": {"save_as_external_data": True, "location": "data"},
    "a file each": {"save_as_external_data": True, "all_tensors_to_one_file": False},
}


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "served") as server:
        server.model = f"{server.url}/model.onnx"
        yield server


def served_bytes(server):
    return sum(path.stat().st_size for path in server.root.iterdir())


def one_by_one(model):
    return {tensor.name: to_array(tensor) for tensor in model.graph.initializer}


def by_saving(url, folder):
    fastonnx.save(fastonnx.load(url), folder / "copy.onnx")
    return one_by_one(fastonnx.load(folder / "copy.onnx"))


def by_streaming(url, folder):
    return {value.name: to_array(value) for field, value in fastonnx.stream(url) if field == "graph.initializer"}


def through_onnx(url, folder):
    tensors = fastonnx.to_onnx(fastonnx.load(url)).graph.initializer
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


READERS = {
    "to_numpy": lambda url, folder: fastonnx.weights(url).to_numpy(),
    "prefetch": lambda url, folder: fastonnx.weights(url, prefetch=True).to_numpy(),
    "save": by_saving,
    "loop": lambda url, folder: one_by_one(fastonnx.load(url)),
    "stream": by_streaming,
    "to_onnx": through_onnx,
}


def count_overlap(server, hold=0.03):
    """Returns a list of how many requests were being held back as each came."""
    held, counts = [], []

    def tamper(handler, reply):
        held.append(handler)
        counts.append(len(held))
        time.sleep(hold)
        held.remove(handler)

    server.tamper = tamper
    return counts


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reader", READERS)
def test_every_byte_comes_once(server, tmp_path, reader, layout):
    arrays = publish_weights(server.root, **LAYOUTS[layout])
    overlap = count_overlap(server)
    assert_weights(READERS[reader](server.model, tmp_path), arrays)
    assert server.sent <= 1.005 * served_bytes(server)
    assert max(overlap) > 1 or (reader, layout) == ("stream", "a file each")


@pytest.mark.parametrize("reader", ["to_numpy", "prefetch", "save"])
def test_many_data_files_are_read_together(server, tmp_path, reader):
    arrays = publish_weights(server.root, size=5000, **LAYOUTS["a file each"])
    overlap = count_overlap(server)
    assert_weights(READERS[reader](server.model, tmp_path), arrays)
    assert max(overlap[1 + len(arrays) :]) > 1  # after the model, and a look at each file


@pytest.mark.parametrize("reader", READERS)
def test_small_neighbours_share_requests(server, tmp_path, reader):
    arrays = publish_weights(server.root, 400, 2000, **LAYOUTS["one file"])
    assert_weights(READERS[reader](server.model, tmp_path), arrays)
    assert len(server.requests) < 20


@pytest.mark.parametrize("reader", READERS)
def test_broken_connections_are_resumed(server, tmp_path, reader):
    def break_off(handler, reply):
        reply.end = min(reply.end, reply.start + 700_001)

    arrays = publish_weights(server.root, 8)
    server.tamper = break_off
    assert_weights(READERS[reader](server.model, tmp_path), arrays)


@pytest.mark.parametrize("layout", ["inline", "one file"])
@pytest.mark.parametrize("reader", READERS)
def test_without_ranges(server, tmp_path, reader, layout):
    arrays = publish_weights(server.root, 8, **LAYOUTS[layout])
    server.ranges = False
    assert_weights(READERS[reader](server.model, tmp_path), arrays)
    assert len(server.requests) <= 3


@pytest.mark.parametrize("reader", READERS)
def test_a_change_during_a_transfer_is_seen(server, tmp_path, reader):
    publish_weights(server.root)
    server.tamper = lambda handler, reply: reply.end > 15e6 and reply.headers.update(ETag='"new"')
    with pytest.raises(fastonnx.SourceChangedError):
        READERS[reader](server.model, tmp_path)


def test_a_server_that_limits_connections_gets_fewer(server):
    arrays, inside = publish_weights(server.root, **LAYOUTS["one file"]), threading.Semaphore(2)

    def limit(handler, reply):
        if not inside.acquire(blocking=False):
            return answer(reply, 503)
        time.sleep(0.3 if len(server.requests) > 4 else 4 * (len(server.requests) > 2))
        inside.release()

    server.tamper = limit
    assert_weights(fastonnx.weights(server.model).to_numpy(), arrays)


def nameless_files():
    targets = set()
    for entry in os.scandir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # another thread has closed it
            targets.add(os.readlink(entry.path))
    return {target for target in targets if target.endswith("(deleted)")}


class TestPrefetch:
    @pytest.mark.parametrize("layout", LAYOUTS)
    @posix_only("looks in /proc")
    def test_nothing_is_asked_for_afterwards(self, server, layout):
        arrays = publish_weights(server.root, **LAYOUTS[layout])
        before = nameless_files()  # earlier tests may have left some to the garbage collector
        model = fastonnx.load(server.model, prefetch=True)
        server.tamper = lambda handler, reply: answer(reply, 404)
        assert_weights(one_by_one(model), arrays)
        assert_weights(fastonnx.weights(model).to_numpy(), arrays)
        assert model.SerializeToString() == fastonnx.load(server.root / "model.onnx").SerializeToString()
        assert len(nameless_files() - before) <= 2

    @posix_only("looks in /proc")
    def test_arrays_are_mapped_aligned_and_their_own(self, server):
        arrays = publish_weights(server.root)
        weights = fastonnx.weights(server.model, prefetch=True)
        gc.collect()
        before = len(mappings("(deleted)"))
        first, second = weights.to_numpy(), weights.to_numpy()
        assert len(mappings("(deleted)")) == before + 2
        for array in first.values():
            assert array.flags.aligned
            array.fill(0)
        assert_weights(second, arrays)
        assert_weights(dict(weights), arrays)
        del weights
        gc.collect()
        assert_weights(second, arrays)

    def test_tensors_that_share_their_bytes(self, server):
        publish(server.root, {"model.onnx": model_with("data", "data"), "data": VALUES})
        for prefetch in False, True:
            found = fastonnx.weights(server.model, prefetch=prefetch).to_numpy()
            assert_weights(found, {"w0": VALUES, "w1": VALUES})
            assert not np.shares_memory(*found.values())

    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_a_local_model(self, tmp_path, layout):
        arrays = publish_weights(tmp_path, 6, **LAYOUTS[layout])
        assert_weights(one_by_one(fastonnx.load(tmp_path / "model.onnx", prefetch=True)), arrays)
        piped = io.BytesIO((tmp_path / "model.onnx").read_bytes())
        assert_weights(one_by_one(fastonnx.load(piped, prefetch=True, data_dir=tmp_path)), arrays)

    def test_what_is_no_model_is_not_downloaded(self, server):
        publish(server.root, {"model.onnx": b"GGUF" + bytes(20_000_000)})
        with pytest.raises(fastonnx.DecodeError, match="GGUF"):
            fastonnx.load(server.model, prefetch=True)
        assert server.sent < 1e6


def with_a_full_disk(url, prefetch):
    import resource  # which Windows lacks

    gc.disable()  # failed requests must give up their connections without its help
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    return one_by_one(fastonnx.load(url, prefetch=prefetch))


@pytest.mark.parametrize("layout", ["inline", "one file"])
@posix_only("limits the size of files")
def test_a_full_disk_stops_only_a_prefetch(server, layout):
    arrays = publish_weights(server.root, 10, **LAYOUTS[layout])
    server.latency = 0.01
    assert_weights(in_subprocess(with_a_full_disk, server.model, False), arrays)
    with pytest.raises(OSError, match="TMPDIR") as caught:
        in_subprocess(with_a_full_disk, server.model, True)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize("job", ["save", "stream"])
def test_memory_is_bounded(server, job):
    size = 600_000_000
    model = onnx.ModelProto(ir_version=10)
    tensor = model.graph.initializer.add(name="w", data_type=2, dims=[size], data_location=1)
    tensor.external_data.add(key="location", value="data")
    unknown_field = b"\xfa\x7f\x80\x8c\x8d\x9e\x02"  # of `size` bytes
    publish(server.root, {"model.onnx": model.SerializeToString(), "data": unknown_field})
    os.truncate(server.root / "data", size + len(unknown_field))
    tracemalloc.start()
    try:
        if job == "save":
            with open(os.devnull, "wb") as nowhere:
                fastonnx.save(fastonnx.load(server.model), nowhere)
        else:
            assert not list(fastonnx.stream(f"{server.url}/data"))
        assert tracemalloc.get_traced_memory()[1] < size / 3
    finally:
        tracemalloc.stop()
    assert server.sent > size


def test_a_stream_that_is_left_early_fetches_little(server):
    publish_weights(server.root)
    assert next(fastonnx.stream(server.model))[0] == "ir_version"
    assert server.sent < 1e6


def test_threads_and_forks_share_a_model(server):
    arrays = publish_weights(server.root)
    server.latency = 0.005
    model = fastonnx.load(server.model)
    child = fork(lambda: assert_weights(one_by_one(model), arrays))
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(one_by_one, [model] * 3):
            assert_weights(found, arrays)
    assert exit_code(child) == 0


@pytest.mark.parametrize(
    ("layout", "stalled", "code"),
    [
        ("a file each", 1, "fastonnx.load(url)"),
        ("inline", 1, "fastonnx.load(url, prefetch=True)"),
        ("inline", 1, "list(fastonnx.stream(url))"),
        ("one file", 2, "fastonnx.weights(url).to_numpy()"),
        ("one file", 2, "fastonnx.save(fastonnx.load(url), 'copy.onnx')"),
    ],
)
@posix_only("sends a signal")
def test_ctrl_c_ends_a_stalled_transfer(server, tmp_path, layout, stalled, code):
    publish_weights(server.root, 10, **LAYOUTS[layout])
    asked, over = threading.Event(), threading.Event()
    server.tamper = lambda handler, reply: len(server.requests) > stalled and (asked.set() or over.wait(60))
    prelude = f"import signal, fastonnx; signal.signal(2, signal.default_int_handler); url = {server.model!r}; "
    with subprocess.Popen([sys.executable, "-c", prelude + code], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        try:
            assert asked.wait(30)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[1].endswith(b"KeyboardInterrupt\n")
        finally:
            process.kill()
            over.set()
    assert os.listdir(tmp_path) == ["served"]


@pytest.mark.parametrize("pickled", [False, True])
def test_a_reference_keeps_the_version_of_its_data_file(server, pickled):
    publish(server.root, {"model.onnx": model_with("data"), "data": VALUES})
    models = [fastonnx.load(server.model, load_external_data=False) for _ in range(2)]
    same, stale = (pickle.loads(pickle.dumps(model)) for model in models) if pickled else models
    np.testing.assert_array_equal(first_weight(same), VALUES)
    publish(server.root, {"data": -VALUES})
    with pytest.raises(fastonnx.SourceChangedError):
        first_weight(stale)
