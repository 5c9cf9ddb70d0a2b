"""Saving a model over the path that it was loaded from, which keeps its layout and rewrites as little as it can."""

from __future__ import annotations

from fastonnx._core.kernels.external_entries import is_file_constant, is_reference
from fastonnx._save.data_files import Member
from fastonnx._save.layout import Layout
from fastonnx._save.staging import settled_location
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.locate import locate
from fastonnx._tensor.references import by_location, external_tensors


class _OldLayout:
    """Where the model in the file keeps each tensor."""

    def __init__(self, original: ModelProto) -> None:
        self.files = by_location([tensor for tensor in external_tensors(original) if not is_file_constant(tensor)])
        inline = [tensor for tensor in original._find(TensorProto) if not is_reference(tensor)]
        self._inline_names = {tensor.name for tensor in inline}
        self._locations: dict[str, str | None] = {tensor.name or tensor._path: None for tensor in inline}
        for location, tensors in self.files.items():
            self._locations.update({self._key(tensor): location for tensor in tensors})

    def _key(self, tensor: TensorProto) -> str:
        """Names need not be unique, and then only the place in the model tells tensors apart."""
        return tensor.name if tensor.name and tensor.name not in self._inline_names else tensor._path

    def location_of(self, tensor: TensorProto) -> str | None:
        """The file that a tensor was loaded from, or else the one that held the tensor which it stands in for."""
        raw = tensor._payload("raw_data")
        if raw is not None and raw.reference is not None and raw.reference.location in self.files:
            return str(raw.reference.location)
        return self._locations.get(self._key(tensor))

    def was_inline(self, tensor: TensorProto) -> bool:
        return self._locations.get(tensor.name or tensor._path, "") is None


def keep_layout(layout: Layout, original: ModelProto) -> None:
    """Put each tensor where `original`, the model as it is in its file, has it. New large ones go out too."""
    old = _OldLayout(original)
    if not old.files:
        return
    groups: dict[str, list[Member]] = {location: [] for location in old.files}
    for tensor in layout.model._find(TensorProto):
        location = None if is_reference(tensor) else old.location_of(tensor)
        payload = locate(tensor) if location else None
        if location and payload is not None and (payload.reference or payload.size >= max(layout.min_size, 1)):
            groups[location].append((tensor, payload))
    placed = {id(tensor) for members in groups.values() for tensor, _ in members}
    homeless = [
        (tensor, payload)
        for tensor, payload in layout.movable(False, placed)
        if not is_reference(tensor) and not old.was_inline(tensor)
    ]
    if homeless and len(groups) == 1:  # they join the only file, unless that would be rewritten just for them
        [(location, members)] = groups.items()
        if sum(layout.is_at(location, member) for member in members) < len(old.files[location]):
            groups[location], homeless = members + homeless, []

    changed = {}
    for location, members in groups.items():
        if location == settled_location(location) and all(layout.is_at(location, member) for member in members):
            layout.leave(location, members)
        elif members:
            changed[location] = members
    # Files that stay come first, since one of them may be a link to a file that would otherwise be rewritten.
    for location in sorted(changed, key=lambda location: _may_rewrite(layout, location)):
        homeless += _rewrite(layout, location, changed[location])
    layout.write_apart(homeless)


def _final(location: str) -> str:
    return settled_location(location).replace("\\", "/")


def _may_rewrite(layout: Layout, location: str) -> bool:
    # A location with a temporary name comes from a killed save, which was allowed to write the final name.
    return not layout.destination.objection(_final(location), is_chosen=location != settled_location(location))


def _rewrite(layout: Layout, location: str, members: list[Member]) -> list[Member]:
    """Write a changed file anew if it is the model's own. If it is not, return the tensors that have to leave it."""
    if _may_rewrite(layout, location):
        layout.write(_final(location), members)
        return []
    layout.leave(location, [member for member in members if layout.is_at(location, member)])
    return [member for member in members if not layout.is_at(location, member)]
