"""onnx's checker and ours give the same verdict and code, on the backend test models and on mutations of them."""

import random

import onnx
import pytest
from checker_models import assert_same_verdict, our_error, valid_model
from google.protobuf.descriptor import FieldDescriptor as Field

import fastonnx

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental", "ignore:.*older schemas")

NUMBERS = [0, 0, 1, 1, 2, 3, 6, 7, 8, 9, 10, 13, 14, 15, 16, 17, 21, 25, 27, 29, 99, -1, 2**31 - 1]
WORDS = ["", "", "ai.onnx", "ai.onnx.ml", "__x", "Relu", "Upsample", "Scale", "BatchNormalization", "axis", "location"]


@pytest.fixture(scope="module")
def backend_models(backend_cases):
    return [case.model.SerializeToString() for case in backend_cases]


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from messages(child)


def random_value(rng, field, peers):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == Field.TYPE_BYTES:
        return rng.randbytes(rng.choice([0, 1, 4, 8, 64]))
    if field.type == Field.TYPE_STRING:
        peer = rng.choice(peers)
        near = [*peer.input, *peer.output] if isinstance(peer, onnx.NodeProto) else [getattr(peer, "name", "")]
        return rng.choice(near if near and rng.random() < 0.6 else WORDS)
    number = rng.choice(NUMBERS + [2**31, 2**62] * (field.type == Field.TYPE_INT64))
    return abs(number) if field.type == Field.TYPE_UINT64 else number


def mutate(rng, model):
    """Clear, set, repeat or move one field, anywhere."""
    peers = [m for m in messages(model) if not isinstance(m, onnx.TensorShapeProto.Dimension)]
    message = rng.choice(peers)
    filled = [field for field, _ in message.ListFields()]
    field = rng.choice(filled if filled and rng.random() < 0.75 else list(message.DESCRIPTOR.fields))
    value, action = getattr(message, field.name), rng.random()
    if action < 0.2:
        message.ClearField(field.name)
    elif field.is_repeated and value and action < 0.4:
        del value[rng.randrange(len(value))]
    elif field.is_repeated and value and action < 0.5:
        value.reverse()
    elif field.message_type:
        alike = [peer.SerializeToString() for peer in peers if peer.DESCRIPTOR is field.message_type]
        (value.add() if field.is_repeated else value).MergeFromString(rng.choice([b"", *alike]))
        if not field.is_repeated:
            value.SetInParent()
    elif not field.is_repeated:
        setattr(message, field.name, random_value(rng, field, peers))
    elif value and action < 0.8:
        value[rng.randrange(len(value))] = random_value(rng, field, peers)
    else:
        value.append(random_value(rng, field, peers))


def mutated(rng, data):
    model = onnx.load_from_string(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        mutate(rng, model)
    return model.SerializeToString()


def compare(data, **options):
    """Return the code of the first problem, or None."""
    error = our_error(fastonnx.checker.check_model, data, **options)
    if not (error and error.code == "tensor-data-too-short" and "packed" in str(error)):  # onnx misses some
        assert_same_verdict(data, **options)
    if not options:
        assert [str(problem) for problem in fastonnx.validate(data)[:1]] == [str(error)] * bool(error)
    return error and error.code


def test_backend_models(backend_models):
    assert len(backend_models) > 2000
    for data in backend_models:
        assert_same_verdict(data)


def test_mutated_backend_models(backend_models):
    rng = random.Random(0)
    small = [data for data in backend_models if len(data) < 4000]
    codes = [compare(mutated(rng, rng.choice(small))) for _ in range(4000)]
    assert len(set(codes)) > 15
    assert 0.2 < codes.count(None) / len(codes) < 0.8


@pytest.mark.parametrize(
    "options", [{}, {"skip_opset_compatibility_check": True}, {"check_external_data_files": False}]
)
def test_mutated_model_with_every_construct(options):
    rng, data = random.Random(str(options)), valid_model().SerializeToString()
    codes = {compare(mutated(rng, data), **options) for _ in range(500 if options else 2000)}
    assert len(codes) > 20


def test_damaged_bytes():
    """These reach what edits cannot: bad UTF-8, unknown fields, fields that occur twice, broken structure."""
    rng, data = random.Random(0), valid_model().SerializeToString()
    codes = set()
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([rng.randrange(256), rng.randrange(16) << 3 | 2])
        codes.add(compare(bytes(damaged)))
    assert {None, "text-not-utf8", "model-unreadable"} < codes


def test_full_check(backend_cases):
    rng, failures = random.Random(0), 0
    for case in rng.sample(backend_cases, 300):
        model = onnx.load_from_string(case.model.SerializeToString())
        model.graph.output[0].type.tensor_type.elem_type = rng.choice([1, 1, 7])
        failures += assert_same_verdict(model.SerializeToString(), full_check=True) is not None
    assert 30 < failures < 270
