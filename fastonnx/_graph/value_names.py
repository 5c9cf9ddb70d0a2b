"""Where a value is seen and used, beyond one scope's index: in subgraphs, around them, and in training."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._core.kernels.name_reader import Role
from fastonnx._core.message.api import Message
from fastonnx._graph.scopes import Scope
from fastonnx._schema.messages import AttributeProto, ModelProto, NodeProto, TrainingInfoProto

MAX_NAMED = 5  # in one error message

Enclosing = list[tuple[GraphIndex, NodeProto]]  # from the inside out: a scope, and its node that holds the one before


def listed(texts: Sequence[str]) -> str:
    return ", ".join(texts[:MAX_NAMED]) + (f" and {len(texts) - MAX_NAMED:,} more" * (len(texts) > MAX_NAMED))


def listed_names(names: Iterable[str]) -> str:
    return listed([repr(name) for name in names])


def node_text(node: NodeProto) -> str:
    return f"the {node.op_type!r} node " + (repr(node.name) if node.name else f"at {node._path}")


def holder_of(scope: Message) -> NodeProto | None:
    """The node that has this graph as an attribute."""
    attribute = scope._parent
    node = attribute._parent if isinstance(attribute, AttributeProto) else None
    return node if isinstance(node, NodeProto) else None


def enclosing(scope: Scope) -> Enclosing:
    node = holder_of(scope)
    outer = None if node is None else node._parent
    return [(GraphIndex(outer), node), *enclosing(outer)] if node and isinstance(outer, Scope) else []


def model_of(index: GraphIndex) -> ModelProto | None:
    """The model whose main graph this is."""
    parent = index.scope._parent
    return parent if isinstance(parent, ModelProto) and parent.graph is index.scope else None


def seeing(index: GraphIndex, name: str) -> Iterator[GraphIndex]:
    """The scope, and the subgraphs that may mention its value and have none of their own by that name."""
    yield index
    for inner in index.mentioning(name):
        if not inner.defines(name):
            yield from seeing(inner, name)


def definer(index: GraphIndex, name: str) -> GraphIndex | None:
    """The first of the scope and its subgraphs that has a value of this name."""
    if index.defines(name):
        return index
    return next(filter(None, (definer(inner, name) for inner in index.mentioning(name))), None)


def where_defined(index: GraphIndex, name: str) -> str:
    """A sentence on the subgraph that has a value which the scope itself lacks; or nothing."""
    inner = definer(index, name)
    return "" if inner is None else f" {name!r} belongs to {subgraph_text(inner.scope)}."


def subgraph_text(scope: Scope) -> str:
    node, attribute = holder_of(scope), scope._parent
    if node is None or not isinstance(attribute, AttributeProto):
        return f"the graph {scope.name!r}"
    return f"the subgraph {attribute.name!r} of {node_text(node)}"


def require_value(index: GraphIndex, name: str) -> None:
    if not index.defines(name):
        raise KeyError(f"The graph has no value named {name!r}.{where_defined(index, name)}")


def user_positions(index: GraphIndex, name: str) -> list[int]:
    """The nodes that read a value, themselves or through their subgraphs."""
    own = index.positions("node", name, Role.READS)
    holders = [
        position
        for position in index.positions("node", name, Role.NESTED)
        if any(not inner.defines(name) and inner.is_read(name) for inner in index.subgraphs(position))
    ]
    return sorted({*own, *holders}) if holders else own


def training_steps(index: GraphIndex) -> Sequence[TrainingInfoProto]:
    """Each has an algorithm that continues the main graph, and bindings that name values of both."""
    model = model_of(index)
    return () if model is None else model.training_info


def trained_names(index: GraphIndex) -> set[str]:
    """The names that training takes from the main graph, or writes to."""
    names: set[str] = set()
    for step in training_steps(index):
        names.update(GraphIndex(step.algorithm).free_names())
        names.update(binding.key for binding in (*step.initialization_binding, *step.update_binding))
        names.update(binding.value for binding in step.update_binding)
    return names
