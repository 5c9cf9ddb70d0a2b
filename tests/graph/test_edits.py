"""`fastonnx.graph`: its answers and edits, with onnx's checker and onnxruntime as the judges."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fastonnx

from support.oracle import SAMPLE
from support.peers import onnxruntime
from support.weight_models import FLAG, branch, constant, declared, floats, model_of, saved, sparse

X = np.float32([-1, 2])


def node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs.split(), outputs.split(), f"make_{outputs.split()[0]}", **attributes)


def choice(output, then_nodes, initializers=()):
    """An If whose `then` branch gives the last node's output, and whose `else` branch gives x."""
    then = branch("then", then_nodes, then_nodes[-1].output[0], initializers, [2])
    other = branch("else", [node("Identity", "x", f"{output}_else")], f"{output}_else", shape=[2])
    return node("If", "flag", output, then_branch=then, else_branch=other)


def tensor(name, values=(1, 2)):
    return numpy_helper.from_array(np.float32(values), name)


def graph_of(nodes, initializers=(), outputs="y", shape=(2,), **fields):
    ends = [declared("x", shape), FLAG], [declared(name, shape) for name in outputs.split()]
    return fastonnx.graph(model_of(nodes, initializers, *ends, **fields))


def results(graph, **inputs):
    """The outputs of a model that must be valid."""
    data = graph.model.SerializeToString()
    onnx.checker.check_model(data, full_check=not graph.model.graph.sparse_initializer)
    feed = inputs or {"x": X, "flag": np.array(True)}
    return [result.tolist() for result in onnxruntime.InferenceSession(data).run(None, feed)]


def names(messages):
    return [message.name for message in messages]


def shape(graph, value):
    tensor_type = graph.type_of(value).tensor_type
    return [dim.dim_param or dim.dim_value or None for dim in tensor_type.shape.dim] if "shape" in tensor_type else None


def refused(graph, error, text, edit, *arguments):
    before = copy.copy(graph.model)
    with pytest.raises(error, match=text):
        edit(*arguments)
    assert graph.model == before


@pytest.fixture
def graph():
    """y = (|x| * w if flag else x) + |x| + s, with a declared type, an annotation and a sharding that name values."""
    nodes = [node("Abs", "x", "a"), choice("b", [node("Mul", "a w", "t")]), node("Sum", "b a s", "y")]
    made = graph_of(
        nodes,
        [tensor("w"), tensor("scale", 1)],
        value_info=[declared("a", [2])],
        sparse_initializer=[sparse("s", np.float32([0, 10]))],
    )
    note = made.model.graph.quantization_annotation.add(tensor_name="a")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    made.model.configuration.add(name="pair", num_devices=2)
    made.node("make_y").device_configurations.add(configuration_id="pair").sharding_spec.add(tensor_name="a")
    return made


def test_questions(graph):
    assert graph.producer("a") is graph.model.graph.node[0] is graph.node("make_a")
    assert [graph.producer(name) for name in "xws"] == [None] * 3
    assert names(graph.consumers("a")) == ["make_t", "make_y"]
    assert graph.consumers("y") == []
    assert graph.node("make_t").op_type == "Mul"
    assert [shape(graph, name) for name in ("a", "w", "s", "scale")] == [[2], [2], [2], []]
    assert graph.type_of("b") is None
    for ask in (graph.producer, graph.consumers, graph.node):
        for name in ("", "typo"):
            refused(graph, KeyError, repr(name), ask, name)
    refused(graph, KeyError, "subgraph 'then_branch' of the 'If' node 'make_b'", graph.producer, "t")


def test_what_it_takes():
    for given in (SAMPLE, str(SAMPLE), SAMPLE.read_bytes(), onnx.load(SAMPLE), onnx.load(SAMPLE).graph):
        graph = pickle.loads(pickle.dumps(fastonnx.graph(given)))
        assert graph.producer("hidden").name == "activation"
        assert (graph.model is None) == isinstance(given, onnx.GraphProto)
    with pytest.raises(TypeError):
        fastonnx.graph(fastonnx.NodeProto())


def test_a_name_that_is_not_utf8_is_found_and_renamed():
    data = graph_of([node("Abs", "x", "odd"), node("Neg", "odd", "y")]).model.SerializeToString()
    graph = fastonnx.graph(data.replace(b"\x03odd", b"\x03\xff\xfe\xfd"))
    graph.rename({graph.model.graph.node[0].output[0]: "a"})
    assert names(graph.consumers("a")) == ["make_y"]
    assert results(graph) == [[-1, -2]]


def test_rename_reaches_every_place(graph):
    expected = results(graph)
    graph.rename({"a": "w", "w": "a", "s": "sparse", "scale": "step", "x": "in", "y": "out"})
    assert results(graph, **{"in": X, "flag": np.array(True)}) == expected
    main = graph.model.graph
    [note], [configuration] = main.quantization_annotation, main.node[2].device_configurations
    assert (note.tensor_name, note.quant_parameter_tensor_names[0].value) == ("w", "step")
    assert (names(main.value_info), names(main.output), configuration.sharding_spec[0].tensor_name) == (
        ["w"],
        ["out"],
        "w",
    )


@pytest.mark.parametrize(
    ("pairs", "error", "text"),
    [
        ({"b": "c", "a": "w"}, ValueError, "another value"),
        ({"a": "t"}, ValueError, "then_branch"),
        ({"a": "c", "b": "c"}, ValueError, "both"),
        ({"b": "c", "a": ""}, ValueError, "empty"),
        ({"b": "c", "typo": "d"}, KeyError, "typo"),
        ({"b": "c", "a": 3}, TypeError, "int"),
        ({"b": "c", "a": "\ud800"}, ValueError, "surrogate"),
    ],
)
def test_rename_refusals(graph, pairs, error, text):
    refused(graph, error, text, graph.rename, pairs)


def test_a_new_name_does_not_inherit_a_leftover_type(graph):
    graph.model.graph.value_info.append(declared("c", [7, 7]))
    graph.rename({"b": "c"})
    assert graph.type_of("c") is None


def test_a_subgraph_s_own_value_is_left_alone():
    graph = graph_of(
        [choice("b", [node("Mul", "x w", "t")], [tensor("w", [3, 3])]), node("Add", "b w", "y")], [tensor("w")]
    )
    assert names(graph.consumers("w")) == ["make_y"]
    refused(graph, ValueError, "has its own", graph.replace_uses, "x", "w")
    graph.rename({"w": "outer"})
    assert results(graph) == [[-2, 8]]


def test_editing_a_subgraph_and_a_function(graph):
    inner = fastonnx.graph(graph.node("make_t")._parent)
    refused(graph, ValueError, "around", inner.rename, {"t": "x"})
    refused(graph, ValueError, "not made until after", inner.replace_uses, "a", "y")
    inner.replace_uses("a", "x")
    assert names(graph.consumers("a")) == ["make_y"]
    assert results(graph) == [[0, 16]]

    body = [node("Neg", "p", "q"), node("Abs", "q", "unused"), node("Add", "q q", "r")]
    function = helper.make_function("local", "F", ["p"], ["r"], body, [helper.make_opsetid("", 21)])
    graph = graph_of([node("F", "x", "y", domain="local")], functions=[function])
    inner = fastonnx.graph(graph.model.functions[0])
    inner.rename({"p": "r", "r": "p"})
    inner.prune()
    inner.add_outputs("q")
    assert (inner.producer("r"), names(inner.consumers("q"))) == (None, ["make_r"])
    assert (len(graph.model.functions[0].node), graph.model.functions[0].output) == (2, ["p", "q"])
    graph.model.graph.node[0].output.append("second")
    assert results(graph) == [[2, -4]]


def test_training_follows_a_rename_and_keeps_what_it_uses():
    graph = graph_of(
        [node("Add", "x w", "y"), node("Neg", "w", "gradient")], [tensor("w"), tensor("rate"), tensor("v")]
    )
    step = graph.model.training_info.add(algorithm=branch("step", [node("Mul", "gradient rate", "next")], "next"))
    step.update_binding.add(key="w", value="next")
    refused(graph, ValueError, "training", graph.remove, graph.producer("gradient"))
    refused(graph, ValueError, "has a value", graph.rename, {"w": "next"})
    assert fastonnx.weights(graph.model).deduplicate() == {}
    graph.rename({"w": "weight", "gradient": "slope"})
    graph.prune()
    assert (step.update_binding[0].key, step.algorithm.node[0].input) == ("weight", ["slope", "rate"])
    assert (names(graph.model.graph.initializer), len(graph.model.graph.node)) == (["weight", "rate"], 2)


def test_bypassing_a_node(graph):
    absolute = graph.producer("a")
    refused(graph, ValueError, "read by the 'Mul' node 'make_t', the 'Sum' node 'make_y'", graph.remove, absolute)
    refused(graph, KeyError, "typo", graph.replace_uses, "a", "typo")
    graph.replace_uses("a", "x")
    graph.remove(absolute)
    main = graph.model.graph
    assert (len(main.value_info), len(main.quantization_annotation)) == (0, 0)
    assert main.node[1].device_configurations[0].sharding_spec[0].tensor_name == "x"
    assert results(graph) == [[-2, 16]]
    refused(graph, ValueError, "not in this graph", graph.remove, absolute)
    refused(graph, ValueError, "not in this graph", graph.remove, copy.copy(main.node[0]))
    refused(graph, ValueError, "an output", graph.remove, graph.producer("y"))
    refused(graph, ValueError, "an output of the subgraph", graph.remove, graph.node("make_t"))


def test_appended_nodes_take_their_place_after_a_value(graph):
    first = graph.model.graph.node.append(node("Neg", "a", "minus"))
    graph.model.graph.node.append(node("Add", "minus minus", "twice"))
    graph.replace_uses("a", "twice")
    assert graph.consumers("a") == [first]
    assert graph.model.graph.node[1] is first
    assert results(graph) == [[-4, -2]]


def test_nodes_that_read_each_other_go_together():
    graph = graph_of([node("Abs", "x", "a"), choice("b", [node("Neg", "a", "t")]), node("Neg", "x", "y")])
    graph.remove(graph.producer("a"), graph.producer("b"), graph.producer("a"))
    assert names(graph.model.graph.node) == ["make_y"]


def test_an_invalid_model_is_repaired():
    graph = graph_of([node("Neg", "lost", "y"), node("Abs", "x", "a"), node("Relu", "x", "a")])
    assert names(graph.consumers("lost")) == ["make_y"]
    graph.replace_uses("lost", "a")
    graph.remove(graph.producer("a"))
    graph.sort()
    assert results(graph) == [[0, -2]]


def test_sort(graph):
    expected, before = results(graph), graph.model.SerializeToString()
    graph.sort()
    assert graph.model.SerializeToString() == before
    graph.node("make_t").input[1] = "late"
    graph.node("make_t")._parent.node.append(node("Identity", "w", "late"))
    graph.model.graph.node.reverse()
    graph.sort()
    assert results(graph) == expected
    graph.producer("a").input[0] = "b"
    graph.node("make_t")._parent.node.reverse()
    refused(graph, ValueError, "cycle: the 'If' node 'make_b', the 'Abs' node 'make_a'", graph.sort)


def test_prune():
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    bodies = {"Dead": ("Abs", ""), "G": ("Neg", ""), "F": ("G", "local")}
    functions = [
        helper.make_function("local", name, ["p"], ["r"], [node(op, "p", "r", domain=domain)], opsets)
        for name, (op, domain) in bodies.items()
    ]
    inside = [node("Add", "a v", "dead"), node("Mul", "x w", "u"), node("F", "u", "t", domain="local")]
    nodes = [node("Dead", "x", "a", domain="local"), choice("y", inside, [tensor("inner")])]
    graph = graph_of(
        nodes,
        [tensor(name) for name in ("v", "w", "scale", "dead_scale")],
        functions=functions,
        value_info=[declared(name, [2]) for name in ("a", "w", "v", "stale")],
        sparse_initializer=[sparse("s", X)],
    )
    main = graph.model.graph
    main.input.append(declared("v", [2]))
    for name, scale in (("w", "scale"), ("v", "dead_scale")):
        main.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names.add(key="S", value=scale)
    graph.prune()
    assert sorted(fastonnx.weights(graph.model)) == ["scale", "w"]
    assert (names(main.input), names(main.value_info), names(graph.model.functions)) == (
        ["x", "flag"],
        ["w"],
        ["G", "F"],
    )
    assert [note.tensor_name for note in main.quantization_annotation] == ["w"]
    assert (names(main.node), names(graph.consumers("x"))) == (["make_y"], ["make_y_else", "make_u"])
    assert results(graph) == [[1, -4]]


def test_add_outputs():
    nodes = [node("Abs", "x", "a"), node("Shape", "a", "n"), node("Gelu", "a", "g", domain="com.microsoft")]
    graph = graph_of([*nodes, node("Neg", "a", "y")], [tensor("w")])
    graph.model.opset_import.add(domain="com.microsoft", version=1)
    refused(graph, KeyError, "typo", graph.add_outputs, "a", "typo")
    refused(graph, ValueError, "'g' cannot be inferred", graph.add_outputs, "a", "g")
    graph.add_outputs("n", "a", "y", "a", "w")
    assert results(graph) == [[-1, -2], [2], [1, 2], [1, 2]]


@pytest.fixture
def shaped():
    nodes = [node("Abs", "x", "a"), node("Neg", "w", "b"), node("Mul", "a b", "y")]
    made = graph_of(nodes, [tensor("w", [5])], shape=("batch", 2))
    made.model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    made.model.graph.input.append(declared("w", ["one"]))
    return fastonnx.graph(fastonnx.shape_inference.infer_shapes(made.model))


def test_set_shape_drops_what_it_makes_doubtful(shaped):
    shaped.set_shape("x", ["batch", 2])
    assert shape(shaped, "a") == ["batch", 2]
    shaped.set_shape("x", [np.int64(1), 3])
    assert [shape(shaped, name) for name in "xaby"] == [[1, 3], None, ["one"], [None, None]]
    assert shaped.type_of("x").tensor_type.shape.dim[0].denotation == "DATA_BATCH"
    assert results(shaped, x=np.ones((1, 3), "f"), flag=np.array(True)) == [[[-5] * 3]]
    shaped.set_shape("y", [1, "width"])
    assert [shape(shaped, name) for name in "xy"] == [[1, 3], [1, "width"]]
    shaped.set_shape("x", [1, 1, 2])
    assert results(shaped, x=np.ones((1, 1, 2), "f"), flag=np.array(True)) == [[[[-5, -5]]]]


def test_set_shape_reaches_into_subgraphs():
    graph = graph_of([choice("y", [node("Neg", "x", "t")])])
    graph.set_shape("x", [3])
    assert results(graph, x=np.ones(3, "f"), flag=np.array(True)) == [[-1] * 3]


def test_set_dims(shaped):
    shaped.set_dims({"batch": "one", "one": 1})
    assert [shape(shaped, name) for name in "xabw"] == [["one", 2], ["one", 2], [1], [1]]
    assert results(shaped, x=X[None], flag=np.array(True)) == [[[-5, -10]]]


@pytest.mark.parametrize(
    ("edit", "arguments", "error", "text"),
    [
        ("set_shape", ("a", [1]), KeyError, "no input or output"),
        ("set_shape", ("x", [1, -1]), ValueError, "no dimension"),
        ("set_shape", ("x", [1.5]), TypeError, "float"),
        ("set_shape", ("x", "batch"), TypeError, "a list"),
        ("set_shape", ("w", [2]), ValueError, "its initializer"),
        ("set_dims", ({"batch": 1, "one": 2},), ValueError, "its initializer"),
        ("set_dims", ({"batch": 1, "typo": 2},), KeyError, "typo"),
        ("set_dims", ({"": 1},), KeyError, "''"),
        ("set_dims", ({"batch": 1 << 63},), ValueError, "out of range"),
    ],
)
def test_shape_refusals(shaped, edit, arguments, error, text):
    refused(shaped, error, text, getattr(shaped, edit), *arguments)


def test_deduplicate_compares_bits_however_they_are_stored(tmp_path):
    values = floats(70_000)
    late, zeros = np.append(values[:-1], np.float32(0)), np.zeros(2, "f")
    arrays = {"w": values, "same": values, "late": late, "shaped": values[None], "ints": values.view("i4")}
    arrays |= {"zero": zeros, "minus": -zeros, "nan": zeros + np.nan, "nan2": zeros + np.nan}
    arrays |= {"words": np.array(["a", "b"]), "words2": np.array(["a", "b"]), "other": np.array(["ab", ""])}
    tensors = [
        numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)
        for name, array in arrays.items()
    ]
    tensors.append(helper.make_tensor("typed", 1, values.shape, values))
    nodes = [constant("node", values), helper.make_node("Constant", [], ["plain"], value_floats=[0.0, 0.0])]
    model = model_of(nodes, tensors, sparse_initializer=[sparse(*pair) for pair in (("s", X), ("s2", X), ("s3", -X))])
    weights = fastonnx.weights(saved(model, tmp_path / "m.onnx", save_as_external_data=True))
    merged = {"same": "w", "typed": "w", "node": "w", "plain": "zero", "nan2": "nan", "words2": "words", "s2": "s"}
    assert weights.deduplicate() == merged
    assert list(weights) == list(fastonnx.weights(weights.model))
    assert weights.deduplicate() == {}


def test_deduplicate_keeps_what_callers_see_and_reaches_into_subgraphs():
    large = floats(300)
    inside = [node("ReduceSum", "inner", "sum"), node("Sum", "sum small copy", "t")]
    nodes = [choice("b", inside, [tensor("inner", large), tensor("small")]), node("Sum", "b w default", "y")]
    tensors = [*map(tensor, ("default", "w", "copy", "shown")), tensor("outer", large)]
    graph = graph_of(nodes, tensors, "y shown", value_info=[declared("copy", [2])])
    graph.model.graph.input.append(declared("default", [2]))
    expected = results(graph)
    assert fastonnx.weights(graph.model).deduplicate() == {"copy": "w", "inner": "outer"}
    assert (results(graph), graph.type_of("copy")) == (expected, None)


def test_deduplicate_of_a_subgraph_s_copy_by_the_same_name():
    inside = [node("ReduceMax", "w", "top"), node("Add", "top x", "t")]
    graph = graph_of([choice("y", inside, [tensor("w", np.arange(300))])], [tensor("w", np.arange(300))])
    assert fastonnx.weights(graph.model).deduplicate() == {"w#2": "w"}
    assert results(graph) == [[298, 301]]


def test_deduplicate_keeps_the_constant_that_comes_first_now():
    graph = graph_of([constant("c", X), constant("d", X), node("Neg", "d", "e"), node("Add", "c e", "y")])
    weights = fastonnx.weights(graph.model)
    graph.model.graph.node.sort(key=lambda node: "decy".index(node.output[0]))
    assert weights.deduplicate() == {"c": "d"}
    assert results(graph) == [[0, 0]]


def test_deduplicate_in_a_model_that_lists_its_initializers_as_inputs():
    graph = graph_of([node("Sum", "x v w", "y")], map(tensor, "vw"))
    graph.model.ir_version, graph.model.opset_import[0].version = 3, 8
    graph.model.graph.input.extend([declared(name, [2]) for name in "vw"])
    assert fastonnx.weights(graph.model).deduplicate() == {"w": "v"}
    assert results(graph) == [[1, 6]]


def test_deduplicate_of_sparse_zeros_that_have_no_indices():
    graph = graph_of([node("Sum", "x v w", "y")])
    for name in "vw":
        graph.model.graph.sparse_initializer.add(dims=[2], values={"name": name, "data_type": 1, "dims": [0]})
    assert fastonnx.weights(graph.model).deduplicate() == {"w": "v"}
    assert graph.model.graph.node[0].input == ["x", "v", "v"]


def test_users_of_many_weights_share_a_long_name():
    inputs = [f"w{index}" for index in range(50)]
    weights = fastonnx.weights(model_of([helper.make_node("Sum", inputs, ["y"], "n" * 10_000)], map(tensor, inputs)))
    users = [ref.users for ref in weights.refs()]
    assert len({id(user.name) for (user,) in users}) == 1
    weights.model.graph.node[0].name = "short"
    assert weights.ref("w7").users == (("Sum", "short"),)
