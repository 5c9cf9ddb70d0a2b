"""Which nodes and values of two graphs are the same ones, when an exporter's counters have shifted their names.

Pairs start at what is certain: the inputs, the outputs, and nodes that are one of a kind in both graphs. They spread
along the edges from there. This runs three times, asking first for equal weights, then for equal types and shapes,
and last only for the same operator.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import chain

from fastonnx._core.kernels.bulk_fields import strings_of
from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._graph.holders import Holder, holders_in, layout_of, value_of
from fastonnx._graph.scopes import Scope, output_names
from fastonnx._reports.text import as_text
from fastonnx._schema.messages import AttributeProto, GraphProto, NodeProto, SparseTensorProto
from fastonnx._weights.reading import raw_payload, read, stored_size
from fastonnx.errors import FastOnnxError

_SAMPLE = 256  # bytes at each end of a weight that stand for its content
_BY_CONTENT, _BY_LAYOUT, _BY_OPERATOR = _LEVELS = range(3)
_SUBGRAPHS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)

Fingerprint = tuple[Hashable, bytes | None]  # a weight's type and shape, and a sample of its bytes


class Gone(str):
    """What an old value is called if another value has its name now."""

    __slots__ = ()


def _gone(name: str, in_use: set[str]) -> Gone:
    name = as_text(name) + " (old)"
    while name in in_use:
        name += " (old)"
    in_use.add(name)
    return Gone(name)


def _fingerprint(holder: Holder) -> Fingerprint:
    layout = None
    with suppress(FastOnnxError):  # comparing the weights reports it
        value = value_of(holder)
        layout, payload = layout_of(value), raw_payload(value)
        if payload is None:
            array = read(value) if stored_size(value) <= _SAMPLE and not isinstance(value, SparseTensorProto) else None
            return layout, None if array is None or array.dtype == object else array.tobytes()
        if payload.size <= _SAMPLE:
            return layout, bytes(payload)
        if not payload.source.partial:  # a sample is not worth a request
            return layout, bytes(payload.part(0, _SAMPLE)) + bytes(payload.part(payload.size - _SAMPLE, _SAMPLE))
    return layout, None


def _attribute_key(attribute: AttributeProto) -> Hashable:
    is_large = attribute.type in _SUBGRAPHS or attribute.ByteSize() > 4 * _SAMPLE
    return attribute.name if is_large else attribute.SerializeToString()


class Node:
    """What matching reads of a node, once."""

    __slots__ = ("inputs", "kinds", "outputs", "partner", "proto")

    def __init__(self, proto: NodeProto, weights: dict[str, Fingerprint]) -> None:
        self.proto, self.inputs, self.outputs = proto, proto.input[:], proto.output[:]
        self.partner: Node | None = None
        operator = proto.domain, proto.op_type
        attributes = frozenset(map(_attribute_key, proto.attribute))
        prints = tuple(map(weights.get, self.inputs))
        layouts = tuple([each and each[0] for each in prints])
        # What two nodes must have in common, at each of the levels.
        self.kinds = hash((operator, attributes, prints)), hash((operator, attributes, layouts)), hash(operator)


class Side:
    """One of the two graphs. Its nodes leave out the Constants, which count as weights."""

    def __init__(self, scope: Scope) -> None:
        names, holders = holders_in(scope)
        self.weights = dict(zip(names, map(_fingerprint, holders), strict=True))
        skipped = set(map(id, holders))
        self._nodes = {id(node): Node(node, self.weights) for node in scope.node if id(node) not in skipped}
        self.nodes = list(self._nodes.values())
        self._index = GraphIndex(scope)
        self.inputs = strings_of(scope.input, "name") if isinstance(scope, GraphProto) else scope.input[:]
        self.outputs = output_names(scope)

    def names(self) -> set[str]:
        return {*self.inputs, *self.weights, *chain.from_iterable(node.outputs for node in self.nodes)}

    def _unpaired(self, protos: Iterable[NodeProto]) -> list[Node]:
        return [node for proto in protos if (node := self._nodes.get(id(proto))) and not node.partner]

    def readers(self, value: str) -> list[Node]:
        return self._unpaired(self._index.readers(value))

    def maker(self, value: str) -> list[Node]:
        position = self._index.maker(value)
        return [] if position is None else self._unpaired([self._index.scope.node[position]])


class _Matcher:
    def __init__(self, old: Side, new: Side, fixed: list[tuple[str, str]]) -> None:
        self.old, self.new = old, new
        self.values: dict[str, str] = {}  # {old name: new name}, one to one
        self._taken: set[str] = set()
        for pair in fixed:
            self._pair_values(*pair)
        self._level = _BY_CONTENT
        self._to_visit: deque[tuple[list[Node], list[Node]]] = deque()  # unpaired nodes that lie in the same place
        self._in_doubt: deque[tuple[list[Node], list[Node]]] = deque()  # several of one kind
        self._pairs: list[tuple[Node, Node]] = []

    def _pair_values(self, old: str, new: str) -> None:
        if old and new and old not in self.values and new not in self._taken:
            self.values[old] = new
            self._taken.add(new)

    def _look_around(self, old: Node, new: Node) -> None:
        for before, after in zip(old.outputs, new.outputs, strict=False):
            if olds := self.old.readers(before):
                self._to_visit.append((olds, self.new.readers(after)))
        for before, after in zip(old.inputs, new.inputs, strict=False):
            if before not in self.values and before not in self.old.weights and (olds := self.old.maker(before)):
                self._to_visit.append((olds, self.new.maker(after)))

    def _pair(self, old: Node, new: Node) -> None:
        old.partner, new.partner = new, old
        self._pairs.append((old, new))
        for before, after in zip(old.outputs, new.outputs, strict=False):
            self._pair_values(before, after)
        self._look_around(old, new)

    def _visit(self, olds: list[Node], news: list[Node], *, by_order: bool) -> None:
        """Pair the nodes that are alone of their kind on both sides. With `by_order`, keep the others for later."""
        groups: defaultdict[int, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((olds, news)):
            for node in nodes:
                if not node.partner:
                    groups[node.kinds[self._level]][side].append(node)
        for befores, afters in groups.values():
            if len(befores) == len(afters) == 1:
                self._pair(befores[0], afters[0])
            elif befores and afters and by_order:
                self._in_doubt.append((befores, afters))

    def _agreement(self, old: Node, new: Node) -> int:
        return sum(self.values.get(before) == after for before, after in zip(old.inputs, new.inputs, strict=False))

    def _spread(self) -> None:
        while self._to_visit or self._in_doubt:
            if self._to_visit:
                self._visit(*self._to_visit.popleft(), by_order=True)
                continue
            # Nothing certain is left, so one guess is made: by the inputs, and then by the order of the nodes.
            olds, news = self._in_doubt[0]
            for nodes in (olds, news):
                while nodes and nodes[-1].partner:
                    nodes.pop()
            if not olds or not news:
                self._in_doubt.popleft()
                continue
            near = (node for node in reversed(news[-8:]) if not node.partner)
            self._pair(olds[-1], max(near, key=lambda node: self._agreement(olds[-1], node)))

    def _pair_weights(self) -> None:
        olds, news = self.old.weights, self.new.weights
        read_alike = [
            (before, after)
            for old, new in self._pairs
            for before, after in zip(old.inputs, new.inputs, strict=False)
            if before in olds and after in news
        ]
        for before, after in read_alike:
            if olds[before] == news[after]:
                self._pair_values(before, after)
        for before, after in read_alike:
            if olds[before][0] == news[after][0]:
                self._pair_values(before, after)

    def run(self) -> dict[str, str]:
        fixed = list(self.values.items())
        for self._level in _LEVELS:
            for before, after in fixed:
                self._to_visit.append((self.old.readers(before), self.new.readers(after)))
                self._to_visit.append((self.old.maker(before), self.new.maker(after)))
            if all(node.partner for node in self.old.nodes) or all(node.partner for node in self.new.nodes):
                break
            for pair in self._pairs[:]:
                self._look_around(*pair)
            if self._level != _BY_OPERATOR:
                self._visit(self.old.nodes, self.new.nodes, by_order=False)
            self._spread()
        self._pair_weights()
        return self.values


def _differences(old: Side, new: Side, renamed: dict[str, str]) -> int:
    """About how many changes a report would list, if old values had these new names."""
    afters = {tuple(node.outputs): node for node in new.nodes}
    alike = 0
    for node in old.nodes:
        other = afters.get(tuple([renamed.get(name, name) for name in node.outputs]))
        if other and node.kinds[_BY_LAYOUT] == other.kinds[_BY_LAYOUT]:
            alike += [renamed.get(name, name) for name in node.inputs] == other.inputs
    alike += sum(new.weights.get(renamed.get(name, name)) == content for name, content in old.weights.items())
    return len(old.nodes) + len(old.weights) + len(new.nodes) + len(new.weights) - 2 * alike


def new_names(old: Scope, new: Scope, outer: dict[str, str], *, is_subgraph: bool) -> dict[str, str]:
    """{old name: new name} for each value whose name has changed. Where the names as they are fit as well, none has.

    `outer` is the same for the graphs around. Callers know a model's inputs and outputs by name, so those keep theirs.
    """
    has_same_nodes = old.node == new.node
    if has_same_nodes and not outer:
        return {}
    # Only the names that it reads from around it, so that a subgraph costs its own size.
    free = {name: outer.get(name, name) for name in GraphIndex(old).free_names()}
    if has_same_nodes and outer.keys().isdisjoint(free):
        return {}
    before, after = Side(old), Side(new)
    own, theirs = before.names(), after.names()
    in_use = {*own, *theirs, *free.values()}
    # A value of the new graph's own hides an outer one of that name.
    free = {name: _gone(other, in_use) if other in theirs else other for name, other in free.items()}
    outer = {name: other for name, other in free.items() if name != other}
    if (by_name := _differences(before, after, outer)) == 0:
        return outer
    if is_subgraph:
        places = chain(zip(before.inputs, after.inputs, strict=False), zip(before.outputs, after.outputs, strict=False))
        fixed = [(name, other) for name, other in places if name in own and other in theirs]
    else:
        fixed = [(name, name) for name in (*before.inputs, *before.outputs, *after.inputs, *after.outputs)]
    paired = _Matcher(before, after, fixed).run()
    # An old value without a partner keeps its name, unless that now belongs to another.
    taken = set(paired.values())
    gone = {name: _gone(name, in_use) for name in own - paired.keys() if name in taken and name in theirs}
    renamed = outer | gone | {name: partner for name, partner in paired.items() if name != partner}
    return renamed if _differences(before, after, renamed) < by_name else outer
