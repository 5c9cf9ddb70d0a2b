"""A short, seeded run of the fuzzer's target, and what the fuzzer has found."""

import random

import pytest

import fastonnx

from support import fuzz_target, mutations
from support.peers import needs_compiled_protobuf
from support.wire import delimited

pytestmark = pytest.mark.filterwarnings("ignore:Operators of the domain", "ignore:Tensor .* has more")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fuzz_target.prepare(tmp_path)
    return tmp_path


@needs_compiled_protobuf
@pytest.mark.parametrize("seed", range(4))
def test_mutations(folder, seed):
    rng, corpus, verdicts = random.Random(seed), mutations.seeds(), set()

    def damage(data):
        start = rng.randint(0, len(data))
        return data[:start] + rng.randbytes(rng.randrange(3)) + data[start + rng.randrange(3) :]

    for _ in range(900):
        data = mutations.mutate(rng, rng.choice(corpus), damage)[:20000]
        verdicts.add(valid := fuzz_target.exercise(data, folder))
        corpus += [data] * valid
    assert verdicts == {False, True}


@pytest.mark.parametrize(
    "graph",
    [
        pytest.param(delimited(7, delimited(2, b"first")) + delimited(7, delimited(2, b"second")), id="merged"),
        pytest.param(delimited(7, delimited(1, b"") * 100, 5), id="padded and long"),
    ],
)
def test_reading_a_child_does_not_change_the_encoding(graph):
    model = fastonnx.ModelProto.FromString(graph)
    model.ir_version = 10
    before = model.SerializeToString()
    fuzz_target.read_everything(model)
    assert model.SerializeToString() == before


def test_a_packed_run_of_one_unfinished_number_is_not_empty():
    tensor = fastonnx.TensorProto.FromString(delimited(5, b"\xc8\xf5"))
    with pytest.raises(fastonnx.DecodeError, match="packed numbers are corrupt"):
        len(tensor.int32_data)
