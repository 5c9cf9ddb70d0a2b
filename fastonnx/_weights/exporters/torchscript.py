"""The TorchScript exporter keeps a parameter's name unless it folds it, and names nodes after the modules called.

The transposed weight of `blocks.0.up` is `onnx::MatMul_733`, read by the node `/blocks/blocks.0/up/MatMul`. The *scope*
`/blocks/blocks.0/up` is the stack of calls: it lacks containers that are not called, such as a ModuleDict, and a second
call has `_1` at its end.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict

from fastonnx._core.kernels.bulk_fields import strings_of
from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._schema.messages import GraphProto, NodeProto, TensorProto
from fastonnx._weights.exporters import Use

Path = tuple[str, ...]

_FOLDED_MATRIX = re.compile(r"onnx::MatMul_\d+")
_GENERATED = re.compile(r"\d+$|_v_\d+$|/|\w+::")
_REPEAT = re.compile(r"_\d+$")
_MAX_SCOPE = 1000  # characters


def _scope_of(node_name: str | bytes) -> str | None:
    is_scoped = isinstance(node_name, str) and node_name.startswith("/") and len(node_name) <= _MAX_SCOPE
    return str(node_name).rpartition("/")[0] if is_scoped else None


def _step(scope: str) -> tuple[str, Path]:
    """A scope's parent, and what it adds to the parent's path. An item repeats its container: `blocks/blocks.0`."""
    parent, _, own = scope.rpartition("/")
    container = parent.rpartition("/")[2]
    if container and re.fullmatch(r"(\.\d+)+", own.removeprefix(container)):
        own = own.removeprefix(container + ".")
    return parent, tuple(own.split("."))


def _prefix_that_ends_in(path: Path, end: Path) -> Path | None:
    lengths = range(len(path), len(end) - 1, -1)
    return next((path[:length] for length in lengths if path[length - len(end) : length] == end), None)


class _Modules:
    """The module that each scope stands for, learnt from the parameters that have kept their names."""

    def __init__(self) -> None:
        self._paths: dict[str, set[Path]] = defaultdict(set, {"": {()}})
        self._with_containers: set[str] = set()  # scopes that reach a module through one that is not called

    def learn(self, scope: str, parameter: str) -> None:
        path: Path | None = tuple(parameter.split(".")[:-1])
        while scope and path is not None:
            parent, own = _step(scope)
            if path[-len(own) :] != own:  # the parameter is another module's
                return
            self._paths[scope].add(path)
            rest = path[: -len(own)]
            scope, path = parent, _prefix_that_ends_in(rest, _step(parent)[1]) if parent else ()
            if path != rest:
                self._with_containers.add(scope)

    def path_of(self, scope: str) -> Path | None:
        rest: Path = ()
        while scope not in self._paths:
            scope, own = _step(scope)
            rest = own + rest
        if len(self._paths[scope]) > 1 or (rest and scope in self._with_containers):
            return None
        return next(iter(self._paths[scope])) + rest


class Export:
    """Every initializer is made of parameters here, since the exporter's own constants are nodes."""

    def __init__(self, main: GraphProto, index: GraphIndex, initializers: dict[str, TensorProto]) -> None:
        self._index, self._initializers = index, initializers
        self._node_counts = Counter(map(_scope_of, strings_of(main.node, "name")))
        # Of equal parameters one is stored, and Identity nodes give the others their names.
        self._values: dict[str, Use] = {}
        self._readers: dict[str, list[NodeProto]] = {}
        for key in initializers:
            self._values[key], self._readers[key] = Use(key, None), []
            for node in index.readers(key):
                is_copy = node.op_type == "Identity" and _scope_of(node.name) is None and len(node.output) == 1
                if is_copy and node._parent is main and isinstance(node.output[0], str) and node.output[0]:
                    self._values[node.output[0]] = Use(key, None, copier=node)
                    self._readers[node.output[0]] = index.readers(node.output[0])
                else:
                    self._readers[key].append(node)
        self._modules = _Modules()
        self._weights_in: dict[str, set[str]] = defaultdict(set)  # by scope, all of its calls together
        for value, use in self._values.items():
            for scope in filter(None, (_scope_of(node.name) for node in self._readers[value])):
                if not _GENERATED.match(value):
                    self._modules.learn(scope, value)
                self._weights_in[self._first_call(scope)].add(use.key)

    def _first_call(self, scope: str) -> str:
        first = _REPEAT.sub("", scope)
        return first if first in self._node_counts else scope

    def _bias_after(self, product: NodeProto, scope: str) -> str | None:
        output = product.output[0] if product.output else ""
        nodes = self._index.readers(output) if output and isinstance(output, str) else []
        if len(nodes) != 1 or nodes[0].op_type != "Add" or _scope_of(nodes[0].name) != scope:
            return None
        return next((name for name in nodes[0].input if name in self._values and not _GENERATED.match(name)), None)

    def _linear_weight(self, value: str, node: NodeProto) -> str | None:
        """The parameter that a folded matrix is the transpose of, if a node reads it as only `Linear` does."""
        scope = _scope_of(node.name)
        if scope is None or node.op_type != "MatMul" or node.input[1:] != [value] or node.input[0] == value:
            return None
        bias = self._bias_after(node, scope)
        owner, dot, leaf = (bias or "").rpartition(".")
        calls = (scope, self._first_call(scope))
        is_own = any(f".{owner}".endswith("." + call.rpartition("/")[2]) for call in calls)
        if is_own and leaf == "in_proj_bias":  # MultiheadAttention; it folds the bias too where it splits the weight
            return f"{owner}{dot}in_proj_weight"
        if self._node_counts[scope] != (1 if bias is None else 2) or leaf not in ("", "bias"):
            return None
        if is_own and bias is not None:
            return f"{owner}{dot}weight"
        if bias is None and len(self._weights_in[calls[1]]) > 1:  # `fc` and `fc_1`, but not two calls of one module
            return None
        path = self._modules.path_of(calls[1])
        return None if path is None else ".".join((*path, "weight"))

    def _recovered(self, value: str, use: Use) -> Use:
        if not _GENERATED.match(value):
            return use._replace(name=value)
        if _FOLDED_MATRIX.fullmatch(value) and len(self._initializers[use.key].dims) == 2:
            names = {self._linear_weight(value, node) for node in self._readers[value]}
            if len(names) == 1 and None not in names:
                return use._replace(name=names.pop(), transposed=True)
        return use

    def uses(self) -> list[Use]:
        uses = [self._recovered(value, use) for value, use in self._values.items()]
        claims: dict[str | None, set[tuple[str | None, tuple[int, ...]]]] = defaultdict(set)
        for use in uses:
            shape = tuple(self._initializers[use.key].dims)
            claims[use.name].add((use.key, shape[::-1]) if use.transposed else (None, shape))

        def is_disputed(name: str | None) -> bool:
            matrices = [key for key, _ in claims[name] if key is not None]
            return len(matrices) > 1 or len({shape for _, shape in claims[name]}) > 1

        disputed = set(filter(is_disputed, claims))
        return [
            use._replace(name=None, transposed=False) if use.transposed and use.name in disputed else use
            for use in uses
        ]
