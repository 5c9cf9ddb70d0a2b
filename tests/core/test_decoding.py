import copy
import random
import runpy
from pathlib import Path

import onnx
import pytest
from google.protobuf.message import DecodeError as ProtobufError
from hypothesis import given, settings
from hypothesis import strategies as st

import fastonnx

from support.oracle import SAMPLE, assert_same, assert_same_array, our_class, their_class
from support.peers import HAS_COMPILED_PROTOBUF, needs_compiled_protobuf
from support.strategies import damaged, encodings
from support.wire import delimited, tag, varint

FILES = [proto.DESCRIPTOR.file for proto in (onnx.ModelProto, onnx.MapProto, onnx.OperatorProto)]
TOP_LEVEL = [descriptor for file in FILES for descriptor in file.message_types_by_name.values()]
DESCRIPTORS = TOP_LEVEL + [nested for descriptor in TOP_LEVEL for nested in descriptor.nested_types]
COMMON = [proto.DESCRIPTOR for proto in (onnx.ModelProto, onnx.TensorProto, onnx.AttributeProto, onnx.TypeProto)]


@pytest.mark.parametrize("descriptor", DESCRIPTORS, ids=lambda descriptor: descriptor.full_name)
def test_schema_is_onnxs(descriptor):
    def rows(descriptor):
        return sorted(
            (
                field.number,
                field.name,
                field.type,
                field.is_repeated,
                field.is_packed,
                getattr(field.message_type or field.enum_type, "full_name", None),
            )
            for field in descriptor.fields
        )

    assert rows(our_class(descriptor).DESCRIPTOR) == rows(descriptor)


def test_enums_are_onnxs():
    enums = [enum for owner in FILES + DESCRIPTORS for enum in owner.enum_types_by_name.values()]
    assert len(enums) == 7
    for enum in enums:
        assert our_class(enum).items() == their_class(enum).items()
    assert fastonnx.TensorProto.DataType.Name(fastonnx.TensorProto.FLOAT16) == "FLOAT16"
    assert fastonnx.AttributeProto.AttributeType.Value("INTS") == onnx.AttributeProto.INTS
    assert fastonnx.IR_VERSION == onnx.IR_VERSION
    with pytest.raises(ValueError, match="no name defined for value 99"):
        fastonnx.TensorProto.DataType.Name(99)


def test_stub_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "generate_stubs.py"))
    assert [path for path, text in script["all_stubs"]().items() if path.read_text() != text] == []


def test_backend_models(backend_cases):
    for case in backend_cases:
        assert_same(fastonnx.load_from_string(case.model.SerializeToString()), case.model)


def test_shipped_models():
    paths = sorted(Path(onnx.__file__).parent.glob("backend/test/data/**/*.onnx"))
    assert paths
    for path in [*paths, SAMPLE]:
        ours, theirs = fastonnx.load(path), onnx.load(path)
        assert_same(ours, theirs)
        assert str(ours) == str(theirs) or not HAS_COMPILED_PROTOBUF  # the other prints 1.0 for 1
        assert ours.SerializeToString() == path.read_bytes()


def test_minilm(minilm):
    ours, theirs = fastonnx.load(minilm), onnx.load(minilm)
    assert_same(ours, theirs)
    for tensor, expected in zip(ours.graph.initializer, theirs.graph.initializer, strict=True):
        assert_same_array(fastonnx.numpy_helper.to_array(tensor), onnx.numpy_helper.to_array(expected))


@needs_compiled_protobuf
@settings(max_examples=1500)
@given(st.sampled_from(DESCRIPTORS + COMMON * 10), st.data())
def test_any_encoding(descriptor, drawn):
    data = drawn.draw(encodings(descriptor))
    theirs = their_class(descriptor).FromString(data)
    canonical = theirs.SerializeToString()
    ours, from_canonical = our_class(descriptor).FromString(data), our_class(descriptor).FromString(canonical)
    assert_same(ours, theirs)
    assert_same(from_canonical, theirs)
    assert ours == from_canonical
    assert str(ours) == str(theirs)
    assert ours.SerializeToString() == data
    assert copy.deepcopy(ours).SerializeToString() == data

    ours.MergeFrom(from_canonical)
    theirs.MergeFromString(canonical)
    assert ours.MergeFromString(data) == theirs.MergeFromString(data)
    assert_same(ours, theirs)
    assert (
        their_class(descriptor).FromString(ours.SerializeToString()).SerializeToString() == theirs.SerializeToString()
    )
    assert ours.ByteSize() == len(ours.SerializeToString())

    ours.DiscardUnknownFields()
    theirs.DiscardUnknownFields()
    assert ours == our_class(descriptor).FromString(theirs.SerializeToString())


@needs_compiled_protobuf
@settings(max_examples=400)
@given(st.sampled_from(COMMON), st.data())
def test_damaged_bytes_get_protobufs_verdict(descriptor, drawn):
    intact = drawn.draw(encodings(descriptor))
    for _ in range(4):  # drawing an encoding costs more than checking it
        assert_protobufs_verdict(descriptor, intact, drawn.draw(damaged(intact)))


def assert_protobufs_verdict(descriptor, intact, data):
    try:
        theirs = their_class(descriptor).FromString(data)
    except ProtobufError:
        with pytest.raises(fastonnx.DecodeError):
            str(our_class(descriptor).FromString(data))  # packed numbers are checked when they are read
    else:
        ours = our_class(descriptor).FromString(data)
        assert_same(ours, theirs)
        same = theirs == their_class(descriptor).FromString(intact)
        assert (ours == our_class(descriptor).FromString(intact)) == same


def nested_types(levels, innermost=b""):
    for level in range(levels, 0, -1):
        innermost = delimited(4 if level % 2 else 1, innermost)
    return innermost


@needs_compiled_protobuf
@pytest.mark.parametrize(
    "data",
    [
        b"\0",
        b"\x02\x00",
        tag(30, 6),
        tag(30, 7),
        tag(30, 4),
        tag(30, 3),
        tag(30, 3) + tag(31, 4),
        tag(30, 3) + b"\0\1" + tag(30, 4),
        tag(30, 0, 5) + b"\1",
        tag(30, 0, 6) + b"\1",
        tag(2**29, 0) + b"\1",
        tag(30, 0) + b"\xff" * 9 + b"\x7f",
        tag(30, 0) + b"\xff" * 10 + b"\x01",
        tag(6, 2) + varint(0, 5),
        tag(6, 2) + varint(0, 6),
        tag(6, 2) + varint(2**63),
        tag(30, 1) + b"1234567",
        tag(30, 5) + b"123",
        delimited(1, tag(30, 3)) + tag(30, 4),
        *(nested_types(levels) for levels in (100, 101)),
        *(tag(30, 3) * levels + tag(30, 4) * levels for levels in (100, 101)),
        *(nested_types(levels, tag(30, 3) + tag(30, 4)) for levels in (99, 100)),
    ],
    ids=lambda data: f"{data[:12].hex()}-{len(data)}",
)
def test_boundaries(data):
    try:
        theirs = onnx.TypeProto.FromString(data)
    except ProtobufError:
        with pytest.raises(fastonnx.DecodeError):
            fastonnx.TypeProto.FromString(data)
    else:
        assert_same(fastonnx.TypeProto.FromString(data), theirs)


@pytest.mark.parametrize("bad", [b"\xff" * 10 + b"\1", b"\x80" * 70 + b"\1"])
@pytest.mark.parametrize("before", [0, 1, 30, 59, 63, 200])
def test_overlong_number_in_a_long_run(bad, before):
    unpacked = b"\x40\x01" * before + b"\x40" + bad + b"\x40\x01" * 200
    with pytest.raises(fastonnx.DecodeError):
        fastonnx.AttributeProto.FromString(unpacked)
    packed = fastonnx.AttributeProto.FromString(delimited(8, b"\1" * before + bad + b"\1" * 200))
    with pytest.raises(fastonnx.DecodeError):
        list(packed.ints)


@pytest.mark.parametrize("count", [300, 5000])
@pytest.mark.parametrize("longest", [2, 4, 10])
def test_runs_of_varints_of_every_length(count, longest):
    """Long runs are decoded by other instructions than short ones, where the processor has them."""
    rng = random.Random(count + longest)
    sizes = [rng.randint(1, longest) for _ in range(count)]
    values = [varint(rng.getrandbits(7 * rng.randint(1, size)), size) for size in sizes]
    attribute = b"".join(tag(8, 0) + value for value in values)
    assert fastonnx.AttributeProto.FromString(attribute).ints == list(onnx.AttributeProto.FromString(attribute).ints)
    for data_type, number in {"INT8": 5, "UINT16": 5, "INT32": 5, "INT64": 7, "UINT32": 11, "UINT64": 11}.items():
        data = onnx.TensorProto(dims=[count], data_type=getattr(onnx.TensorProto, data_type)).SerializeToString()
        data += delimited(number, b"".join(values))
        ours, theirs = fastonnx.TensorProto.FromString(data), onnx.TensorProto.FromString(data)
        assert_same_array(fastonnx.numpy_helper.to_array(ours), onnx.numpy_helper.to_array(theirs))


@pytest.mark.parametrize("field", ["ints", "floats"])
def test_a_loop_over_many_numbers_sees_edits(field):
    values = [index * index - 5 for index in range(4000)] * 10
    data = onnx.AttributeProto(**{field: values[:9000]}, name="between").SerializeToString()
    data += onnx.AttributeProto(**{field: values[9000:]}, name="last").SerializeToString()
    assert list(getattr(fastonnx.AttributeProto.FromString(data), field)) == values
    numbers, seen = getattr(fastonnx.AttributeProto.FromString(data), field), []
    for value in numbers:
        seen.append(value)
        if len(seen) == 3000:
            numbers[3001] = 7
            del numbers[5000:]
    assert seen == [*values[:3001], 7, *values[3002:5000]]
