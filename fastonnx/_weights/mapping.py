"""`fastonnx.weights`: a lazy mapping from name to array."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fastonnx._core.message.api import Message
from fastonnx._graph.declarations import declarations_of, declare, tensor_type
from fastonnx._graph.holders import keyed, layout_of, name_of, type_name, value_of
from fastonnx._graph.indexes import Indexes
from fastonnx._graph.scopes import Scope
from fastonnx._load.loading import File, as_model
from fastonnx._schema import either
from fastonnx._schema.messages import GraphProto, ModelProto, TensorProto
from fastonnx._schema.views import view
from fastonnx._tensor.arrays import data_type_of, to_array
from fastonnx._weights.reading import read
from fastonnx._weights.ref import WeightRef
from fastonnx._weights.replacing import put
from fastonnx._weights.users import Users
from fastonnx.errors import TensorError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from fastonnx._weights.state_dicts import UnmatchedKeys


class Weights(Mapping[str, "NDArray[Any]"]):
    """The weights that a model had when this was made. Nothing is read until an array is asked for."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self._holders = keyed([*model._find(GraphProto), *model.functions])
        self._indexes = Indexes()
        self._users = Users(self._indexes)

    def __getitem__(self, name: str) -> NDArray[Any]:
        holder = self._holders[name]
        return to_array(holder) if type(holder) is TensorProto else read(value_of(holder))

    def __contains__(self, name: object) -> bool:
        return name in self._holders

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)

    # Mapping's would read every array, and then fail to compare them.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.model,)  # copied one by one, the holders would no longer be the model's own

    def __repr__(self) -> str:
        return f"<Weights: {len(self):,} of the graph {self.model.graph.name!r}>"

    def _repr_html_(self) -> str:
        return str(view("notebook").weights_html(self))

    def ref(self, name: str) -> WeightRef:
        """A weight's type, shape and place, to be read later or elsewhere."""
        return WeightRef(name, self._holders[name], self)

    def refs(self) -> list[WeightRef]:
        """A ref for every weight."""
        return list(map(WeightRef, self._holders, self._holders.values(), itertools.repeat(self)))

    def _chosen(self, names: Iterable[str] | None) -> dict[str, WeightRef]:
        chosen = self if names is None else [names] if isinstance(names, str) else names
        return {name: self.ref(name) for name in chosen}

    def to_numpy(self, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """All weights, or the named ones, as aligned, writable arrays that nothing else shares."""
        from fastonnx._weights.owned import to_numpy

        refs = self._chosen(names)
        return dict(zip(refs, to_numpy([*refs.values()]), strict=True))

    def to_torch(self, names: Iterable[str] | None = None, device: Any = "cpu", dtype: Any = None) -> dict[str, Any]:
        """As `to_numpy`, but torch tensors on `device`, and no strings. `dtype` casts the floating-point ones."""
        from fastonnx._weights.torch_tensors import to_torch

        refs = self._chosen(names)
        if names is None:
            refs = {name: ref for name, ref in refs.items() if ref.data_type != TensorProto.STRING}
        return dict(zip(refs, to_torch([*refs.values()], device, dtype), strict=True))

    def state_dict(self, device: Any = "cpu", dtype: Any = None) -> dict[str, Any]:
        """The parameters as `to_torch` gives them, under the names and in the layout of the module that was exported.

        A weight whose source is in doubt, or that was folded with others, keeps its ONNX name and layout.
        """
        from fastonnx._weights.state_dicts import state_dict

        return state_dict(self, device, dtype)

    def load_state_dict(self, tensors: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """The way back from `state_dict`, for tensors or arrays. Floats are cast to the model's types.

        Missing and unexpected keys are a TensorError if `strict`, and are returned otherwise. After an error, the model
        is unchanged.
        """
        from fastonnx._weights.state_dicts import load_state_dict

        return load_state_dict(self, tensors, strict)

    def replace(self, name: str, array: ArrayLike, *, force: bool = False) -> None:
        """Give a weight of `model` a snapshot of an array or a torch tensor. Another shape or type needs `force`."""
        from fastonnx._weights.torch_tensors import as_array

        holder, array = self._holders[name], as_array(array)
        old, new = layout_of(value_of(holder)), (data_type_of(array.dtype), array.shape)
        scope: Message | None = holder._parent
        if not isinstance(scope, Scope):
            raise KeyError(f"{name_of(holder)!r} has been removed from the model")
        if old != new and not force:
            raise TensorError(
                f"The weight {name!r} is {type_name(old[0])} {list(old[1])}, and the new array is {type_name(new[0])} "
                f"{list(array.shape)}. Convert the array, or pass force=True.",
                path=holder._path,
                names=(name,),
            )
        put(holder, array)
        if old != new:
            for declared in declarations_of(self._indexes.of(scope), name_of(holder)):
                if (tensor := tensor_type(declared.type)) is not None:
                    declare(tensor, *new)

    def deduplicate(self) -> dict[str, str]:
        """Make weights with the same type, shape and bits one, and return `{removed: kept}`.

        Outputs stay, as do inputs that a caller may override, and weights that are trained or annotated.
        """
        from fastonnx._weights.duplicates import deduplicate

        merged = deduplicate(self.model, self.refs())
        for name in merged:
            del self._holders[name]
        return merged


def weights(model: either.ModelProto | File | bytes, **load_options: Any) -> Weights:
    """The weights of a model, or of the one at a path or URL, by the names that nodes use for them.

    Initializers, sparse initializers, and Constant and FileConstant nodes count, in subgraphs and functions too.
    """
    return Weights(as_model(model, **load_options))
