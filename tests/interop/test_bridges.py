"""to_onnx, to_ir and to_onnxruntime."""

import gc
import inspect
import os
import tempfile

import numpy as np
import onnx
import onnx_ir
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx.numpy_helper import to_array

from support.mapped import are_views_of_one_place
from support.peers import HAS_ONNXRUNTIME, NO_ONNXRUNTIME, onnxruntime
from support.processes import in_subprocess
from support.saving import INPUT, network, ours, run
from support.server import Server
from support.weight_models import constant, declared, external, floats, holding, model_of, saved, sparse

EXTERNAL = {"save_as_external_data": True, "location": "data", "size_threshold": 0, "convert_attribute": True}


def stored(folder, kind):
    if kind == "memory":
        return ours(network())
    path = saved(network(), folder / "model.onnx", **({} if kind in ("inline", "read") else EXTERNAL))
    return fastonnx.load(path, load_external_data=kind != "references", mmap=kind != "read")


KINDS = ["memory", "inline", "read", "external", "references"]


def past_two_gibibytes(folder):
    """Three tables of 768 MiB in a sparse file. Their last rows are all 1, 2 and 3."""
    table = np.broadcast_to(np.float32(0), (3 << 16, 1024))
    with open(folder / "data", "wb") as file:
        for index in range(3):
            file.seek((index + 1) * table.nbytes - 4096)
            file.write(np.full(1024, index + 1, np.float32))
    nodes = [helper.make_node("Gather", [f"table{i}", "row"], [f"row{i}"]) for i in range(3)]
    nodes.append(helper.make_node("Sum", ["row0", "row1", "row2"], ["sum"]))
    tables = [external(f"table{i}", table, "data", i * table.nbytes) for i in range(3)]
    model = model_of(nodes, tables, [declared("row", (), TensorProto.INT64)], [declared("sum", [1024])])
    return fastonnx.load(saved(model, folder / "model.onnx"))


@pytest.mark.parametrize("kind", KINDS)
def test_to_onnx_is_what_onnx_loads(tmp_path, kind):
    converted = fastonnx.to_onnx(stored(tmp_path, kind))
    expected = network() if kind == "memory" else onnx.load(tmp_path / "model.onnx", None, kind != "references")
    assert type(converted) is onnx.ModelProto
    assert converted == expected


def test_to_onnx_of_parts_and_of_large_edited_tensors():
    expected = model_of([constant("c", floats(600, 600))], [helper.make_tensor("t", 1, [300_000], floats(300_000))])
    model = ours(expected)
    for side in model, expected:
        side.graph.node[0].attribute[0].t.name = "renamed"
    assert fastonnx.to_onnx(model) == expected
    assert fastonnx.to_onnx(model.graph.node[0].attribute[0].t) == expected.graph.node[0].attribute[0].t
    assert fastonnx.to_onnx(fastonnx.TypeProto.Tensor(elem_type=1)) == onnx.TypeProto.Tensor(elem_type=1)
    assert fastonnx.to_onnx(fastonnx.MapProto()) == onnx.MapProto()
    with pytest.raises(TypeError, match="ONNX message"):
        fastonnx.to_onnx("model.onnx")


@pytest.mark.parametrize("kind", KINDS)
def test_to_ir_serializes_to_a_model_that_runs_the_same(tmp_path, kind):
    model = stored(tmp_path, kind)
    before, converted = model.SerializeToString(), fastonnx.to_ir(model)
    assert run(onnx_ir.to_proto(converted)) == run(network())
    for tensor in model.graph.initializer[:2]:
        value = converted.graph.initializers[tensor.name]
        assert are_views_of_one_place(value.const_value.numpy(), to_array(tensor))
        value.const_value.name = "renamed"
    assert model.SerializeToString() == before


def test_to_ir_equals_from_proto(backend_cases):
    for case in backend_cases[::12]:
        converted, expected = fastonnx.to_ir(ours(case.model)), onnx_ir.from_proto(case.model)
        assert str(converted.graph).count("\n") == str(expected.graph).count("\n")
        results = [onnx_ir.to_proto(model) for model in (converted, expected)]
        assert with_raw_tensors(results[0]) == with_raw_tensors(results[1]), case.name


def with_raw_tensors(model):
    model = ours(model)
    for tensor in fastonnx.iter_tensors(model):
        tensor.CopyFrom(fastonnx.numpy_helper.from_array(to_array(tensor), tensor.name))
    return model


def test_to_ir_keeps_every_type_and_every_place():
    types = set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}
    arrays = {
        f"t{number}": np.array([1, 0, 1, 1, 1]).astype(helper.tensor_dtype_to_np_dtype(number)) for number in types
    }
    model = holding(words=np.array(["a"], object), **arrays)
    model.graph.initializer.add(name="short", data_type=1, dims=[3], raw_data=b"1")
    model.graph.initializer[1].doc_string = "described"
    tensor = numpy_helper.from_array(floats(3), "t")
    tensor.metadata_props.add(key="k", value="v")
    model.graph.node.append(helper.make_node("F", [], ["out"], domain="local", many=[tensor, tensor]))
    defaults = [helper.make_attribute("default", tensor), helper.make_attribute("body", holding(w=floats(2)).graph)]
    body = [constant("c", floats(2))]
    model.functions.append(helper.make_function("local", "F", [], ["c"], body, model.opset_import, None, defaults))
    converted, expected = (onnx_ir.to_proto(each) for each in (fastonnx.to_ir(model), onnx_ir.from_proto(model)))
    assert converted.graph.initializer == expected.graph.initializer
    # from_proto's tensors are serialized with their metadata twice, so the original is the oracle for that one.
    expected.functions[0].attribute_proto[0].t.CopyFrom(tensor)
    assert converted.functions == expected.functions
    assert converted.graph.node[0].attribute[0].tensors[:] == [tensor, tensor]


def test_to_ir_does_not_drop_a_sparse_initializer():
    with pytest.raises(fastonnx.TensorError, match="sparse tensor 'diagonal'"):
        fastonnx.to_ir(model_of(sparse_initializer=[sparse("diagonal", np.eye(3))]))


def test_to_ir_needs_no_data_file_until_it_is_read(tmp_path):
    model = stored(tmp_path, "references")
    (tmp_path / "data").unlink()
    tensor = fastonnx.to_ir(model).graph.initializers["raw"].const_value
    with pytest.raises(fastonnx.ExternalDataError, match="does not exist"):
        tensor.numpy()


def output(session):
    return session.run(None, INPUT)[0].tolist()


def one_thread():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


@pytest.mark.parametrize("kind", KINDS)
def test_session_gives_the_outputs_of_the_file(tmp_path, kind):
    model = stored(tmp_path, kind)
    before = model.SerializeToString()
    assert output(fastonnx.to_onnxruntime(model)) == run(network())
    assert model.SerializeToString() == before
    expected = network(seed=9)
    for index, tensor in enumerate(model.graph.initializer):
        if index != 1:
            tensor.CopyFrom(expected.graph.initializer[index])
    assert output(fastonnx.to_onnxruntime(model)) == run(fastonnx.to_onnx(fastonnx.load_from_string(inlined(model))))


def test_session_takes_every_option_of_load(tmp_path):
    path = tmp_path / "model.bin"
    onnx.save(network(), path, format="json")
    assert output(fastonnx.to_onnxruntime(path, format="json")) == run(network())
    for name in list(inspect.signature(fastonnx.load).parameters)[1:]:
        with pytest.raises(TypeError, match=f"'{name}' is an option of `load`"):
            fastonnx.to_onnxruntime(ours(network()), **{name: None})


def inlined(model):
    fastonnx.load_external_data_for_model(model, "")
    return model.SerializeToString()


def test_session_from_the_hugging_face_cache(minilm):
    theirs = onnxruntime.InferenceSession(minilm, one_thread())
    feed = {value.name: np.ones((1, 8), np.int64) for value in theirs.get_inputs()}
    session = fastonnx.to_onnxruntime(minilm, sess_options=one_thread(), providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, feed)[0], theirs.run(None, feed)[0])


def test_past_two_gibibytes(tmp_path):
    model = past_two_gibibytes(tmp_path)
    assert set(fastonnx.to_onnxruntime(model).run(None, {"row": np.array(-1)})[0]) == {6}
    assert set(fastonnx.to_ir(model).graph.initializers["table2"].const_value.numpy()[-1]) == {3}


def test_session_with_large_weights_in_a_subgraph():
    model = network()
    branch = model.graph.node[-1].attribute[1].g
    branch.initializer.append(numpy_helper.from_array(np.zeros(5 << 20, np.float32), "large"))
    assert output(fastonnx.to_onnxruntime(model)) == run(network())


@pytest.mark.parametrize("kind", ["inline", "external"])
def test_bridges_from_a_url(tmp_path, kind):
    path = saved(network(), tmp_path / "model.onnx", **(EXTERNAL if kind == "external" else {}))
    with Server(tmp_path) as server:
        url = f"{server.url}/model.onnx"
        assert fastonnx.to_onnx(fastonnx.load(url)) == onnx.load(path)
        assert run(onnx_ir.to_proto(fastonnx.to_ir(url))) == run(network())
        assert output(fastonnx.to_onnxruntime(url)) == run(network())


def test_neighbouring_remote_weights_share_a_request(tmp_path):
    arrays = {f"w{index}": floats(1001, seed=index) for index in range(50)}
    model = holding(**arrays)
    model.graph.output.extend(declared(name, [1001]) for name in arrays)
    path = saved(model, tmp_path / "model.onnx", **EXTERNAL)
    with Server(tmp_path) as server:
        remote = fastonnx.load(f"{server.url}/model.onnx")
        server.reset()
        assert fastonnx.to_onnx(remote) == onnx.load(path)
        outputs = fastonnx.to_onnxruntime(remote).run(None, {})
        assert len(server.requests) <= 2
    gc.collect()
    np.testing.assert_array_equal(outputs, list(arrays.values()))


@pytest.mark.parametrize("load_external_data", [True, False])
def test_file_constants_become_constants(tmp_path, load_external_data):
    arrays = {"first": floats(1024), "second": floats(1024, seed=1)}
    (tmp_path / "data").write_bytes(b"".join(array.tobytes() for array in arrays.values()))
    nodes = [
        helper.make_node("FileConstant", [], [name], dtype=1, value=external("", array, "data", page))
        for page, (name, array) in enumerate(arrays.items())
    ]
    path = saved(model_of(nodes, outputs=[declared(name, [1024]) for name in arrays]), tmp_path / "model.onnx")
    model, expected = fastonnx.load(path, load_external_data=load_external_data), list(arrays.values())
    np.testing.assert_array_equal(fastonnx.to_onnxruntime(model).run(None, {}), expected)
    graph = fastonnx.to_ir(model).graph
    assert [(node.op_type, *node.attributes) for node in graph] == [("Constant", "value")] * 2
    np.testing.assert_array_equal([node.attributes["value"].value.numpy() for node in graph], expected)
    assert model.graph.node[0].op_type == "FileConstant"


def outlive_the_files(folder, kind):
    # Gather reads its table on every run, and folding Mul into Conv rewrites a weight.
    table, kernel = floats(512, 128), floats(128, 128, 1, seed=1)
    nodes = [
        helper.make_node("Gather", ["table", "rows"], ["rows_of_table"]),
        helper.make_node("Transpose", ["rows_of_table"], ["channels"], perm=[0, 2, 1]),
        helper.make_node("Conv", ["channels", "kernel"], ["convolved"]),
        helper.make_node("Mul", ["convolved", "scale"], ["y"]),
    ]
    weights = holding(table=table, kernel=kernel, scale=floats(128, 1)).graph.initializer
    original = model_of(nodes, weights, [declared("rows", [1, 3], TensorProto.INT64)], [declared("y", None)])
    path, feed = folder / "model.onnx", {"rows": np.array([[0, 300, 511]])}
    fastonnx.save(original, path, align=True, save_as_external_data=kind == "external")
    expected = onnxruntime.InferenceSession(original.SerializeToString()).run(None, feed)[0]
    model = fastonnx.load(path)
    sessions = [fastonnx.to_onnxruntime(model)]
    for file in folder.iterdir():
        file.write_bytes(b"overwritten")
    sessions.append(fastonnx.to_onnxruntime(model))
    np.testing.assert_array_equal(to_array(model.graph.initializer[1]), kernel)
    fastonnx.save(network(), path)
    model.Clear()
    del model
    gc.collect()
    for session in sessions:
        np.testing.assert_array_equal(session.run(None, feed)[0], expected)
        session.set_providers(["CPUExecutionProvider"])  # makes the session anew
        np.testing.assert_array_equal(session.run(None, feed)[0], expected)


@pytest.mark.parametrize("kind", ["inline", "external"])
@pytest.mark.skipif(not HAS_ONNXRUNTIME, reason=NO_ONNXRUNTIME)
def test_session_outlives_its_model_and_its_files(tmp_path, kind):
    in_subprocess(outlive_the_files, tmp_path, kind)


def test_session_options_apply_and_are_not_changed(tmp_path, capfd):
    options = one_thread()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = fastonnx.to_onnxruntime(network(), sess_options=options)
    assert session.get_session_options().get_session_config_entry("session.disable_prepacking") == "1"
    assert session.get_session_options().intra_op_num_threads == 1
    assert [str(path) for path in tmp_path.glob("profile*")] == [session.end_profiling()]
    del session
    assert run(tmp_path / "optimized.onnx") == run(network())
    options.optimized_model_filepath = ""
    other = onnxruntime.InferenceSession(saved(network(seed=1), tmp_path / "other.onnx", **EXTERNAL), options)
    np.testing.assert_allclose(output(other), run(network(seed=1)), atol=1e-5)
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(
    not (HAS_ONNXRUNTIME and hasattr(onnxruntime, "get_ep_devices")), reason="options hold providers from 1.23"
)
def test_options_with_providers_get_files_that_go_with_the_session(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    options = one_thread()
    options.add_provider_for_devices(onnxruntime.get_ep_devices()[:1], {})
    model = network()
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(5 << 20, np.float32), "large"))
    session = fastonnx.to_onnxruntime(model, sess_options=options)
    assert output(session) == run(network())
    assert os.listdir(tmp_path)
    del session
    gc.collect()
    assert not os.listdir(tmp_path)


def test_a_session_of_large_weights_can_be_made_anew(tmp_path):
    """Older releases of onnxruntime get these as temporary files."""
    arrays = {"first": floats(3 << 20), "second": floats(3 << 20, seed=1)}
    model = holding(**arrays)
    model.graph.output.extend(declared(name, [3 << 20]) for name in arrays)
    path = saved(model, tmp_path / "model.onnx", **EXTERNAL)
    options = one_thread()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = fastonnx.to_onnxruntime(fastonnx.load(path, load_external_data=False), sess_options=options)
    (tmp_path / "data").unlink()
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {}), list(arrays.values()))


def test_session_reads_no_file_outside_the_folder(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(16))
    (tmp_path / "inner").mkdir()
    path = tmp_path / "inner" / "model.onnx"
    path.write_bytes(model_of(initializers=[external("w", floats(4), "../secret", 0)]).SerializeToString())
    with pytest.raises(fastonnx.ExternalDataError, match="out of the model's folder"):
        fastonnx.to_onnxruntime(fastonnx.load(path, load_external_data=False))
