"""The declared types of a graph's values: finding them, adding outputs with them, and changing their shapes."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from fastonnx._core.kernels.bulk_fields import where_string_is
from fastonnx._core.kernels.external_entries import FILE_CONSTANT
from fastonnx._core.kernels.graph_edits import erase_at
from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._core.message.api import Message
from fastonnx._graph.declarations import declarations_of, declare, tensor_type
from fastonnx._graph.holders import CONSTANT, Holder, layout_of, value_of
from fastonnx._graph.scopes import Scope
from fastonnx._graph.structure import called_functions
from fastonnx._graph.value_names import listed_names, model_of, require_value, user_positions
from fastonnx._schema.domains import DEFAULT_DOMAINS
from fastonnx._schema.messages import (
    FunctionProto,
    GraphProto,
    ModelProto,
    SimpleShardedDimProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
)

Infer = Callable[[ModelProto], ModelProto]  # onnx's shape inference, which lies in a higher layer
Dimension = TensorShapeProto.Dimension


def _initializers(index: GraphIndex, name: str) -> list[Holder]:
    return index.messages("initializer", name) or index.messages("sparse_initializer", name)


def _weight_type(holder: Holder) -> TypeProto:
    found = TypeProto()
    declare(found.tensor_type, *layout_of(value_of(holder)))
    return found


def type_of(index: GraphIndex, name: str) -> TypeProto | None:
    for declared in declarations_of(index, name):
        if declared.type.WhichOneof("value"):
            return declared.type
    return next(map(_weight_type, _initializers(index, name)), None)


def declaration_of(index: GraphIndex, name: str) -> ValueInfoProto | None:
    """The graph's own declaration of a value's type, or a new one for a weight."""
    for declared in declarations_of(index, name):
        if declared.type.WhichOneof("value"):
            return declared
    holders = _initializers(index, name)
    if (position := index.maker(name)) is not None:
        node = index.scope.node[position]
        if node.op_type == FILE_CONSTANT or (node.op_type == CONSTANT and node.domain in DEFAULT_DOMAINS):
            holders = [node]
    return ValueInfoProto(name=name, type=_weight_type(holders[0])) if holders else None


def _is_complete(declared: ValueInfoProto | None) -> bool:
    """Whether it says all that a main graph must say about an output."""
    tensor = None if declared is None else tensor_type(declared.type)
    return declared is not None and (tensor is None or (tensor.elem_type != 0 and tensor.HasField("shape")))


def add_outputs(index: GraphIndex, names: Iterable[str], infer: Infer | None) -> None:
    scope, model = index.scope, model_of(index)
    names = [name for name in dict.fromkeys(names) if not index.is_output(name)]
    for name in names:
        require_value(index, name)
    if isinstance(scope, FunctionProto):
        scope.output.extend(names)
        return
    found = {name: declaration_of(index, name) for name in names}
    if model is not None:
        vague = [name for name in names if not _is_complete(found[name])]
        if vague and infer is not None:
            inferred = GraphIndex(infer(model))
            found.update({name: declaration_of(inferred, name) for name in vague})
        if vague := [name for name in vague if not _is_complete(found[name])]:
            raise ValueError(
                f"A valid model declares the type and rank of each output, and those of {listed_names(vague)} cannot "
                "be inferred. Declare them in `graph.value_info`; or, since onnxruntime does without them, call "
                "`model.graph.output.add(name=...)`."
            )
    scope.output.extend([declared or ValueInfoProto(name=name) for name, declared in found.items()])
    erase_at(scope.value_info, sorted(place for name in names for place in index.positions("value_info", name)))


def _dimension(size: int | str | None) -> Dimension:
    if size is None:
        return Dimension()
    if isinstance(size, str) and size:
        return Dimension(dim_param=size)
    if isinstance(size, str) or operator.index(size) < 0:
        raise ValueError(f"{size!r} is no dimension: give a size from 0 up, a name, or None where it is not known.")
    return Dimension(dim_value=size)


def _size(dimension: Dimension) -> int | str | None:
    return dimension.dim_value if dimension.HasField("dim_value") else dimension.dim_param or None


def _resize(dimension: Dimension | SimpleShardedDimProto, new: Dimension) -> None:
    dimension.ClearField("dim_value")
    dimension.ClearField("dim_param")
    if field := new.WhichOneof("value"):
        setattr(dimension, field, getattr(new, field))


def _require_fitting_default(index: GraphIndex, name: str, sizes: Sequence[int | str | None]) -> None:
    for holder in _initializers(index, name):
        shape = layout_of(value_of(holder))[1]
        if len(shape) != len(sizes) or any(
            type(new) is int and new != old for new, old in zip(sizes, shape, strict=True)
        ):
            raise ValueError(f"{name!r} cannot have the shape {list(sizes)}, since its initializer has {list(shape)}.")


def _lists_of(scope: Scope) -> list[Sequence[ValueInfoProto]]:
    return [scope.value_info] if isinstance(scope, FunctionProto) else [scope.output, scope.input, scope.value_info]


def _drop_shapes(declared: ValueInfoProto) -> None:
    for shape in declared._find(TensorShapeProto):
        if (tensor := shape._parent) is not None:
            tensor.ClearField("shape")


def _drop_doubtful_shapes(index: GraphIndex, name: str, *, keep_ranks: bool) -> None:
    """Drop those of all that is computed from a value, except that the scope's outputs may keep their ranks."""
    scope, model = index.scope, model_of(index)
    values, reached = [name], set[int]()
    for value in values:  # grows as it goes
        for position in user_positions(index, value):
            if position not in reached:
                reached.add(position)
                values += index.makes(position)
    inside: list[Scope] = [
        graph for position in reached.intersection(index.holders()) for graph in scope.node[position]._find(GraphProto)
    ]
    if model is not None:
        for function in called_functions(model, (scope.node[position] for position in reached)):
            inside += [function, *function._find(GraphProto)]
    for inner in inside:
        for declarations in _lists_of(inner):
            for declared in declarations:
                _drop_shapes(declared)
    doubtful = set(values[1:])
    for declarations in _lists_of(scope):
        for declared in declarations:
            if declared.name not in doubtful:
                continue
            if keep_ranks and declarations is scope.output and tensor_type(declared.type) is not None:
                for dimension in declared._find(Dimension):
                    dimension.ClearField("value")
            else:
                _drop_shapes(declared)


def _declare_shape(index: GraphIndex, name: str, dimensions: list[Dimension]) -> None:
    for declared in list(declarations_of(index, name)):
        if (tensor := tensor_type(declared.type)) is None:
            continue
        if len(tensor.shape.dim) == len(dimensions) > 0:  # each keeps its denotation
            for dimension, new in zip(tensor.shape.dim, dimensions, strict=True):
                _resize(dimension, new)
        else:
            tensor.shape.CopyFrom(TensorShapeProto(dim=dimensions))


def _outputs_after(model: ModelProto, name: str, dimensions: list[Dimension], infer: Infer) -> list[ValueInfoProto]:
    """The outputs as inference finds them once an input has another rank."""
    trial = copy.copy(model)
    index = GraphIndex(trial)
    _drop_doubtful_shapes(index, name, keep_ranks=False)
    _declare_shape(index, name, dimensions)
    return [declared for declared in infer(trial).graph.output if _is_complete(declared)]


def set_shape(index: GraphIndex, name: str, shape: Sequence[int | str | None], infer: Infer | None) -> None:
    if isinstance(shape, str):
        raise TypeError(f"A shape is a list of dimensions, such as [{shape!r}].")
    dimensions = [_dimension(size) for size in shape]
    sizes = [_size(dimension) for dimension in dimensions]
    inputs = index.messages("input", name)
    if not (declared := inputs or index.messages("output", name)):
        raise KeyError(f"The graph declares no input or output named {name!r}.")
    if (tensor := tensor_type(declared[0].type)) is None:
        raise ValueError(f"{name!r} is not declared as a tensor, so it has no shape.")
    _require_fitting_default(index, name, sizes)
    before = [_size(dimension) for dimension in tensor.shape.dim]
    new_rank = tensor.HasField("shape") and len(before) != len(sizes)
    outputs, model = [], model_of(index)
    if inputs and new_rank and model is not None and infer is not None:
        outputs = _outputs_after(model, name, dimensions, infer)
    if inputs and (new_rank or any(old not in (None, new) for old, new in zip(before, sizes, strict=False))):
        _drop_doubtful_shapes(index, name, keep_ranks=True)
    for output in outputs:
        for stale in index.messages("output", output.name):
            stale.type.CopyFrom(output.type)
    _declare_shape(index, name, dimensions)


def _dimensions(owner: Message) -> Iterator[Dimension | SimpleShardedDimProto]:
    """One declaration's at a time, so that a long list never has objects for all of its messages."""
    scopes: list[Scope] = [*owner._find(GraphProto), *owner._find(FunctionProto)]
    for scope in scopes:
        for declarations in _lists_of(scope):
            for declared in declarations:
                yield from declared._find(Dimension)
        for node in where_string_is(scope.node, "op_type", "Optional"):  # the one operator that takes a type
            yield from node._find(Dimension)
    yield from owner._find(SimpleShardedDimProto)


def set_dims(index: GraphIndex, owner: Message, dims: Mapping[str, int | str]) -> None:
    new = {name: _dimension(size) for name, size in dims.items()}
    missing = set(new)
    for dimension in _dimensions(owner):
        if not missing:
            break
        missing.discard(dimension.dim_param or None)
    if missing:
        raise KeyError(f"No dimension is named {listed_names(name for name in new if name in missing)}.")
    for declared in index.scope.input if isinstance(index.scope, GraphProto) else ():
        if (tensor := tensor_type(declared.type)) is not None and any(d.dim_param in new for d in tensor.shape.dim):
            _require_fitting_default(index, declared.name, [_size(new.get(d.dim_param, d)) for d in tensor.shape.dim])
    for dimension in _dimensions(owner):
        if dimension.dim_param in new:
            _resize(dimension, new[dimension.dim_param])
