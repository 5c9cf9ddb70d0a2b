"""Which tensors go to which data file. All of this works on a copy of the caller's model."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Container, Mapping

from fastonnx._core.kernels.external_entries import Reference, refer
from fastonnx._core.storage.source import Source
from fastonnx._save.carrying import carried_files
from fastonnx._save.data_files import (
    DataFile,
    Member,
    check_location,
    default_location,
    default_locations,
    into_blocks,
    into_shards,
    refusal,
    shard_location,
    tensor_location,
)
from fastonnx._save.destination import Destination
from fastonnx._save.movable import movable_tensors
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.locate import is_in_data_file, locate, marked_in, references_in
from fastonnx._tensor.origins import origin_of
from fastonnx._tensor.references import by_location


class Layout:
    """Turns `model` into the message to write, and collects the data files to write with it."""

    def __init__(
        self, model: ModelProto, destination: Destination, min_size: int, companions: Mapping[str, Source]
    ) -> None:
        self.model = model
        self.destination = destination
        self.min_size = min_size  # of a tensor that moves out
        self.files = {file.path: file for file in carried_files(references_in(model), companions, destination)}

    def movable(self, attributes: bool, placed: Container[int] = ()) -> list[Member]:
        """The tensors that hold enough data to move out, apart from those with the ids in `placed`."""
        tensors = movable_tensors(self.model, self.min_size, attributes, placed)
        found = ((tensor, locate(tensor)) for tensor in tensors if not is_in_data_file(tensor))
        return [(tensor, payload) for tensor, payload in found if payload and payload.size >= self.min_size]

    def is_at(self, location: str, member: Member) -> bool:
        """Whether a tensor's bytes already lie in the file at this location."""
        reference = member[1].reference
        return (
            reference is not None
            and (reference.location == location or os.path.normpath(reference.location) == os.path.normpath(location))
            and self.destination.holds(reference.location, member[1].source)
        )

    def leave(self, location: str, members: list[Member]) -> None:
        """Make loaded tensors references again. Offsets in pages become bytes, and a missing length is added."""
        if members:
            self.destination.reserve(location, "other tensors still need")
        for tensor, payload in members:
            entries = payload.reference.entries
            if entries.get("length") != str(payload.size) or payload.reference.offset != payload.offset:
                entries = {**entries, "offset": str(payload.offset), "length": str(payload.size)}
            refer(tensor, entries)

    def write(self, location: str, members: list[Member], offsets: dict[int, int] | None = None) -> None:
        """Put tensors into the file at a location that the caller, or the old model, has chosen."""
        path = self.destination.path_of(location)
        if objection := self.destination.objection(location, is_chosen=True):
            if all(self.is_at(location, member) for member in members):
                return self.leave(location, members)
            raise refusal(location, f"{objection}. Choose another location")
        file = self.files.setdefault(path, DataFile(check_location(location), path))
        for block in into_blocks(members, join=not offsets):
            file.add(block, (offsets or {}).get(id(block.members[0][0])))

    def write_under_new_names(self, groups: Callable[[str], dict[str, list[Member]]]) -> None:
        """`groups(name)` gives the files, named after the model. A number is added where a name is taken."""
        for number in itertools.count():
            files = groups(self.destination.name + (f".{number}" if number else ""))
            if not any(self.destination.objection(location, is_chosen=False) for location in files):
                break
        for location, members in files.items():
            self.write(location, members)

    def write_apart(self, members: list[Member]) -> None:
        """Put tensors into a file named after the model, or reuse one of an earlier save that has the same bytes."""
        if not members:
            return
        blocks = into_blocks(members)
        own_names = default_locations(self.destination.name)
        for location in sorted(filter(own_names.fullmatch, self.destination.old_locations)):
            file = DataFile(location, self.destination.path_of(location))
            for block in blocks:
                file.add(block)
            if (
                file.path not in self.files
                and self.destination.objection(location, is_chosen=False)
                and file.is_on_disk()
            ):
                return self.destination.reserve(location, "other tensors still need")
        self.write_under_new_names(lambda name: {default_location(name): members})

    def move_out(self, attributes: bool, location: str | None, one_file: bool, max_shard_size: int | None) -> None:
        blocks = into_blocks(self.movable(attributes))
        if not blocks:
            return

        def groups(name: str) -> dict[str, list[Member]]:
            if not one_file:
                return {tensor_location(name, i, b.members[0][0].name): b.members for i, b in enumerate(blocks)}
            shards = into_shards(blocks, max_shard_size)
            base = location or default_location(name)
            return {shard_location(base, number, len(shards)): shard for number, shard in enumerate(shards, 1)}

        if one_file and location:
            for shard, members in groups("").items():
                self.write(shard, members)
        else:
            self.write_under_new_names(groups)

    def write_marked(self) -> None:
        """Marked tensors go to the location that they name, in the order of any offsets that they were given."""
        groups: dict[str, list[Member]] = {}
        offsets: dict[int, int] = {}  # by the id of the tensor
        for tensor, payload in marked_in(self.model):
            reference = Reference(tensor)
            groups.setdefault(check_location(reference.location), []).append((tensor, payload))
            if "offset" in reference.entries:
                offsets[id(tensor)] = reference.offset
        in_use = set(map(os.path.normpath, by_location(references_in(self.model)) if groups else ()))
        displaced: list[Member] = []
        for location, members in groups.items():
            # These are references that were given new data. Other references still need their file, so they move.
            if os.path.normpath(location) in in_use and all(_was_loaded_with_location(tensor) for tensor, _ in members):
                displaced += members
                continue
            # With a file for each tensor, the location is the tensor's name, which an untrusted model may have chosen.
            is_foreign = (
                os.path.lexists(self.destination.path_of(location)) and location not in self.destination.old_locations
            )
            if is_foreign and any(tensor.name == location for tensor, _ in members):
                raise refusal(location, "is a tensor's name and would replace a file that is not the model's")
            members.sort(key=lambda member: offsets.get(id(member[0]), float("inf")))
            self.write(location, members, offsets)
        self.write_apart(displaced)


def _was_loaded_with_location(tensor: TensorProto) -> bool:
    origin = origin_of(tensor)
    return origin is not None and Reference(tensor).location in origin.versions
