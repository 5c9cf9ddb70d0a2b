"""The data files of tensors that are still references, which follow their model to a new folder."""

from __future__ import annotations

import os

from fastonnx._external.folders import LocalFolder
from fastonnx._external.paths import spellings
from fastonnx._external.resolve import Origin, origin_of
from fastonnx._messages import TensorProto
from fastonnx._save.data_files import DataFile, refusal
from fastonnx._save.destination import Destination, location_of
from fastonnx._source import Payload, Source
from fastonnx.errors import ExternalDataError

_COMPARED = 1 << 20


def _original(origin: Origin, location: str, tensor: TensorProto) -> Source | None:
    if location in origin.held or origin.folder is None:
        return origin.held.get(location)
    try:
        return origin.folder.open(location, tensor)
    except ExternalDataError as error:
        if error.code == "external-data-file-missing":  # the reference is no worse off in its new folder
            return None
        raise


def _are_equal(one: Source, other: Source) -> bool:
    if one is other or one.size != other.size:
        return one is other
    sizes = ((start, min(_COMPARED, one.size - start)) for start in range(0, one.size, _COMPARED))
    return all(bytes(Payload(one, *part)) == bytes(Payload(other, *part)) for part in sizes)


def _is_own_folder(origin: Origin, destination: Destination) -> bool:
    return isinstance(origin.folder, LocalFolder) and os.path.realpath(origin.folder.path) == destination.folder


def _source_to_copy(location: str, users: dict[Origin, TensorProto], destination: Destination) -> Source | None:
    """The file that the destination lacks. A different one under its name would give the model wrong weights."""
    present = destination.readable_path(location)
    found = None
    for origin, tensor in users.items():
        if present and location not in origin.held and _is_own_folder(origin, destination):
            source: Source | None = LocalFolder(destination.folder).open(location, tensor)
        else:
            source = _original(origin, location, tensor)
        if source is None:
            continue
        if found is not None and not _are_equal(found, source):
            raise refusal(location, "tensors from two models use for different files. Load their data first")
        found = source
    if found is None or destination.holds(location, found):
        return None
    if present is None:
        return found
    if _are_equal(found, LocalFolder(destination.folder).open(location, next(iter(users.values())))):
        return None
    problem = f"already exists as {present!r}, and differs from the model's own {found.name!r}"
    raise refusal(location, f"{problem}. Remove it, or save to another folder")


def carried_files(references: list[TensorProto], destination: Destination) -> list[DataFile]:
    """The files to copy along. Every location that the references name is reserved for them."""
    by_location: dict[str, list[TensorProto]] = {}
    for tensor in references:
        if location := location_of(tensor):
            by_location.setdefault(location, []).append(tensor)
    files: dict[str, DataFile] = {}
    for location, tensors in by_location.items():
        users = {origin: tensor for tensor in tensors if (origin := origin_of(tensor))}
        if (source := _source_to_copy(location, users, destination)) is not None:
            name = spellings(location)[-1]
            path = destination.path_of(name)
            if path == destination.path:
                raise refusal(location, "is the model file itself")
            if path not in files:
                files[path] = DataFile(location, path)
                files[path].pieces.append(Payload(source, 0, source.size))
            files[path].tensors += tensors
        destination.reserve(location)
    return list(files.values())
