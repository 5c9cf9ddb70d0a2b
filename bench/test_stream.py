"""Reading a model from a pipe, beside a loop that only discards the bytes."""

import collections
import subprocess

import onnx
import pytest
from transfer_models import written

import fastonnx


def discard(pipe):
    buffer = bytearray(1 << 16)
    while pipe.readinto(buffer):
        pass


JOBS = {
    "stream": {"fastonnx": lambda pipe: collections.deque(fastonnx.stream(pipe), 0), "discard": discard},
    "skip_payloads": {
        "fastonnx": lambda pipe: collections.deque(fastonnx.stream(pipe, skip_payloads=True), 0),
        "discard": discard,
    },
    "load": {"fastonnx": fastonnx.load, "onnx": lambda pipe: onnx.load_from_string(pipe.read())},
}


@pytest.fixture(scope="module", params=["360 tensors of 4 MB", "100,000 nodes"])
def model(request, tmp_path_factory):
    yield from written(request.param, tmp_path_factory)


@pytest.mark.parametrize(("job", "reader"), [(job, reader) for job in JOBS for reader in JOBS[job]])
def test_pipe(benchmark, request, model, job, reader):
    def read():
        with subprocess.Popen(["cat", model], stdout=subprocess.PIPE) as process:
            JOBS[job][reader](process.stdout)

    benchmark.group = f"pipe {job}: {request.node.callspec.params['model']}"
    benchmark.pedantic(read, rounds=3)
