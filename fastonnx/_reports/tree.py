"""A model's nodes as a tree of modules, in which numbered blocks that are alike become one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from fastonnx._graph.holders import CONSTANT
from fastonnx._graph.indexes import Indexes
from fastonnx._reports.inventory import inventory
from fastonnx._reports.modules import MAX_NAME, Evidence, levels, placed
from fastonnx._reports.text import as_text, operator_text
from fastonnx._schema.messages import FunctionProto, GraphProto, ModelProto, NodeProto
from fastonnx._weights.mapping import Weights

MIN_UNDERSCORED = 3  # dense_1, dense_2 and dense_3 are a series, but ln_1 and ln_2 are two roles
_NUMBERED = re.compile(r"(|.*[._])(\d+)", re.DOTALL)


class Module:
    """One module, with what is in it and in none of its parts."""

    def __init__(self, name: str, parent: Module | None = None) -> None:
        self.name, self.parent = name, parent
        self.parts: dict[str, Module] = {}
        self.operators: Counter[str] = Counter()
        self.parameters = 0
        self.later_calls: set[str] = set()

    def part(self, name: str, calls_are_numbered: bool) -> Module:
        first, _, number = name.rpartition("_")
        if calls_are_numbered and number.isdigit() and first in self.parts:
            self.parts[first].later_calls.add(number)
            return self.parts[first]
        if name not in self.parts:
            self.parts[name] = Module(name, self)
        return self.parts[name]

    def lineage(self) -> list[Module]:
        """From the root down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def kind(self) -> frozenset[str]:
        """Equal for modules that are built alike: the names of their parts, or without parts, their operators."""
        if self.parts:
            return frozenset([_split(name)[0] for name in self.parts])
        return frozenset(self.operators.keys() - {CONSTANT})


def _split(name: str) -> tuple[str, int | None]:
    match = _NUMBERED.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


class Tree:
    """`nodes` has every node with its module: those of subgraphs, and those of each function once."""

    def __init__(self, model: ModelProto) -> None:
        self.root = Module("")
        self.evidence: Counter[Evidence] = Counter()
        self.nodes: list[tuple[NodeProto, Module]] = []
        for graph in model.graph._find(GraphProto):
            self._add(graph.node, self.root)
        for function in model.functions:
            self._add_function(function)
        self.module_of = {id(node): module for node, module in self.nodes}
        weights = Weights(model)
        if self.evidence["metadata"]:
            self._place_replaced_nodes(weights._indexes)
        for weight in inventory(weights):
            module = self.module_of.get(id(weight.reader.node), self.root) if weight.reader else self.root
            module.parameters += weight.parameters

    def _place_replaced_nodes(self, indexes: Indexes) -> None:
        """A quantizer's new nodes lack the old ones' metadata. Each goes into the module around its neighbours."""
        for place, (node, module) in enumerate(self.nodes):
            if module is not self.root or node.metadata_props or not isinstance(scope := node._parent, GraphProto):
                continue
            index = indexes.of(scope)
            before = [scope.node[at] for at in map(index.maker, node.input) if at is not None]
            after = [reader for name in node.output for reader in index.readers(name)]
            sides = [{self.module_of.get(id(near), module) for near in side} - {module} for side in (before, after)]
            if all(sides):
                lineages = zip(*[near.lineage() for near in sides[0] | sides[1]], strict=False)
                home = [level[0] for level in lineages if len(set(level)) == 1][-1]
                operator = operator_text(node.domain, node.op_type)
                module.operators[operator] -= 1
                home.operators[operator] += 1
                self.nodes[place], self.module_of[id(node)] = (node, home), home
        self.root.operators = +self.root.operators  # without those that have all left

    def _add_function(self, function: FunctionProto) -> None:
        body = self.root.part(f"{as_text(function.name[:MAX_NAME])}()", False)
        for nodes in (function.node, *(graph.node for graph in function._find(GraphProto))):
            self._add(nodes, body)

    def _add(self, nodes: Iterable[NodeProto], top: Module) -> None:
        found: dict[str, Module] = {}
        # Some tools put all constants first, so it is the other nodes that tell the order of the modules.
        for node in sorted(nodes, key=lambda node: node.op_type == CONSTANT):
            name, evidence = placed(node)
            if name not in found:
                # The TorchScript exporter, whose names start with a slash, names a second call of `relu` `relu_1`.
                calls_are_numbered = as_text(node.name[:1]) == "/"
                found[name] = top
                for level in levels(name):
                    found[name] = found[name].part(level, calls_are_numbered)
            self.evidence[evidence] += bool(name)
            found[name].operators[operator_text(node.domain, node.op_type)] += 1
            self.nodes.append((node, found[name]))


class Fold:
    """Modules that are shown as one: the copies of a block, or the same part of each copy."""

    def __init__(self, name: str, copies: list[Module], repeats: list[int]) -> None:
        """`repeats` says how many of the copies are in each copy of the parent."""
        self.name, self.copies, self.repeats = name, copies, repeats
        self.parts = list(_folded_parts(copies))
        own_nodes = sum([copy.operators.total() for copy in copies])
        self.nodes: int = own_nodes + sum([part.nodes for part in self.parts])
        self.parameters: int = sum([copy.parameters for copy in copies]) + sum([part.parameters for part in self.parts])
        if name and len(self.parts) == 1 and not own_nodes and set(repeats) == {1}:  # a mere container
            only = self.parts[0]
            self.name, self.copies, self.repeats = f"{name}.{only.name}", only.copies, only.repeats
            self.parts = only.parts

    @property
    def calls(self) -> int:
        return 1 + max([len(copy.later_calls) for copy in self.copies])

    def walk(self) -> Iterator[Fold]:
        yield self
        for part in self.parts:
            yield from part.walk()


def _folded_parts(parents: list[Module]) -> Iterator[Fold]:
    numbers: dict[str, set[int]] = {}
    for parent in parents:
        for stem, number in map(_split, parent.parts):
            if number is not None:
                numbers.setdefault(stem, set()).add(number)
    groups: dict[tuple[str, frozenset[str] | None], list[tuple[int, Module]]] = {}
    for place, parent in enumerate(parents):
        for name, part in parent.parts.items():
            stem, number = _split(name)
            in_series = number is not None and len(numbers[stem]) >= (MIN_UNDERSCORED if stem[-1:] == "_" else 2)
            groups.setdefault((stem, part.kind()) if in_series else (name, None), []).append((place, part))
    kinds = Counter([stem for stem, kind in groups if kind is not None])
    for (stem, kind), members in groups.items():
        copies, name = [part for _, part in members], stem
        if kind is not None:
            name += "*" if kinds[stem] == 1 else _numbers_text({_split(copy.name)[1] or 0 for copy in copies})
        counts = Counter([place for place, _ in members])
        yield Fold(name, copies, [*counts.values(), *[0] * (len(counts) < len(parents))])


def _numbers_text(numbers: set[int]) -> str:
    """Such as `3` or `{0,2-5}`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0])]
    texts = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    if len(texts) > 5:
        texts[3:-1] = ["..."]
    return texts[0] if len(numbers) == 1 else f"{{{','.join(texts)}}}"
