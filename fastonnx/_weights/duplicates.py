"""Making equal weights one."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fastonnx._core.kernels.graph_edits import erase_nodes, rename_at
from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._core.kernels.name_reader import Role
from fastonnx._graph.holders import Holder, name_of
from fastonnx._graph.renaming import nested_readers
from fastonnx._graph.scopes import Scope
from fastonnx._graph.structure import erase_initializers, with_subgraphs
from fastonnx._graph.value_names import holder_of, model_of, seeing, trained_names
from fastonnx._schema.messages import GraphProto, ModelProto, NodeProto, SparseTensorProto
from fastonnx._tensor.arrays import sparse_parts
from fastonnx._weights.ref import WeightRef

if TYPE_CHECKING:
    from numpy.typing import NDArray

GLANCE = 64  # values that are compared before any weight is read to its end
MIN_INHERITED = 1024  # bytes. Shape inference reads smaller constants, and does not look for them outside a subgraph


def _bits(values: NDArray[Any]) -> bytes:
    """What tells values apart: 0.0 differs from -0.0, and a NaN equals itself."""
    return repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()


def _parts(ref: WeightRef) -> Iterator[NDArray[Any]]:
    value = ref._value()
    if isinstance(value, SparseTensorProto):
        return (part.reshape(-1) for part in sparse_parts(value))
    return ref.blocks()


def _layout(ref: WeightRef) -> Hashable:
    return ref.data_type, ref.shape, isinstance(ref._value(), SparseTensorProto)


def _glance(ref: WeightRef) -> Hashable:
    return b"".join(_bits(part[:GLANCE]) for part in itertools.islice(_parts(ref), 1))


def _digest(ref: WeightRef) -> Hashable:
    digest = hashlib.sha256()
    for part in _parts(ref):
        digest.update(_bits(part))
    return digest.digest()


def _split(refs: Iterable[WeightRef], key: Callable[[WeightRef], Hashable]) -> list[list[WeightRef]]:
    groups: dict[Hashable, list[WeightRef]] = {}
    for ref in refs:
        groups.setdefault(key(ref), []).append(ref)
    return [group for group in groups.values() if len(group) > 1]


def _equal_groups(refs: Iterable[WeightRef]) -> list[list[WeightRef]]:
    return [
        equal for alike in _split(refs, _layout) for close in _split(alike, _glance) for equal in _split(close, _digest)
    ]


class _Scope:
    """One graph or function, and what is to change in it. All changes at once, so a node is edited only once."""

    def __init__(self, index: GraphIndex, number: int, ir_version: int) -> None:
        self.index = index
        self.number = number  # higher than those of its subgraphs
        self.trained = trained_names(index)
        self.inputs_are_constant = ir_version < 4 and model_of(index) is not None  # every initializer was listed then
        self.new_names: dict[str, str] = {}
        self.readers: set[int] = set()
        self.annotations: set[int] = set()
        self.leaving: list[Holder] = []

    def is_plain_constant(self, name: str) -> bool:
        """Whether nothing but its values sets a weight apart from another."""
        index = self.index
        definitions = sum(len(index.positions(field, name)) for field in ("initializer", "sparse_initializer"))
        return (
            definitions + len(index.positions("node", name, Role.MAKES)) == 1
            and name not in self.trained
            and (self.inputs_are_constant or not index.positions("input", name))
            and not index.positions("quantization_annotation", name)
        )

    def apply(self) -> None:
        index, scope = self.index, self.index.scope
        rename_at(scope.node, sorted(self.readers), self.new_names, False)
        places = [index.position_of(holder) for holder in self.leaving if isinstance(holder, NodeProto)]
        if isinstance(scope, GraphProto):
            rename_at(scope.quantization_annotation, self.annotations, self.new_names)
            erase_initializers(index, [name_of(holder) for holder in self.leaving if not isinstance(holder, NodeProto)])
        erase_nodes(index, sorted(place for place in places if place is not None))


Scopes = dict[int, _Scope]  # by the id of the graph or function


def _stand_in(ref: WeightRef, kept: dict[int, WeightRef], scopes: Scopes) -> WeightRef | None:
    """An equal weight of the same scope; or an initializer around it, whose name no graph in between has taken."""
    between = [scopes[id(ref._holder._parent)].index]
    if id(between[0].scope) in kept:
        return kept[id(between[0].scope)]
    while ref.nbytes >= MIN_INHERITED and (node := holder_of(between[-1].scope)) is not None:
        other = kept.get(id(node._parent))
        if other is not None and not isinstance(other._holder, NodeProto):
            name = name_of(other._holder)
            hiding = between[1:] if name == name_of(ref._holder) else between
            return None if any(index.defines(name) for index in hiding) else other
        between.append(scopes[id(node._parent)].index)
    return None


def _give_way(holder: Holder, other: Holder, scopes: Scopes) -> bool:
    """Plan for the readers of one weight to read another, if all of them can."""
    scope, old, new = scopes[id(holder._parent)], name_of(holder), name_of(other)
    index = scope.index
    annotations = index.positions("quantization_annotation", old, Role.READS)
    if annotations and (other._parent is not holder._parent or isinstance(other, NodeProto)):
        return False  # a parameter must be one of the graph's own initializers
    if any(inner.is_output(old) for inner in seeing(index, old)):
        return False
    try:
        nested = nested_readers(index.mentioning(old), old, new)
    except ValueError:
        return False
    for inner, positions in ((index, index.positions("node", old, Role.READS)), *nested):
        scopes[id(inner.scope)].new_names[old] = new
        scopes[id(inner.scope)].readers.update(positions)
    scope.annotations.update(annotations)
    scope.leaving.append(holder)
    return True


def deduplicate(model: ModelProto, refs: Iterable[WeightRef]) -> dict[str, str]:
    """Return {key of a removed weight: key of the one that is kept}."""
    roots: list[Scope] = [model.graph, *model.functions]
    indexes = [inner for root in roots for inner in with_subgraphs(GraphIndex(root))]
    scopes = {id(index.scope): _Scope(index, number, model.ir_version) for number, index in enumerate(indexes)}
    candidates = (
        ref
        for ref in refs
        if (scope := scopes.get(id(ref._holder._parent))) is not None and scope.is_plain_constant(name_of(ref._holder))
    )
    groups = _equal_groups(candidates)

    def place(ref: WeightRef) -> tuple[int, int]:
        """An order in which a weight is there before the readers of the later ones."""
        holder, scope = ref._holder, scopes[id(ref._holder._parent)]
        return -scope.number, (scope.index.position_of(holder) or 0) if isinstance(holder, NodeProto) else -1

    merged = {}
    for group in groups:
        kept: dict[int, WeightRef] = {}  # by the id of its scope
        for ref in sorted(group, key=place):
            other = _stand_in(ref, kept, scopes)
            if other is not None and _give_way(ref._holder, other._holder, scopes):
                merged[ref.name] = other.name
            else:
                kept.setdefault(id(ref._holder._parent), ref)
    for scope in scopes.values():
        scope.apply()
    return merged
