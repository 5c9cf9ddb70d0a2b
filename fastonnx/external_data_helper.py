"""Reading and setting a tensor's reference to external data, as `onnx.external_data_helper` does."""

from __future__ import annotations

import os
import re
import uuid
import warnings
from typing import TYPE_CHECKING

from fastonnx._core.kernels.external_entries import attach, entries_of, parse_count
from fastonnx._save.data_files import check_location
from fastonnx._save.movable import movable_tensors
from fastonnx._schema import either
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.locate import external_payload, is_in_data_file, load_tensors
from fastonnx._tensor.origins import BaseDir, folder_of
from fastonnx._tensor.references import external_tensors
from fastonnx.interop.onnx_only import forwarder

__all__ = [
    "ExternalDataInfo",
    "convert_model_to_external_data",
    "load_external_data_for_model",
    "load_external_data_for_tensor",
    "set_external_data",
    "uses_external_data",
]

_KEYS = ("location", "offset", "length", "checksum", "basepath")
_PLAIN_FILE_NAME = re.compile(r'(?!\.)[^<>:;,?"*|/\\\x00-\x1f]+')


class ExternalDataInfo:
    """A tensor's `external_data` entries, as they are written. No file is opened."""

    def __init__(self, tensor: either.TensorProto) -> None:
        tensor = TensorProto._accept(tensor)
        entries = entries_of(tensor)
        self.location = entries.get("location", "")
        self.offset = parse_count(tensor, "offset", entries["offset"]) if "offset" in entries else None
        self.length = parse_count(tensor, "length", entries["length"]) if "length" in entries else None
        self.checksum = entries.get("checksum")
        self.basepath = entries.get("basepath", "")
        if unknown := [key[:100] for key in entries if key not in _KEYS]:
            warnings.warn(f"Tensor {tensor.name!r} has unknown external data keys: {unknown[:10]!r}", stacklevel=2)


def uses_external_data(tensor: either.TensorProto) -> bool:
    """Whether the tensor's `data_location` is EXTERNAL."""
    return tensor.data_location == TensorProto.EXTERNAL


def _named_folder(tensor: TensorProto, base_dir: BaseDir) -> BaseDir:
    """An empty `base_dir`, as from `os.path.dirname("model.onnx")`, is the tensor's folder, or else the current one."""
    return base_dir or (None if folder_of(tensor) else os.curdir)


def load_external_data_for_tensor(tensor: either.TensorProto, base_dir: str | os.PathLike[str]) -> None:
    """Make the bytes that a tensor refers to its raw_data. They stay in their file until they are read."""
    ours = TensorProto._accept(tensor)
    payload = external_payload(ours, _named_folder(ours, base_dir))
    if ours is tensor:
        return attach(ours, payload)
    tensor.raw_data = bytes(payload)  # one of onnx's own messages can only hold a copy
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _require_ours(model: object) -> None:
    if not isinstance(model, ModelProto):
        raise TypeError(f"Expected a fastonnx.ModelProto to change in place, got {type(model)!r}.")


def load_external_data_for_model(model: ModelProto, base_dir: str | os.PathLike[str]) -> None:
    """Attach the data of every external tensor, as `load` does. After an error, none has changed."""
    _require_ours(model)
    if tensors := external_tensors(model):
        load_tensors(tensors, _named_folder(tensors[0], base_dir))


def set_external_data(
    tensor: either.TensorProto,
    location: str,
    offset: int | None = None,
    length: int | None = None,
    checksum: str | None = None,
    basepath: str | None = None,
) -> None:
    """Mark a tensor with raw_data, so that `save` writes that data to `location`."""
    if not tensor.HasField("raw_data"):
        raise ValueError(f"Tensor {tensor.name!r} has no raw_data to store externally.")
    counts = [None if count is None else int(count) for count in (offset, length)]
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in zip(_KEYS, (location, *counts, checksum, basepath), strict=True):
        if value is not None:
            tensor.external_data.add(key=key, value=str(value))


def _is_file_name(name: str | bytes) -> bool:
    return isinstance(name, str) and len(name.encode()) <= 255 and _PLAIN_FILE_NAME.fullmatch(name) is not None


def convert_model_to_external_data(
    model: ModelProto,
    all_tensors_to_one_file: bool = True,
    location: str | None = None,
    size_threshold: int = 1024,
    convert_attribute: bool = False,
) -> None:
    """Mark the initializers, and with `convert_attribute` the attributes, whose raw_data reaches `size_threshold`.

    Nothing is written until `save`. Without a `location`, or a tensor name that can be a file's, a name is made up.
    """
    _require_ours(model)
    shared = check_location(location) if location and all_tensors_to_one_file else f"{uuid.uuid4()}.data"
    for tensor in movable_tensors(model, size_threshold, convert_attribute):
        payload = tensor._payload("raw_data")
        if payload is None or payload.size < size_threshold or is_in_data_file(tensor):
            continue
        if all_tensors_to_one_file:
            set_external_data(tensor, shared)
        else:
            set_external_data(tensor, tensor.name if _is_file_name(tensor.name) else str(uuid.uuid4()))


if TYPE_CHECKING:
    from fastonnx.interop.stubs.external_data_helper import *  # noqa: F403
else:
    __getattr__ = forwarder(__name__)
