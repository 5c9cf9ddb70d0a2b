"""Which graph a value's name belongs to. A subgraph sees the names around it, unless it defines them again."""

from __future__ import annotations

from collections.abc import Iterator

from fastonnx._core.kernels.bulk_fields import strings_of
from fastonnx._schema.messages import FunctionProto, GraphProto, NodeProto

Scope = GraphProto | FunctionProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def has_subgraphs(scope: Scope) -> bool:
    """Whether any node holds a graph. This is much quicker than calling `subgraphs` on each."""
    return any(graph is not scope for graph in scope._find(GraphProto))


def as_text(name: str | bytes) -> str:
    """A string field holds bytes where it is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def initializer_names(graph: GraphProto) -> list[str]:
    return strings_of(graph.initializer, "name") + [sparse.values.name for sparse in graph.sparse_initializer]


def output_names(scope: Scope) -> list[str]:
    return scope.output[:] if isinstance(scope, FunctionProto) else strings_of(scope.output, "name")
