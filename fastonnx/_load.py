"""Opening models and tensors."""

from __future__ import annotations

import errno
import io
import os
from typing import IO, Any, TypeVar

from fastonnx import _lookalikes
from fastonnx._external.folders import LocalFolder, absolute
from fastonnx._external.resolve import Origin, external_tensors, load_tensors
from fastonnx._external.units import OffsetUnit, unit_size
from fastonnx._formats import BINARY, format_of, text_to_binary
from fastonnx._mapping import open_source
from fastonnx._message import Message
from fastonnx._messages import ModelProto, TensorProto
from fastonnx._source import BufferSource, Payload, Source, borrow
from fastonnx.errors import DecodeError

M = TypeVar("M", bound=Message)
StrPath = str | os.PathLike[str]
File = StrPath | IO[bytes]

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def _read_path(name: str, mmap: bool) -> tuple[Source, str | None]:
    path = absolute(name)
    descriptor = os.open(name, _READ_FLAGS)
    try:
        source = open_source(descriptor, path, name, mmap)
        if source is not None:
            return source, path
        if os.path.isdir(name):
            raise IsADirectoryError(errno.EISDIR, "This is a folder; name the model file inside it", name)
        with open(descriptor, "rb", closefd=False) as pipe:
            return BufferSource(pipe.read(), name), None
    finally:
        os.close(descriptor)


def _read_file_object(file: IO[bytes], mmap: bool) -> tuple[Source, str | None]:
    name = getattr(file, "name", None)
    name = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) and name else None
    path = absolute(name) if name else None
    # Only a plain file's descriptor holds what read() would return; a GzipFile has one too.
    raw = file.raw if type(file) is io.BufferedReader else file
    if type(raw) is io.FileIO and file.seekable() and file.tell() == 0:
        mapped = open_source(file.fileno(), path, name, mmap)
        if mapped is not None:
            file.seek(mapped.size)
            return mapped, path
    content = file.read()
    if isinstance(content, str):
        raise TypeError("the file is open in text mode; open it with 'rb'")
    source = borrow(content)
    source.name = name
    return source, path


def _parse(cls: type[M], source: Source, format: str) -> M:
    if format != BINARY:
        text = bytes(Payload(source, 0, source.size))
        source = BufferSource(text_to_binary(text, cls, format, source.name), source.name)
    try:
        return cls._parse(source)
    except DecodeError as error:
        if kind := _lookalikes.identify(bytes(Payload(source, 0, min(source.size, _lookalikes.HEAD_SIZE)))):
            error.args = (f"{'The data' if source.name is None else repr(source.name)} is not ONNX. {kind}",)
            error.expected = error.actual = None
        raise


def _load(
    cls: type[M], f: File, format: str | None, mmap: bool, data_dir: StrPath | None, offset_unit: OffsetUnit | None
) -> M:
    unit = None if offset_unit is None else unit_size(offset_unit)
    if type(f) is str or not hasattr(f, "read"):
        source, path = _read_path(os.fsdecode(f), mmap)
    else:
        source, path = _read_file_object(f, mmap)  # type: ignore[arg-type]
    if source.size == 0:
        subject = "The file" if source.name is None else repr(source.name)
        raise DecodeError(f"{subject} is empty: it has 0 bytes left to read.", file=source.name, offset=0, actual=0)
    message = _parse(cls, source, format or format_of(source.name))
    if not message._source.plain:
        folder = None
        if data_dir is not None:
            folder = LocalFolder(os.fspath(data_dir), path, mmap=mmap)
        elif path is not None:
            folder = LocalFolder(os.path.dirname(path), path, mmap=mmap)
        message._source.origin = Origin(cls, path, folder, unit)
    return message


def load_model(
    f: File,
    format: str | None = None,
    load_external_data: bool = True,
    *,
    mmap: bool = True,
    data_dir: StrPath | None = None,
    offset_unit: OffsetUnit | None = None,
) -> ModelProto:
    """Open a model. Its structure is checked now; fields are decoded, and weights read, when they are used.

    Args:
        f: a path or a binary file object.
        format: "protobuf", "textproto", "json" or "onnxtxt". By default the extension decides.
        load_external_data: attach the weights in external files. If False, tensors keep their references.
        mmap: map large files. If False, they are read into memory.
        data_dir: the folder of the external files, if that is not the model's.
        offset_unit: "bytes" or "pages": what external offsets count, where the model leaves that in doubt.
    """
    model = _load(ModelProto, f, format, mmap, data_dir, offset_unit)
    origin = model._source.origin
    if load_external_data and origin is not None and origin.folder is not None:
        load_tensors(external_tensors(model), origin.folder)
    return model


def load_tensor(f: File, format: str | None = None, *, mmap: bool = True) -> TensorProto:
    """Open a file that holds one tensor."""
    return _load(TensorProto, f, format, mmap, None, None)


def _load_buffer(cls: type[M], data: Any, format: str) -> M:
    message = _parse(cls, borrow(data.encode() if isinstance(data, str) and format != BINARY else data), format)
    if not message._source.plain:
        message._source.origin = Origin(cls)
    return message


def load_model_from_string(s: Any, format: str = BINARY) -> ModelProto:
    """Open a model in any buffer. An immutable one is borrowed and kept alive; a mutable one is copied."""
    return _load_buffer(ModelProto, s, format)


def load_tensor_from_string(s: Any, format: str = BINARY) -> TensorProto:
    """Open a tensor in any buffer. An immutable one is borrowed and kept alive; a mutable one is copied."""
    return _load_buffer(TensorProto, s, format)


def as_model(model: ModelProto | File | bytes, **load_options: Any) -> ModelProto:
    """For functions that take a model, its bytes or its path, with load's options."""
    if isinstance(model, bytes | bytearray | memoryview):
        return load_model_from_string(model)
    if isinstance(model, str | os.PathLike) or hasattr(model, "read"):
        return load_model(model, **load_options)  # type: ignore[arg-type]
    return ModelProto._accept(model)
