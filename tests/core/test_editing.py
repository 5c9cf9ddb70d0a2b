"""The same drawn edits on a fastonnx message and an onnx one, with children held across them."""

import copy
import pickle
import random
import warnings

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor as F
from hypothesis import given, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import fastonnx

from support.mapped import are_views_of_one_place
from support.oracle import SAMPLE, assert_same, comparable, our_class, their_class
from support.peers import needs_compiled_protobuf
from support.strategies import Draws, encodings
from support.wire import delimited

VALID = {
    F.TYPE_STRING: ["", "a", "b", "naïve", b"bytes", "x" * 2000],
    F.TYPE_BYTES: [b"", b"a", b"\xff", b"y" * 5000],
    F.TYPE_FLOAT: [0.0, 0.1, 1e39, 3, True, np.float32(2.5)],
    F.TYPE_DOUBLE: [0.0, 0.1, 1e300, 3],
    F.TYPE_ENUM: [0, 1, "EXTERNAL", "INTS"],
}
INTEGERS = [0, 1, 2, 300, -1, 2**31, 2**63, np.int8(5)]
INVALID = [None, 1.5, True, "text", b"\xff", 2**64, -(2**63) - 1, 99, "\ud800", [1], bytearray(b"a")]


def scalar(rng, field):
    return rng.choice(INVALID if rng.random() < 0.1 else VALID.get(field.type, INTEGERS))


def canonical(rng, descriptor):
    return their_class(descriptor).FromString(rng.draw(encodings(descriptor, 2))).SerializeToString()


def pick(rng, actions, subject):
    action = rng.choice(actions)
    note(f"line {action.__code__.co_firstlineno} on {subject}")
    return action


def outcome(action, side):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return action(side), None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        return None, type(error)


def contains(outer, inner):
    while inner is not None and inner is not outer:
        inner = inner._parent
    return inner is outer


class Edits(RuleBasedStateMachine):
    """Each action takes a side: 0 for fastonnx and 1 for onnx."""

    @initialize(drawn=st.data())
    def load(self, drawn):
        rng = Draws(drawn.draw)
        data = rng.choice([b"", SAMPLE.read_bytes(), canonical(rng, onnx.ModelProto.DESCRIPTOR)])
        self.messages = [(fastonnx.load_from_string(data), onnx.load_from_string(data))]
        self.containers = []

    def both(self, action):
        (ours, our_error), (theirs, their_error) = outcome(action, 0), outcome(action, 1)
        assert our_error is their_error
        if isinstance(ours, fastonnx._core.message.api.Message):
            assert [pair[0] is ours for pair in self.messages] == [pair[1] is theirs for pair in self.messages]
            self.messages.append((ours, theirs))
        else:
            assert comparable(ours) == comparable(theirs)

    def argument(self, rng, descriptor, target):
        """A message of this type: one that is held, or a new one, of either library."""
        held = [pair for pair in self.messages if pair[1].DESCRIPTOR is descriptor]
        # protobuf crashes on a copy between a message and its ancestor, or copies it half changed
        held = [pair for pair in held if not contains(pair[0], target) and not contains(target, pair[0])]
        if held and rng.random() < 0.6:
            return rng.choice(held)
        data = canonical(rng, descriptor)
        first = our_class(descriptor) if rng.random() < 0.7 else their_class(descriptor)
        return first.FromString(data), their_class(descriptor).FromString(data)

    @rule(drawn=st.data())
    def descend(self, drawn):
        rng = Draws(drawn.draw)
        pair = rng.choice(self.messages)
        for _ in range(rng.randint(1, 5)):
            fields = [field for field in pair[1].DESCRIPTOR.fields if field.message_type or field.is_repeated]
            if not fields:
                break
            filled = [field for field, _ in pair[1].ListFields() if field in fields]
            field = rng.choice(filled if filled and rng.random() < 0.7 else fields)
            owner, pair = pair[0], tuple(getattr(message, field.name) for message in pair)
            if field.is_repeated:
                if not (field.message_type and pair[1] and rng.random() < 0.6):
                    self.containers.append((*pair, field, owner))
                    return
                index = rng.randrange(len(pair[1]))
                pair = pair[0][index], pair[1][index]
        self.both(lambda side: pair[side])

    @rule(drawn=st.data())
    def assign(self, drawn):
        rng = Draws(drawn.draw)
        pair = rng.choice(self.messages)
        field = rng.choice(pair[1].DESCRIPTOR.fields)
        value = scalar(rng, field)
        if outcome(lambda _: setattr(type(pair[1])(), field.name, value), 1)[1]:
            pair = type(pair[0])(), type(pair[1])()  # protobuf makes a stub real even if the write fails
        note(f"{field.full_name} = {value!r}")
        self.both(lambda side: setattr(pair[side], field.name, value))

    @rule(drawn=st.data())
    def call_message(self, drawn):
        rng = Draws(drawn.draw)
        pair = rng.choice(self.messages)
        descriptor = pair[1].DESCRIPTOR
        name = rng.choice([*descriptor.fields_by_name, *descriptor.oneofs_by_name])
        other, data = self.argument(rng, descriptor, pair[0]), canonical(rng, descriptor)
        actions = [
            lambda side: pair[side].ClearField(name),
            lambda side: pair[side].HasField(name),
            lambda side: pair[side].Clear(),
            lambda side: pair[side].SetInParent(),
            lambda side: pair[side].CopyFrom(other[side]),
            lambda side: pair[side].MergeFrom(other[side]),
            lambda side: pair[side].MergeFromString(data),
            lambda side: pair[side].ParseFromString(data),
            lambda side: pair[side].DiscardUnknownFields(),
            lambda side: pair[side] == other[side],
            lambda side: copy.deepcopy(pair[side]),
            lambda side: pickle.loads(pickle.dumps(pair[side])),
        ]
        self.both(pick(rng, actions, f"{descriptor.name}, with name={name!r}"))

    @rule(drawn=st.data())
    def call_container(self, drawn):
        rng = Draws(drawn.draw)
        for _ in range(rng.randint(1, 6) if self.containers else 0):
            *pair, field, owner = rng.choice(self.containers[-3:])
            self.both(self.container_action(rng, pair, field, owner))

    def container_action(self, rng, pair, field, owner):
        size = len(pair[1])
        index = rng.randint(-size - 1, size + 1)
        part = slice(rng.choice([None, index]), rng.choice([None, rng.randint(-2, size)]), rng.choice([None, 2, -1]))
        if not range(size)[part]:  # protobuf corrupts its heap when it deletes some empty slices
            part = slice(None)
        if field.message_type:
            items = [self.argument(rng, field.message_type, owner) for _ in range(rng.randint(1, 3))]
            key = lambda message: message.ByteSize()  # noqa: E731
        else:
            values = [scalar(rng, field) for _ in range(rng.randint(1, 3))]
            fresh = getattr(their_class(field.containing_type)(), field.name)
            if outcome(lambda _: fresh.extend(values), 1)[1] and not size:
                return lambda side: len(pair[side])  # as in `assign`
            items, key = [(value, value) for value in values], repr
        actions = [
            lambda side: pair[side].append(items[0][side]),
            lambda side: pair[side].insert(index, items[0][side]),
            lambda side: pair[side].extend([item[side] for item in items]),
            lambda side: pair[side].extend([]),
            lambda side: pair[side].reverse(),
            lambda side: items[0][side] in pair[side],
            lambda side: pair[side][index],
            lambda side: pair[side].__delitem__(slice(None)),
        ]
        if field.type != F.TYPE_STRING or bytes not in map(type, pair[1]):  # protobuf cannot sort invalid UTF-8
            actions.append(lambda side: pair[side].sort(key=key))
        if size:
            actions += [
                lambda side: pair[side].pop(index),
                lambda side: pair[side].remove(items[0][side]),
                lambda side: pair[side].__delitem__(index),
                lambda side: pair[side].__delitem__(part),
                lambda side: pair[side].__setitem__(index % size, items[0][side]),
            ]
        if field.message_type:
            actions.append(lambda side: pair[side].add())
        elif size and not outcome(lambda _: fresh.extend(values), 1)[1]:
            actions.append(lambda side: pair[side].__setitem__(slice(part.start, None), values))
        return pick(rng, actions, f"{field.full_name}, with {index=}, {part=}")

    @rule(drawn=st.data())
    def let_go(self, drawn):
        rng = Draws(drawn.draw)
        if len(self.messages) > 1:
            del self.messages[rng.randrange(1, len(self.messages))]
        if self.containers:
            del self.containers[rng.randrange(len(self.containers))]

    @invariant()
    def agree(self):
        assert_same(*self.messages[0])
        for ours, theirs in self.messages:
            assert ours.SerializeToString() == theirs.SerializeToString()
            assert ours.ByteSize() == theirs.ByteSize()
        for ours, theirs, field, _ in self.containers:
            show = (lambda item: item.SerializeToString()) if field.message_type else comparable
            assert [show(item) for item in ours] == [show(item) for item in theirs]


TestEdits = needs_compiled_protobuf(Edits.TestCase)
TestEdits.settings = settings(max_examples=150, stateful_step_count=40)


def test_extending_by_nothing_makes_a_scalar_shape():
    ours, theirs = fastonnx.TypeProto(), onnx.TypeProto()
    for message in ours, theirs:
        message.tensor_type.shape.dim.extend([])
    assert ours.tensor_type.HasField("shape")
    assert_same(ours, theirs)


def test_copy_of_an_ancestor():
    model = fastonnx.load(SAMPLE)
    before = copy.deepcopy(model.graph)
    inner = model.graph.node[1].attribute[0].g
    inner.CopyFrom(model.graph)
    assert model.graph.node[1].attribute[0].g == before


def test_constructors_take_messages_of_either_library_and_dicts():
    def build(lib):
        nodes = [onnx.helper.make_node("Relu", ["x"], ["y"], alpha=1.0), lib.NodeProto(name="n"), {"op_type": "Add"}]
        return lib.ModelProto(graph={"node": nodes, "name": None}, opset_import=[], ir_version=np.int64(9))

    assert build(fastonnx).SerializeToString() == build(onnx).SerializeToString()
    with pytest.raises(ValueError, match='no "nodes" field'):
        fastonnx.GraphProto(nodes=[])
    with pytest.raises(TypeError, match="Expected a NodeProto"):
        fastonnx.GraphProto(node=[fastonnx.TensorProto()])


def test_a_failed_write_changes_nothing():
    model = fastonnx.load(SAMPLE)
    with pytest.raises(TypeError):
        model.graph.node[0].input.extend(["a", 1])
    with pytest.raises(TypeError):
        model.graph.node.extend([fastonnx.NodeProto(), 1])
    with pytest.raises(fastonnx.DecodeError):
        model.ParseFromString(b"\xff")
    assert model.SerializeToString() == SAMPLE.read_bytes()


def test_copies_share_payloads(minilm):
    model = fastonnx.load(minilm)
    large = np.argmax([tensor.ByteSize() for tensor in model.graph.initializer])  # a small array is a copy
    model.graph.initializer[large].name = "renamed"
    other = fastonnx.GraphProto()
    other.initializer.extend(model.graph.initializer)
    first = fastonnx.numpy_helper.to_array(model.graph.initializer[large])
    for graph in (copy.deepcopy(model).graph, other):
        assert are_views_of_one_place(fastonnx.numpy_helper.to_array(graph.initializer[large]), first)


def test_long_runs_of_edits_match_a_list():
    rng, graph, expected = random.Random(0), fastonnx.GraphProto(), []
    for step in range(4000):
        index = rng.randint(0, len(expected))
        if rng.random() < 0.6 or index == len(expected):
            graph.node.insert(index, fastonnx.NodeProto(name=str(step)))
            expected.insert(index, graph.node[index])
        else:
            assert graph.node.pop(index) is expected.pop(index)
    assert all(node is held for node, held in zip(graph.node, expected, strict=True))


@pytest.mark.parametrize(("field", "data_type"), [("float_data", 1), ("double_data", 11)])
def test_copies_of_new_floats_share_them_and_stay_independent(field, data_type):
    values = list(range(5000))
    original = fastonnx.TensorProto(dims=[5000], data_type=data_type, **{field: values})
    first = fastonnx.GraphProto(initializer=[original])
    second = copy.deepcopy(first)
    assert np.shares_memory(*(fastonnx.numpy_helper.to_array(graph.initializer[0]) for graph in (first, second)))
    getattr(original, field)[0] = -1
    getattr(second.initializer[0], field)[1] = -2
    firsts = [getattr(tensor, field)[:2] for tensor in (original, first.initializer[0], second.initializer[0])]
    assert firsts == [[-1, 1], [0, 1], [0, -2]]
    expected = onnx.GraphProto(initializer=[{"dims": [5000], "data_type": data_type, field: values}])
    assert first.SerializeToString() == expected.SerializeToString()


@pytest.mark.parametrize("seed", range(3))
def test_edits_that_jump_about(seed):
    rng, names = random.Random(seed), [str(index) for index in range(300)]
    graph = fastonnx.GraphProto.FromString(onnx.GraphProto(node=[{"name": name} for name in names]).SerializeToString())
    nodes, held = graph.node, graph.node[::7]
    for step in range(4000):
        index, choice = rng.choice([rng.randrange(len(names))] * 9 + [len(names) - 1]), rng.random()
        if choice < 0.004:
            nodes.extend(nodes[index : index + 2])
            names += names[index : index + 2]
            del nodes[:2], names[:2]
        elif choice < 0.008:
            assert nodes[index]._path == f"node[{index}]"
        elif choice < 0.1:
            held.append(nodes.add(name=f"added{step}"))
            names.append(held[-1].name)
        elif choice < 0.5:
            nodes.insert(index, fastonnx.NodeProto(name=f"inserted{step}"))
            names.insert(index, f"inserted{step}")
        elif choice < 0.55:
            nodes[index].name = names[index] = f"renamed{step}"
        elif choice < 0.8:
            assert nodes.pop(index).name == names.pop(index)
        else:
            nodes.remove(fastonnx.NodeProto(name=names[index]))
            names.remove(names[index])
    assert [node.name for node in onnx.GraphProto.FromString(graph.SerializeToString()).node] == names
    assert all(node._parent is None or nodes[int(node._path[5:-1])] is node for node in held)


def test_scattered_edits_of_a_long_list_that_crowd_one_part_and_empty_another():
    rng, names = random.Random(0), [str(index) for index in range(20_000)]
    graph = fastonnx.GraphProto(node=[{"name": name} for name in names])
    nodes = graph.node
    for step in range(15_000):
        crowded, emptied = rng.randrange(15_000, 15_010), rng.randrange(2000, 2010)
        for index in (crowded, rng.choice([0, len(names), rng.randrange(len(names))]))[: 1 + (step % 8 == 0)]:
            nodes.insert(index, fastonnx.NodeProto(name=f"{step} {index}"))
            names.insert(index, f"{step} {index}")
        for index in (emptied, rng.choice([0, -1, rng.randrange(len(names) - 1)]))[: 1 + (step % 8 == 0)]:
            assert nodes.pop(index).name == names.pop(index)
        if step % 3000 == 0:
            assert [node.name for node in nodes] == names
    assert [node.name for node in onnx.GraphProto.FromString(graph.SerializeToString()).node] == names


@needs_compiled_protobuf
@settings(max_examples=100)
@given(st.lists(encodings(onnx.NodeProto.DESCRIPTOR, 1), min_size=1, max_size=5))
def test_one_string_of_each_message_in_a_held_list(nodes):
    data = b"".join(delimited(1, node) for node in nodes) * 10
    ours, theirs = fastonnx.GraphProto.FromString(data), onnx.GraphProto.FromString(data)
    held = ours.node[:]
    assert [len(node.input) for node in held[:10]] == [len(node.input) for node in theirs.node[:10]]
    assert [node.op_type for node in held] == [node.op_type for node in theirs.node]
    assert [node.name for node in held] == [node.name for node in theirs.node]


@needs_compiled_protobuf
@settings(max_examples=40)
@given(st.lists(encodings(onnx.NodeProto.DESCRIPTOR, 1), min_size=1, max_size=30))
def test_a_search_finds_any_spelling(nodes):
    respelled = [onnx.NodeProto.FromString(node).SerializeToString() for node in nodes]
    data = b"".join(delimited(1, encoding) for encoding in nodes + respelled)
    ours, theirs = fastonnx.GraphProto.FromString(data).node, list(onnx.GraphProto.FromString(data).node)
    for node in theirs:
        assert ours.index(node) == theirs.index(node)
