"""What a reference remembers: the folder that it was loaded beside, and the version of its data file."""

from __future__ import annotations

import os
from contextlib import suppress

from fastonnx._core.kernels.external_entries import Reference, entries_of, failure
from fastonnx._core.message.api import Message
from fastonnx._core.storage.file_source import MIN_MAPPED_SIZE, FileSource
from fastonnx._core.storage.source import Source
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.folders import Folder, LocalFolder, absolute, open_data_file
from fastonnx._tensor.open_files import Version, is_version, version_of
from fastonnx._tensor.paths import spellings
from fastonnx._tensor.references import external_tensors, locations_in
from fastonnx.errors import ExternalDataError, SourceChangedError

BaseDir = str | os.PathLike[str] | None


class Origin:
    """What a source's references mean. It hangs on the source, so every copy of a tensor has it."""

    def __init__(
        self,
        root: type[Message] | None = None,
        model_path: str | None = None,
        folder: Folder | None = None,
        unit: int | None = None,
    ) -> None:
        self.root = root  # the class of the message that the whole source holds
        self.model_path = model_path
        self.folder = folder
        self.unit = unit  # of every offset, if the user said so
        self.versions: dict[str, Version] = {}  # of the data files, by location
        self.file_constants: dict[str, Source] = {}  # their files by location, as they were at load
        self.neighbours: dict[str, list[Reference]] = {}  # by location
        self.paged: dict[tuple[str, int], frozenset[int]] = {}  # by location and size: the offsets that count pages
        self.loaded_ranges: set[tuple[object, ...]] | None = None  # of all references, once they are asked for
        self._read_whole: dict[str | None, Source] = {}

    def note_versions(self, message: Message) -> None:
        """Look at the data files of a message that was just loaded, without opening them."""
        if isinstance(self.folder, LocalFolder):
            for location in locations_in(message):
                for name in spellings(location):
                    with suppress(OSError):
                        self.versions.setdefault(location, version_of(os.stat(os.path.join(self.folder.path, name))))

    def keep_open(self, file: Source) -> None:
        """Keep a large file that had to be read whole in the cache, or it would be read again for each tensor."""
        if not file.shared and file.size >= MIN_MAPPED_SIZE:
            self._read_whole[file.name] = file


def origin_of(tensor: TensorProto) -> Origin | None:
    """None for a tensor that was built in memory, unless its entries were copied from one that was loaded."""
    source = tensor._source
    origin: Origin | None = source.origin or next((entry._source.origin for entry in tensor.external_data), None)
    if origin is None and not source.self_contained:
        origin = source.origin = Origin()
    return origin


def give_origin(tensor: TensorProto, origin: Origin) -> None:
    """Move a tensor to a source of its own, since a source has one origin and its other tensors may need another."""
    alone = TensorProto.FromString(tensor.SerializeToString())
    alone._source.origin = origin
    tensor.CopyFrom(alone)


def as_loaded(source: Source) -> Message | None:
    """The whole message of a source with references, without the edits that were made since."""
    root: type[Message] | None = source.origin and source.origin.root
    return root._over(source, 0, source.size) if root else None


def folder_of(tensor: TensorProto, base_dir: BaseDir = None) -> Folder | None:
    """Where a reference leads: to `base_dir`, or else beside its model. Never to the working directory unasked."""
    origin = origin_of(tensor)
    own = origin.folder if origin else None
    if not base_dir or (own and os.path.normpath(absolute(os.fspath(base_dir))) == os.path.normpath(own.path)):
        return own
    return LocalFolder(os.fspath(base_dir))


def no_folder(tensor: TensorProto) -> ExternalDataError:
    problem = (
        f"is stored in {entries_of(tensor).get('location')!r}, but the model did not come from a folder. "
        "Load it by its path, or pass the folder as data_dir= (--data-dir) or base_dir."
    )
    return failure(tensor, problem, "external-data-unresolved")


def _range_of(tensor: TensorProto) -> tuple[object, ...]:
    entries = entries_of(tensor)
    return os.path.normpath(entries.get("location", "")), entries.get("offset", "0")


def _loaded_ranges(source: Source) -> set[tuple[object, ...]] | None:
    origin: Origin | None = source.origin
    if origin and origin.loaded_ranges is None and (root := as_loaded(source)):
        origin.loaded_ranges = set(map(_range_of, external_tensors(root)))
    return origin.loaded_ranges if origin else None


def were_repointed(tensors: list[TensorProto]) -> bool:
    """Whether references were moved after loading, as they are by a caller who has written a new data file."""
    loaded = list(filter(None, map(_loaded_ranges, {tensor._source for tensor in tensors})))
    return bool(loaded) and not all(any(each in ranges for ranges in loaded) for each in map(_range_of, tensors))


def data_file_of(tensors: list[TensorProto], location: str, base_dir: BaseDir = None) -> Source:
    """The file that these references of one model name, in the version that they were loaded beside."""
    origin, folder = origin_of(tensors[0]), folder_of(tensors[0], base_dir)
    if folder is None:
        raise no_folder(tensors[0])
    if origin and folder is origin.folder and location in origin.file_constants:
        return origin.file_constants[location]
    file = open_data_file(folder, location, tensors[0])
    if origin and isinstance(file, FileSource):
        origin.keep_open(file)
        found = file.identity[1:]
        loaded = origin.versions.setdefault(location, found) if folder is origin.folder else found
        if not is_version(found, loaded) and not were_repointed(tensors):
            raise SourceChangedError(
                f"{file.name!r} has changed since the model that refers to it was loaded. Load the model again.",
                file=file.name,
            )
    return file
