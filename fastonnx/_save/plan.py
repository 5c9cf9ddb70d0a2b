"""The first step of a save: deciding on every byte of every file. Nothing is written here."""

from __future__ import annotations

import copy
import itertools
import operator
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fastonnx._core.kernels.external_entries import attach
from fastonnx._core.message.api import Message
from fastonnx._core.storage.source import Payload, Source
from fastonnx._core.wire.output_passes import aligned, is_too_deep
from fastonnx._load.loading import StrPath
from fastonnx._load.text_formats import BINARY, to_text
from fastonnx._save.data_files import DataFile, check_location
from fastonnx._save.destination import Destination, entry_path
from fastonnx._save.in_place import keep_layout
from fastonnx._save.layout import Layout
from fastonnx._save.target import Target
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.definitions import MAX_MESSAGE_SIZE
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.folders import LocalFolder
from fastonnx._tensor.locate import marked_in
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import FastOnnxError

_ALIGNMENTS = {
    row.number: max(row.bits // (16 if row.name.startswith("COMPLEX") else 8), 1) for row in DATA_TYPES.values()
}
_MAX_INLINE = MAX_MESSAGE_SIZE - 16  # protobuf's C++ parser keeps a margin below its limit
_MAX_PADDING = 64  # bytes that `align` may add for one tensor


class Options(NamedTuple):
    """The keywords of `save_model`."""

    save_as_external_data: bool | None = None
    all_tensors_to_one_file: bool = True
    location: StrPath | None = None
    size_threshold: int = 1024
    convert_attribute: bool = False
    align: bool = False
    max_shard_size: int | None = None
    companions: Mapping[str, Source] = {}  # for the commands: other files that the model needs, by location

    def checked(self) -> Options:
        if self.location and self.save_as_external_data is not False:
            check_location(self.location)
        if self.max_shard_size is None:
            return self
        if operator.index(self.max_shard_size) <= 0:
            raise ValueError(f"max_shard_size is a positive number of bytes, not {self.max_shard_size}.")
        if self.save_as_external_data is False or not self.all_tensors_to_one_file:
            raise ValueError("max_shard_size cannot go with save_as_external_data or all_tensors_to_one_file off.")
        return self._replace(save_as_external_data=True)


class Plan(NamedTuple):
    message: Message  # if there are data files, a copy that refers to them
    encode: Callable[[], list[Payload]]
    pieces: list[Payload]  # what `encode` gave
    files: list[DataFile]
    destination: Destination | None

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces)) + sum(file.size for file in self.files)


def make_plan(message: Message, target: Target, format: str, options: Options) -> Plan:
    files: list[DataFile] = []
    destination = None
    if isinstance(message, ModelProto):
        if target.path is None:
            message = _inlined(message, options)
        else:
            message, files, destination = _laid_out(message, target.path, options)
        if _must_spill(message, options):
            reason = "no more of it can be external data" if destination else "a stream has no folder for a data file"
            raise FastOnnxError(
                f"The model takes {message.ByteSize():,} bytes, other readers stop at 2 GiB, and {reason}. "
                "Pass save_as_external_data=False to write one file that only fastonnx can load.",
                file=target.name,
                expected=_MAX_INLINE,
                actual=message.ByteSize(),
            )

    def encode() -> list[Payload]:
        pieces = message._pieces()
        if is_too_deep(pieces, type(message)):
            raise FastOnnxError(
                "The model's messages are nested more than 100 deep (about 33 graphs), so nothing could load it again.",
                file=target.name,
            )
        if format != BINARY:
            return [Payload.of(to_text(message, format))]
        return aligned(pieces, type(message), _ALIGNMENTS) if options.align else pieces

    return Plan(message, encode, encode(), files, destination)


def _must_spill(model: Message, options: Options) -> bool:
    padding = _MAX_PADDING * len(model._find(TensorProto)) if options.align else 0
    return options.save_as_external_data is not False and model.ByteSize() + padding > _MAX_INLINE


def _inlined(model: ModelProto, options: Options) -> ModelProto:
    """Where there is no folder to write to, a marked tensor keeps its data and loses its mark."""
    if options.save_as_external_data:
        raise ValueError("External data needs a folder: save to a path, or to a file that was opened by its name.")
    if marked_in(model):
        model = copy.copy(model)
        for tensor, payload in marked_in(model):
            attach(tensor, payload)
    return model


def _loaded_files(model: ModelProto) -> list[Source]:
    """The model files with external data that this model, or the parts it was put together from, came from."""
    parts = itertools.chain((model, model.graph), model.graph.initializer)
    sources = dict.fromkeys(part._source for part in parts)
    return [s for s in sources if s.origin is not None and s.origin.root is ModelProto and s.origin.model_path]


def _laid_out(model: ModelProto, path: str, options: Options) -> tuple[ModelProto, list[DataFile], Destination]:
    """The model as it is to be written, and the data files that it needs written."""
    may_be_in_place = options.save_as_external_data is None and os.path.lexists(path)
    loaded = _loaded_files(model) if may_be_in_place else []
    own = next((file for file in loaded if entry_path(file.origin.model_path) == path), None)
    data_dir = own.origin.folder.path if own and isinstance(own.origin.folder, LocalFolder) else None
    destination = Destination(path, data_dir)
    destination.refuse_data_file()
    has_files = own or options.save_as_external_data or options.companions or external_tensors(model)
    if not has_files and not _must_spill(model, options):
        return model, [], destination
    destination.other_models.update(file.origin.model_path for file in loaded or _loaded_files(model))
    location = check_location(options.location) if options.location else None
    layout = Layout(copy.copy(model), destination, options.size_threshold, options.companions)
    if options.save_as_external_data:
        layout.move_out(options.convert_attribute, location, options.all_tensors_to_one_file, options.max_shard_size)
    elif own is not None:
        keep_layout(layout, ModelProto._over(own, 0, own.size))
    layout.write_marked()
    for attributes in (options.convert_attribute, True):
        if _must_spill(layout.model, options):
            layout.move_out(attributes, location, options.all_tensors_to_one_file, options.max_shard_size)
    # Skip the files that an earlier save of this same edit wrote. Only now is it known what each is to hold.
    files = [file for file in layout.files.values() if own is None or not file.is_on_disk()]
    return layout.model, files, destination
