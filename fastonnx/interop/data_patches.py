"""The functions for tensors and external data that `install()` replaces, by the rule of `patches.py`.

onnx opens every data file that is read, or has opened it just before, so the rules and errors are its release's.
"""

from __future__ import annotations

import functools
import os
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from fastonnx._core.kernels.arrays import read_array
from fastonnx._core.kernels.external_entries import attach, entries_of
from fastonnx._core.storage.source import Payload
from fastonnx._graph.skeleton import MIN_SIZE
from fastonnx._save.transfer import write_payloads
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.open_files import open_file
from fastonnx._tensor.origins import origin_of
from fastonnx.errors import TensorError
from fastonnx.interop import copies
from fastonnx.interop.bridge import Function, release

WHOLE_BYTES = frozenset(number for number, data_type in DATA_TYPES.items() if data_type.bits >= 8)
_KEYS = {"location", "offset", "length", "checksum", "basepath"}
_MIN_VIEW_SIZE = 1 << 17  # a smaller array is quicker to copy than to map


def raw_payload(tensor: Any) -> Payload | None:
    return tensor._payload("raw_data") if type(tensor) is TensorProto else None


def _checker_function(name: str) -> Any:
    return getattr(sys.modules["onnx.checker"].C, name, None)


def can_open_data_files() -> bool:
    """Whether this onnx has the one private function that the patches use."""
    name = "_open_external_data" if release() >= (1, 22) else "_resolve_external_data_location"
    return _checker_function(name) is not None


def _open(folder: str, location: str, tensor: TensorProto, read_only: bool) -> Any:
    mode = "rb" if read_only else "r+b"
    if release() >= (1, 22):
        return open(_checker_function("_open_external_data")(folder, location, tensor.name, read_only), mode, 0)
    resolve = _checker_function("_resolve_external_data_location")
    path = resolve(folder, location, tensor.name) if read_only else os.path.join(folder, location)
    no_links = getattr(os, "O_NOFOLLOW", 0) if release() == (1, 21) else 0
    return open(path, mode, 0, opener=lambda path, flags: os.open(path, flags | no_links))


def _external_payload(tensor: TensorProto, base_dir: str) -> Payload | None:
    """The bytes of a plain reference to a large range. None for any other, whose fate differs between releases."""
    entries = entries_of(tensor)
    counts = [entries[key] for key in ("offset", "length") if key in entries]
    if not (can_open_data_files() and entries.keys() <= _KEYS and len(entries) == len(tensor.external_data)):
        return None
    are_numbers = all(count.isascii() and count.isdigit() for count in counts)
    if not are_numbers or int(entries.get("length", MIN_SIZE)) < MIN_SIZE:
        return None
    location, start = entries.get("location", ""), int(entries.get("offset", 0))
    with _open(base_dir, location, tensor, read_only=True) as file:
        available = os.fstat(file.fileno()).st_size - start
        size = int(entries.get("length", available))
        path = os.path.abspath(os.path.join(base_dir, location))
        source = open_file(file.fileno(), path, path) if MIN_SIZE <= size <= available else None
    if source is None:
        return None
    if origin := origin_of(tensor):
        origin.keep_open(source)
    return Payload(source, start, size)


def load_external_data_for_tensor(original: Function, tensor: Any, base_dir: str) -> None:
    payload = _external_payload(tensor, base_dir) if type(tensor) is TensorProto else None
    if payload is None:
        original(tensor, base_dir)
    elif release() >= (1, 23):
        attach(tensor, payload)
    else:  # the tensor keeps its entries
        tensor._set_payload("raw_data", payload)


def convert_model_to_external_data(
    original: Function,
    model: Any,
    all_tensors_to_one_file: bool = True,
    location: str | None = None,
    size_threshold: int = 1024,
    convert_attribute: bool = False,
) -> None:
    """The original copies each weight to learn its size. So while it runs, short data stands in for the large ones."""
    tensors = model._find(TensorProto, min_size=MIN_SIZE) if type(model) is ModelProto else []
    payloads = ((tensor, raw_payload(tensor)) for tensor in tensors)
    hidden = [(tensor, data) for tensor, data in payloads if data and size_threshold <= MIN_SIZE < data.size]
    try:
        for tensor, _ in hidden:
            tensor.raw_data = bytes(MIN_SIZE)
        original(model, all_tensors_to_one_file, location, size_threshold, convert_attribute)
    finally:
        for tensor, payload in hidden:
            tensor._set_payload("raw_data", payload)


def _make_way(tensor: Any, base_path: str) -> None:
    """onnx opens the file from C++, which Windows refuses while it is mapped. Opening it here first detaches it."""
    for entry in tensor.external_data:
        if entry.key == "location" and not os.path.splitdrive(entry.value)[0]:
            with suppress(OSError, ValueError):  # the original has its own errors
                if os.path.isfile(path := os.path.join(base_path, entry.value)):
                    os.close(os.open(path, os.O_WRONLY))


def save_external_data(original: Function, tensor: Any, base_path: str) -> None:
    """The original saves the tensor without its bytes, which settles their place. Then they are copied there."""
    if sys.platform == "win32":
        _make_way(tensor, base_path)
    payload = raw_payload(tensor)
    if payload is None or payload.size < MIN_SIZE or not can_open_data_files():
        original(tensor, base_path)
        return
    tensor.raw_data = b""
    try:
        original(tensor, base_path)
    finally:
        tensor._set_payload("raw_data", payload)
    entries = {entry.key: entry for entry in tensor.external_data}
    with _open(base_path, entries["location"].value, tensor, read_only=False) as file:
        file.seek(int(entries["offset"].value))
        write_payloads(file, [payload])
    entries["length"].value = str(payload.size)


@functools.cache
def _plain_types() -> frozenset[int]:
    """The data types that this onnx reads as np.frombuffer does. Before 1.19 it had dtypes of its own."""
    known = WHOLE_BYTES.intersection(TensorProto.DataType.values())
    return known if release() >= (1, 19) else frozenset(each for each in known if not DATA_TYPES[each].min_ir_version)


def raw_array(tensor: Any, base_dir: str | None = None) -> Any:
    """As np.frombuffer(tensor.raw_data) would be: read-only, aligned and independent. None for other tensors."""
    if type(tensor) is not TensorProto or tensor.data_type not in _plain_types() or tensor.HasField("segment"):
        return None
    if tensor.data_location != TensorProto.EXTERNAL:
        payload = tensor._payload("raw_data")
    elif (payload := None if base_dir is None else _external_payload(tensor, base_dir)) and release() < (1, 23):
        tensor._set_payload("raw_data", payload)
    if payload is None:
        return None
    try:
        view = read_array(tensor, payload)
    except TensorError:
        return None
    # torch.from_numpy ignores the read-only flag, so the array cannot lie in the model's own bytes.
    private = payload.private_view() if view.flags.aligned and payload.size >= _MIN_VIEW_SIZE else None
    if private is not None:
        array = np.frombuffer(memoryview(private), view.dtype).reshape(view.shape)
    else:
        array = np.empty(view.shape, view.dtype)
        copies.copy_into(payload, array.reshape(-1).view(np.uint8).data)
    array.flags.writeable = False
    return array


def to_array(original: Function, tensor: Any, *arguments: Any, **options: Any) -> Any:
    base_dir = arguments[0] if arguments else options.get("base_dir", (original.__defaults__ or (None,))[0])
    array = raw_array(tensor, base_dir) if len(arguments) <= 1 and options.keys() <= {"base_dir"} else None
    return original(tensor, *arguments, **options) if array is None else array
