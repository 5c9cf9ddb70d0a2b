"""Opening models and tensors."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TypeVar

from fastonnx._core.message.api import Message
from fastonnx._core.storage.file_source import FileSource, open_source
from fastonnx._core.storage.region import read_all
from fastonnx._core.storage.source import BufferSource, Payload, Source, source_over
from fastonnx._load import lookalikes
from fastonnx._load.reader import Readable, Reader, descriptor_of, empty, name_of, path_of
from fastonnx._load.remote.urls import is_url, local_path
from fastonnx._load.text_formats import BINARY, format_of, text_to_binary
from fastonnx._schema import either
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.folders import Folder, LocalFolder, absolute
from fastonnx._tensor.locate import load_tensors, locate
from fastonnx._tensor.offset_units import OffsetUnit, unit_size
from fastonnx._tensor.open_files import version_of
from fastonnx._tensor.origins import Origin
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import DecodeError, ExternalDataError, SourceChangedError

if TYPE_CHECKING:
    from typing_extensions import TypeIs

M = TypeVar("M", bound=Message)
StrPath = str | os.PathLike[str]
File = StrPath | IO[bytes]
Input = File | Readable
StorageOptions = Mapping[str, Any] | None

_MAX_TRIES = 100  # a load starts again each time that a save replaces the model under it
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def _refuse_folder(name: str) -> None:
    if os.path.isdir(name):
        raise IsADirectoryError(errno.EISDIR, "This is a folder; name the model file inside it", name) from None


def _read_path(name: str, mmap: bool) -> tuple[Source, str | None]:
    path = absolute(name)
    try:
        descriptor = os.open(name, _READ_FLAGS)
    except PermissionError:  # which is what Windows says of a folder
        _refuse_folder(name)
        raise
    try:
        source = open_source(descriptor, path, name, mmap)
        if source is not None:
            return source, path
        _refuse_folder(name)
        with io.FileIO(descriptor, closefd=False) as pipe:
            return BufferSource(read_all(Reader(pipe, name).into), name), None
    finally:
        os.close(descriptor)


def _read_file_object(file: Any, mmap: bool) -> tuple[Source, str | None]:
    name, path = name_of(file), path_of(file)
    if (descriptor := descriptor_of(file)) is not None and file.seekable() and file.tell() == 0:
        mapped = open_source(descriptor, path, name, mmap)
        if mapped is not None:
            file.seek(mapped.size)
            return mapped, path
    # BytesIO hands over its bytes without a copy. Elsewhere read() may stop early, or hold everything twice.
    return BufferSource(file.read() if type(file) is io.BytesIO else read_all(Reader(file, name).into), name), path


def _read_url(
    cls: type[Message], url: str, format: str | None, mmap: bool, options: StorageOptions, prefetch: bool
) -> tuple[Source, str, str]:
    """The source, its format, and the URL that its data files are beside. A binary, partial source has been scanned."""
    from fastonnx._load.remote import opening
    from fastonnx._load.remote.protocols import resolve
    from fastonnx._load.remote.store import Address

    address, cached = resolve(Address(url, dict(options or {})))
    format = format or format_of(address.name)
    if cached is not None:
        return opening.open_cached(address, cached, mmap), format, address.url
    source = opening.open_structure(cls, address, prefetch) if format == BINARY else opening.open_whole(address)
    return source, format, address.url


def data_folder(
    model: str | None, data_dir: StrPath | None, mmap: bool = True, storage_options: StorageOptions = None
) -> Folder | None:
    """Where the data files are, for the model at an absolute path or a URL."""
    place = model if data_dir is None else local_path(os.fspath(data_dir))
    if place is None:
        return None
    if not is_url(place):
        return LocalFolder(os.path.dirname(place) if data_dir is None else place, model, mmap=mmap)
    from fastonnx._load.remote.folder import RemoteFolder
    from fastonnx._load.remote.store import Address

    return RemoteFolder(Address(place, dict(storage_options or {}), url_is_folder=data_dir is not None), mmap)


def _parse(cls: type[M], source: Source, format: str) -> M:
    if format != BINARY:
        text = bytes(Payload(source))
        source = BufferSource(text_to_binary(text, cls, format, source.name), source.name)
        source.copies_arrays = True
    try:
        return cls._parse(source)
    except DecodeError as error:
        lookalikes.explain(error, bytes(Payload(source).part(0, lookalikes.HEAD_SIZE)), cls)
        raise


def _load(
    cls: type[M],
    f: Any,
    format: str | None,
    mmap: bool,
    data_dir: StrPath | None,
    offset_unit: OffsetUnit | None,
    storage_options: StorageOptions,
    attach_data: bool = False,
    prefetch: bool = False,
    tries: int = _MAX_TRIES,
) -> M:
    unit = None if offset_unit is None else unit_size(offset_unit)
    url, path = None, None
    if type(f) is not str and hasattr(f, "read"):
        source, path = _read_file_object(f, mmap)
    elif type(f) is bytes and b"\0" in f:
        raise TypeError("These bytes are not a path. To open a message in memory, use the `_from_string` functions.")
    elif "://" in (name := os.fsdecode(f)) and is_url(name := local_path(name)):
        source, format, url = _read_url(cls, name, format, mmap, storage_options, prefetch)
    else:
        source, path = _read_path(name, mmap)
    if source.size == 0:
        raise empty(source.name)
    if prefetch:
        _prefetch([Payload(source)])
    format = format or format_of(source.name)
    message = cls._over(source, 0, source.size) if source.partial and format == BINARY else _parse(cls, source, format)
    lookalikes.refuse_other_message(message)
    if message._source.self_contained:
        return message
    origin = message._source.origin = Origin(cls, path, data_folder(url or path, data_dir, mmap, storage_options), unit)
    try:
        if attach_data and origin.folder is not None:
            tensors = external_tensors(message)
            if open_ahead := getattr(origin.folder, "open_ahead", None):
                open_ahead(tensors)
            load_tensors(tensors)
            if prefetch:
                _prefetch(filter(None, map(locate, tensors)))
        else:
            note_versions(origin, message)
    except ExternalDataError:
        if not _was_replaced(source):
            raise
    # A save replaces the model before any data file that it names. So if the model still stands, the data is its own.
    if not _was_replaced(source):
        return message
    if tries == 1 or hasattr(f, "read"):
        raise SourceChangedError(
            f"{source.name!r} was replaced while it was being loaded. Load it again.", file=source.name
        )
    return _load(cls, f, format, mmap, data_dir, offset_unit, storage_options, attach_data, prefetch, tries - 1)


def _prefetch(payloads: Iterable[Payload]) -> None:
    from fastonnx._tensor import bulk

    bulk.prefetch(payloads)


def note_versions(origin: Origin, message: Message) -> None:
    """Note the versions of the data files of a message whose references are left as they are."""
    if note_remote := getattr(origin.folder, "note_versions", None):
        note_remote(external_tensors(message))
    else:
        origin.note_versions(message)


def _was_replaced(source: Source) -> bool:
    with suppress(OSError):  # a save never removes the model
        if isinstance(source, FileSource) and source.path is not None:
            return version_of(os.stat(source.path)) != source.identity[1:]
    return False


def load_model(
    f: Input,
    format: str | None = None,
    load_external_data: bool = True,
    *,
    mmap: bool = True,
    data_dir: StrPath | None = None,
    offset_unit: OffsetUnit | None = None,
    storage_options: StorageOptions = None,
    prefetch: bool = False,
) -> ModelProto:
    """Open a model. Its structure is checked now; fields are decoded, and weights read, when they are used.

    Args:
        f: a path, a URL, or anything with a binary `read`.
        format: "protobuf", "textproto", "json" or "onnxtxt". By default the extension decides.
        load_external_data: attach the weights in external files. If False, tensors keep their references.
        mmap: map large files. If False, they are read into memory.
        data_dir: the folder of the external files, as a path or a URL, if that is not the model's.
        offset_unit: "bytes" or "pages": what external offsets count, where the model leaves that in doubt.
        storage_options: for a URL, such as credentials.
        prefetch: every weight will be read, so download them all now, in parallel, or read them ahead from disk.
    """
    return _load(ModelProto, f, format, mmap, data_dir, offset_unit, storage_options, load_external_data, prefetch)


def load_tensor(
    f: Input, format: str | None = None, *, mmap: bool = True, storage_options: StorageOptions = None
) -> TensorProto:
    """Open a file that holds one tensor."""
    return _load(TensorProto, f, format, mmap, None, None, storage_options)


def _load_buffer(cls: type[M], data: Any, format: str) -> M:
    message = _parse(cls, source_over(data.encode() if isinstance(data, str) and format != BINARY else data), format)
    if not message._source.self_contained:
        message._source.origin = Origin(cls)
    return message


def load_model_from_string(s: Any, format: str | None = BINARY) -> ModelProto:
    """Open a model in any buffer. An immutable one is borrowed and kept alive; a mutable one is copied."""
    return _load_buffer(ModelProto, s, format or BINARY)


def load_tensor_from_string(s: Any, format: str | None = BINARY) -> TensorProto:
    """Open a tensor in any buffer. An immutable one is borrowed and kept alive; a mutable one is copied."""
    return _load_buffer(TensorProto, s, format or BINARY)


def is_file(model: object) -> TypeIs[File]:
    """Whether it is something that `load` opens, rather than a message or its bytes."""
    return isinstance(model, str | os.PathLike) or hasattr(model, "read")


def as_model(model: either.ModelProto | File | bytes, **load_options: Any) -> ModelProto:
    """For functions that take a model, its bytes or its path, with load's options."""
    if isinstance(model, bytes | bytearray | memoryview):
        return load_model(io.BytesIO(model), **load_options) if load_options else load_model_from_string(model)
    if is_file(model):
        return load_model(model, **load_options)
    if load_options:
        raise TypeError(f"{next(iter(load_options))!r} is an option of `load`, and this model is loaded already.")
    return ModelProto._accept(model)
