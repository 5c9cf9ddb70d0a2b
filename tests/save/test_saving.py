import gzip
import io
import os
import re
import stat
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx import helper, numpy_helper

from support.peers import needs_compiled_protobuf
from support.processes import posix_only
from support.saving import assert_is, contents, entries, names, network, ours, values
from support.weight_models import holding, sparse

LAYOUTS = {
    "inline": {},
    "aligned": {"align": True},
    "one file": {"save_as_external_data": True},
    "attributes": {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 0},
    "in a folder": {"save_as_external_data": True, "location": "deep/er/weights.bin", "align": True},
    "per tensor": {"save_as_external_data": True, "all_tensors_to_one_file": False},
    "shards": {"max_shard_size": 300_000},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def loaded(tmp_path_factory):
    source = tmp_path_factory.mktemp("source") / "source.onnx"
    onnx.save(network(), source)
    return fastonnx.load(source)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_runs_elsewhere_and_is_repeatable(layout, loaded, tmp_path):
    path = tmp_path / "new" / "folder" / "model.onnx"
    fastonnx.save(loaded, path, **LAYOUTS[layout])
    assert_is(path, network())
    first = contents(tmp_path)
    assert not any("fastonnx" in name for name in first)
    for model in (loaded, fastonnx.load(path)):
        fastonnx.save(model, path, **LAYOUTS[layout])
        assert_is(path, network())
        assert contents(tmp_path).keys() == first.keys()
    fastonnx.save(loaded, path, **LAYOUTS[layout])
    assert contents(tmp_path) == first
    assert loaded.SerializeToString() == network().SerializeToString()


def test_an_edited_model_gives_protobufs_bytes(loaded, path):
    expected = network()
    for model in (loaded, expected):
        model.graph.node[-1].name = "renamed"
        model.graph.initializer[0].doc_string = "noted"
    fastonnx.save(loaded, path)
    assert path.read_bytes() == expected.SerializeToString()


def test_untouched_bytes_are_not_normalised(path):
    odd = b"\x12\x81\x00p\x08\x07\xf8\x07\x01"  # a padded length, fields out of order, an unknown field
    fastonnx.save(odd, path)
    assert path.read_bytes() == odd


def test_saving_over_the_source_keeps_earlier_arrays(path):
    fastonnx.save(network(), path)
    model = fastonnx.load(path)
    array = numpy_helper.to_array(model.graph.initializer[0])
    before = array.copy()
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(before * 2, "raw"))
    for _ in range(2):
        fastonnx.save(model, path)
        assert values(onnx.load(path)) == values(model)
    assert np.array_equal(array, before)


def test_more_pieces_than_one_call_takes(path):
    tensors = [numpy_helper.from_array(np.full(1100, index, np.int32), str(index)) for index in range(1500)]
    tensors.append(numpy_helper.from_array(np.arange(5_000_000, dtype=np.int32), "several slices"))
    model = helper.make_model(helper.make_graph([], "g", [], [], tensors))
    for _ in range(2):
        fastonnx.save(model, path)
        assert path.read_bytes() == model.SerializeToString()
        model = fastonnx.load(path)


@pytest.mark.parametrize(("mode", "buffering"), [("wb", -1), ("wb", 0), ("ab", -1), ("w+b", -1)])
def test_a_file_is_written_at_its_position(mode, buffering, loaded, path):
    expected = network().SerializeToString()
    with open(path, mode, buffering) as file:
        file.write(b"head")
        fastonnx.save(loaded, file)
        assert file.tell() == 4 + len(expected)
        file.write(b"tail")
    assert path.read_bytes() == b"head" + expected + b"tail"


def test_other_file_objects(loaded, path):
    class Slow(io.RawIOBase):
        taken = b""

        def write(self, data):
            self.taken += bytes(data[:100_000])
            return min(len(data), 100_000)

    buffer, slow = io.BytesIO(), Slow()
    with gzip.open(path, "wb", compresslevel=0) as zipped:
        for file in (buffer, slow, zipped):
            fastonnx.save(loaded, file)
    assert buffer.getvalue() == slow.taken == gzip.decompress(path.read_bytes()) == network().SerializeToString()


@pytest.mark.parametrize(
    ("before", "position"), [(b"", 0), (b"", 3), (b"head", 4), (b"x" * (1 << 25), 0)], ids=range(4)
)
def test_a_buffer_is_written_as_by_write(loaded, before, position):
    buffer, expected = io.BytesIO(before), io.BytesIO(before)
    buffer.seek(position), expected.seek(position)
    fastonnx.save(loaded, buffer), expected.write(network().SerializeToString())
    buffer.write(b"tail"), expected.write(b"tail")
    assert (buffer.tell(), buffer.getvalue()) == (expected.tell(), expected.getvalue())


def test_external_data_goes_beside_a_named_file_and_needs_one(loaded, path):
    with open(path, "wb") as file:
        fastonnx.save(loaded, file, save_as_external_data=True)
    assert names(path.parent) == ["model.onnx", "model.onnx.data"]
    assert_is(path, network())
    with pytest.raises(ValueError, match="needs a folder"):
        fastonnx.save(loaded, io.BytesIO(), save_as_external_data=True)


def test_a_fifo_is_written_into(loaded, path):
    os.mkfifo(path)
    received = []
    reader = threading.Thread(target=lambda: received.append(path.read_bytes()), daemon=True)
    reader.start()
    fastonnx.save(loaded, path)
    reader.join(10)
    assert received == [network().SerializeToString()]
    assert path.is_fifo()


def test_a_link_to_a_descriptor_is_written_into(loaded, path, tmp_path):
    with open(tmp_path / "redirected", "w+b") as file:
        path.symlink_to(f"/dev/fd/{file.fileno()}")  # as /dev/stdout is
        fastonnx.save(loaded, path)
        assert file.read() == network().SerializeToString()
    assert path.is_symlink()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_are_replaced_not_written_through(link, loaded, path, tmp_path):
    (tmp_path / "precious").write_bytes(b"precious")
    link(tmp_path / "precious", path)
    link(tmp_path / "precious", tmp_path / "model.onnx.data")
    fastonnx.save(loaded, path, save_as_external_data=True)
    assert (tmp_path / "precious").read_bytes() == b"precious"
    assert_is(path, network())


@posix_only("needs POSIX permissions")
def test_permissions(loaded, path, tmp_path):
    def modes():
        return [stat.S_IMODE(os.stat(tmp_path / name).st_mode) for name in names(tmp_path)]

    before = os.umask(0o027)
    try:
        fastonnx.save(loaded, path, save_as_external_data=True)
        assert modes() == [0o640, 0o640]
        path.chmod(0o664)
        (tmp_path / "model.onnx.data").chmod(0o600)
        fastonnx.save(loaded, path, save_as_external_data=True)
        assert modes() == [0o664, 0o600]
    finally:
        os.umask(before)


@posix_only("needs names that are bytes, and long paths")
def test_names_that_are_long_or_not_utf8(loaded, tmp_path):
    for name in ("m" * 245 + ".onnx", os.fsdecode(b"\xff.onnx")):
        for _ in range(2):
            fastonnx.save(loaded, tmp_path / name, save_as_external_data=True)
        assert values(fastonnx.load(tmp_path / name)) == values(loaded)


def test_what_is_no_file_is_refused(loaded, tmp_path):
    for folder in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(IsADirectoryError):
            fastonnx.save(loaded, folder)
    with pytest.raises(ValueError, match="URL"):
        fastonnx.save(loaded, "memory://models/model.onnx")
    with pytest.raises(TypeError, match="ModelProto"):
        fastonnx.save(loaded.graph, tmp_path / "model.onnx")
    assert names(tmp_path) == []


def nested(levels, innermost=b""):
    """A model whose deepest message is `levels` below it."""
    model = fastonnx.ModelProto()
    message = model.graph.input.add().type
    for level in range(levels - 3):
        message = message.elem_type if level % 2 else message.sequence_type
    message.MergeFromString(innermost)
    return model


@pytest.mark.parametrize(("groups", "aligned"), [(0, False), (0, True), (1, False), (30, False)])
def test_only_what_can_be_loaded_again_is_saved(groups, aligned, path):
    innermost = b"\x7b" * groups + b"\x7c" * groups
    deepest = nested(100 - groups, innermost)
    fastonnx.save(deepest, path, align=aligned)
    assert fastonnx.load(path) == deepest
    before = contents(path.parent)
    with pytest.raises(fastonnx.FastOnnxError, match="nested more than 100 deep"):
        fastonnx.save(nested(101 - groups, innermost), path, align=aligned)
    assert contents(path.parent) == before


def test_a_loaded_graph_that_is_moved_too_deep_is_refused(path):
    fastonnx.save(nested(98), path)
    inner = fastonnx.load(path).graph
    outer = helper.make_graph([helper.make_node("Loop", [], [], body=inner)], "g", [], [])
    with pytest.raises(fastonnx.FastOnnxError, match="nested"):
        fastonnx.save(helper.make_model(outer), path)


def read_by_pure_python_protobuf(path):
    """That parser is the one on free-threaded Python, and takes a padded tag for an unknown field."""
    program = "import onnx, sys; sys.stdout.buffer.write(onnx.load(sys.argv[1]).SerializeToString())"
    environment = {**os.environ, "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    return subprocess.check_output([sys.executable, "-c", program, path], env=environment)


def test_align_puts_every_payload_on_its_alignment(path, tmp_path):
    types = [np.uint8, np.float16, np.float32, np.float64, np.int64, np.complex64, np.complex128]
    tensors = [
        helper.make_tensor("t" * length, helper.np_dtype_to_tensor_dtype(dtype), [size], np.ones(size, dtype), raw)
        for length in range(8)
        for dtype in types
        for size in (1, 15, 31, 1100)
        for raw in (True, False)
    ]
    inner = helper.make_graph([helper.make_node("Constant", [], ["c"], value=t) for t in tensors], "inner", [], [])
    model = helper.make_model(helper.make_graph([helper.make_node("If", [], [], g=inner)], "g", [], [], tensors))
    fastonnx.save(model, path)
    assert not all(numpy_helper.to_array(t).flags.aligned for t in fastonnx.iter_tensors(fastonnx.load(path)))
    for source in (model, fastonnx.load(path)):
        fastonnx.save(source, path, align=True)
        assert all(numpy_helper.to_array(t).flags.aligned for t in fastonnx.iter_tensors(fastonnx.load(path)))
        assert onnx.load(path).SerializeToString() == model.SerializeToString()
    fastonnx.save(fastonnx.load(path), tmp_path / "again.onnx", align=True)
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()
    assert read_by_pure_python_protobuf(path) == model.SerializeToString()


@pytest.mark.parametrize("length", range(8))
@pytest.mark.parametrize(
    "fields",
    [
        pytest.param(b"\x4a\x08" + bytes(range(8)) + b"\x10\x07", id="type after payload"),
        pytest.param(b"\x10\x07\xca\x80\x00\x08" + bytes(range(8)), id="padded tag", marks=needs_compiled_protobuf),
    ],
)
def test_align_takes_any_encoding_of_a_tensor(fields, length, path):
    tensor = b"\x42" + bytes([length]) + b"t" * length + b"\x08\x01" + fields
    graph = b"\x2a" + bytes([len(tensor)]) + tensor
    encoded = b"\x3a" + bytes([len(graph)]) + graph
    fastonnx.save(fastonnx.load_from_string(encoded), path, align=True)
    assert numpy_helper.to_array(fastonnx.load(path).graph.initializer[0]).flags.aligned
    assert onnx.load(path) == onnx.load_from_string(encoded)
    assert b"\x4a\x08" + bytes(range(8)) in path.read_bytes()


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("extension", [".textproto", ".json", ".onnxtxt"])
def test_text_formats(extension, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {y = Add(x, w)}'
    )
    mine, theirs = tmp_path / f"mine{extension}", tmp_path / f"theirs{extension}"
    onnx.save(model, theirs)
    fastonnx.save(ours(model), mine)
    assert mine.read_bytes() == theirs.read_bytes()
    assert fastonnx.load(mine) == onnx.load(theirs)
    buffer = io.BytesIO()
    fastonnx.save(ours(model), buffer, extension[1:])
    assert buffer.getvalue() == theirs.read_bytes()


def test_text_with_external_data(loaded, tmp_path):
    path = tmp_path / "model.json"
    for _ in range(2):
        fastonnx.save(loaded, path, save_as_external_data=True, convert_attribute=True)
    assert entries(path)["raw"]["location"] == "model.json.data"
    assert values(onnx.load(path)) == values(loaded)


def test_binary_needs_no_onnx_and_text_says_that_it_does(tmp_path):
    script = """
import sys
sys.modules["onnx"] = sys.modules["google.protobuf"] = None
import fastonnx
model = fastonnx.helper.make_model(fastonnx.helper.make_graph([], "g", [], []))
fastonnx.save(model, sys.argv[1] + "/model.onnx")
fastonnx.save(model, sys.argv[1] + "/model.json")
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "install fastonnx with its 'onnx' extra" in result.stderr
    assert names(tmp_path) == ["model.onnx"]


@pytest.mark.parametrize("name", ["tensor.pb", "tensor.json"])
def test_save_tensor(name, loaded, tmp_path):
    fastonnx.save_tensor(loaded.graph.initializer[0], tmp_path / name)
    assert onnx.load_tensor(tmp_path / name) == network().graph.initializer[0]
    assert names(tmp_path) == [name]


def test_a_write_protected_file_is_not_replaced(path, monkeypatch):
    fastonnx.save(network(), path)
    path.chmod(0o444)
    if os.name == "posix" and os.geteuid() == 0:  # root may write to anything, so answer as for the file's owner
        monkeypatch.setattr(
            os, "access", lambda name, mode: os.path.exists(name) and bool(os.stat(name).st_mode >> 6 & mode)
        )
    with pytest.raises(PermissionError):
        fastonnx.save(network(10), path)
    assert contents(path.parent) == {path.name: network().SerializeToString()}


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("data_type", onnx.TensorProto.DataType.values()[1:])
def test_onnxtxt_keeps_a_tensor_or_is_refused(data_type, tmp_path):
    array = np.array(["a", "b"], object) if data_type == onnx.TensorProto.STRING else np.ones(2)
    model = holding(w=array.astype(onnx.helper.tensor_dtype_to_np_dtype(data_type)))
    try:
        fastonnx.save(model, tmp_path / "m.onnxtxt")
    except fastonnx.FastOnnxError as error:
        assert "graph.initializer[0]" in str(error)
        with pytest.raises(onnx.parser.ParseError):
            onnx.parser.parse_model(onnx.printer.to_text(model))
    else:
        assert fastonnx.weights(tmp_path / "m.onnxtxt")["w"].tolist() == fastonnx.weights(model)["w"].tolist()


@pytest.mark.parametrize(
    ("lost", "edit"),
    [
        ("graph.sparse_initializer[0]", lambda model: model.graph.sparse_initializer.append(sparse("s", np.eye(2)))),
        ("training_info[0]", lambda model: model.training_info.add()),
        ("functions[0].attribute_proto[0]", lambda model: model.functions.add().attribute_proto.add(name="a", i=1)),
    ],
)
def test_onnxtxt_is_refused_where_it_would_drop_a_part(lost, edit, tmp_path):
    model = holding()
    edit(model)
    with pytest.raises(fastonnx.FastOnnxError, match=re.escape(lost)):
        fastonnx.save(model, tmp_path / "m.onnxtxt")
    assert names(tmp_path) == []


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_a_parser_error_is_short_and_keeps_its_place_and_cause():
    text = "<ir_version: 10> g () => () <float[9999] w = {" + "1.5," * 9998 + "1.5 2}> {}"
    with pytest.raises(fastonnx.DecodeError, match=r"form: '\[ParseError at position \(line: 1.*Expected") as caught:
        fastonnx.load_from_string(text, "onnxtxt")
    assert len(str(caught.value)) < 500


def test_a_file_is_not_a_folder(loaded, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        fastonnx.save(loaded, tmp_path / "file" / "model.onnx")
