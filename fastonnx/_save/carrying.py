"""The data files of tensors that are still references, which follow their model to a new folder."""

from __future__ import annotations

import os
from collections.abc import Mapping

from fastonnx._core.storage.source import Payload, Source
from fastonnx._save.data_files import DataFile, holds_pieces, open_path, refusal
from fastonnx._save.destination import Destination, real_path
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.open_files import is_version, version_of
from fastonnx._tensor.origins import Origin, data_file_of, origin_of, were_repointed
from fastonnx._tensor.paths import spellings
from fastonnx._tensor.references import by_location
from fastonnx.errors import ExternalDataError


def _own_file(origin: Origin, location: str, tensors: list[TensorProto], destination: Destination) -> Source | None:
    """The file that the references of one model lead to. None if they lead nowhere, and may be saved as they are."""
    if origin.folder is None:
        return None
    try:
        return data_file_of(tensors, location)
    except ExternalDataError as error:
        if real_path(origin.folder.path) == destination.folder:
            return None
        if error.code != "external-data-file-missing":
            raise
        # The file has gone since the load. If the new folder has one of that name, it must be the same file, moved.
        present, loaded = destination.readable_path(location), origin.versions.get(location)
        if present and loaded and not is_version(version_of(os.stat(present)), loaded) and not were_repointed(tensors):
            raise _other_file(location, present, error.file, destination) from None
        return None


def _other_file(location: str, present: str, own: str | None, destination: Destination) -> ExternalDataError:
    return refusal(
        location,
        f"already exists as {present!r}, and differs from the model's own {own!r}. Save to another "
        f"folder; or if that file is the one you mean, load the model with data_dir={destination.folder!r}",
    )


def _file_of(location: str, tensors: list[TensorProto], destination: Destination) -> Source | None:
    """The one file that all references to a location lead to."""
    by_origin: dict[Origin | None, list[TensorProto]] = {}
    for tensor in tensors:
        by_origin.setdefault(origin_of(tensor), []).append(tensor)
    found = (_own_file(origin, location, group, destination) for origin, group in by_origin.items() if origin)
    first, *others = dict.fromkeys(filter(None, found)) or [None]
    if first and not all(holds_pieces(other, [Payload(first)]) for other in others):
        raise refusal(location, "tensors from two models use for different files. Load their data first")
    return first


def _is_missing(location: str, file: Source, tensors: list[TensorProto], destination: Destination) -> bool:
    """Whether the destination lacks a file. A different one under its name would give the model wrong weights."""
    present = destination.readable_path(location)
    if present is None or destination.holds(location, file) or were_repointed(tensors):
        return present is None
    if not holds_pieces(open_path(present), [Payload(file)]):
        raise _other_file(location, present, file.name, destination)
    return False


def carried_files(
    references: list[TensorProto], companions: Mapping[str, Source], destination: Destination
) -> list[DataFile]:
    """The files to copy along: the references', and others that the model needs. Their locations are reserved."""
    files: dict[str, DataFile] = {}
    needed: dict[str, list[TensorProto]] = {location: [] for location in companions}
    for location, tensors in (needed | by_location(references)).items():
        source = companions.get(location) or _file_of(location, tensors, destination)
        if source is not None and _is_missing(location, source, tensors, destination):
            path = destination.path_of(spellings(location)[-1])
            if path == destination.path:
                raise refusal(location, "is the model file itself")
            if path not in files:
                files[path] = DataFile(location, path)
                files[path].append(Payload(source))
            files[path].tensors += tensors
        destination.reserve(location, "holds the data of tensors that were not loaded")
    return list(files.values())
