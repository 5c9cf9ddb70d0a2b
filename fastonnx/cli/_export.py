"""Weights as a .safetensors or .npz file, in memory that does not grow with them."""

from __future__ import annotations

import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from fastonnx._load.progress import Advance, progress
from fastonnx._reports.numbers import wider_type
from fastonnx._save.staging import Staging, has_content, sync_folders
from fastonnx._save.target import Target
from fastonnx._save.transfer import write_payloads
from fastonnx._schema.messages import TensorProto
from fastonnx._weights.reading import BLOCK
from fastonnx._weights.ref import WeightRef
from fastonnx.cli._errors import CommandError

EXTENSIONS = (".safetensors", ".npz")
MAX_PADDED_STRINGS = 1 << 28  # characters; numpy pads every string to the longest
MAX_SAFETENSORS_HEADER = 100_000_000
MAX_MEMBER_NAME = 0xFFFF  # bytes; zip's
MIN_TRANSPOSED_ROWS = 64  # in one block, so that each cache line of the weight is read once
# A key of an .npz is the name of a file in a zip archive: it must not be a path, a drive, or another key + ".npy".
_NOT_IN_FILE_NAMES = re.compile(r"[%/\\]|(?<=^.):|\.(?=npy$)")


class Entry(NamedTuple):
    """A weight, with the name and the layout that it is to have in the file."""

    ref: WeightRef
    name: str
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ref.shape[::-1] if self.transposed else self.ref.shape

    def blocks(self) -> Iterator[NDArray[Any]]:
        if not self.transposed:
            yield from self.ref.blocks()
            return
        with self.ref._viewed_payload() or nullcontext():
            array = self.ref.numpy().T
            rows = max(BLOCK * len(array) // (array.size or 1), MIN_TRANSPOSED_ROWS)
            for start in range(0, len(array), rows):
                yield np.ascontiguousarray(array[start : start + rows]).reshape(-1)


def _is_npz(path: str) -> bool:
    return path.lower().endswith(".npz")


def key_in(path: str, name: str) -> str:
    """The key that a weight has in the exported file."""
    if _is_npz(path):
        key = _NOT_IN_FILE_NAMES.sub(lambda match: "%2E" if match[0] == "." else quote(match[0], safe=""), name)
        return key if key.isprintable() else "".join([each if each.isprintable() else quote(each) for each in key])
    return name + "_" if re.fullmatch("__metadata_{2,}", name) else name  # safetensors keeps one name for itself


def can_hold(path: str, entry: Entry) -> bool:
    ref = entry.ref
    if not _is_npz(path):
        return ref.data_type not in (TensorProto.STRING, TensorProto.COMPLEX128)
    if len(key_in(path, entry.name).encode()) + len(".npy") > MAX_MEMBER_NAME:
        return False
    longest = max(map(len, ref.numpy().flat), default=0) if ref.data_type == TensorProto.STRING else 0
    return longest * ref.size <= MAX_PADDED_STRINGS


def type_in(path: str, ref: WeightRef) -> np.dtype[Any]:
    """Where the format lacks a weight's type, a wider one that holds every value."""
    wider = wider_type(ref.data_type)
    if wider is None or (not _is_npz(path) and ref.dtype.name.startswith(("bfloat", "float8"))):
        return ref.dtype
    return np.dtype(wider)


def _blocks_as(dtype: np.dtype[Any], entry: Entry, advance: Advance) -> Iterator[memoryview]:
    for block in entry.blocks():
        yield block.astype(dtype, copy=False).view(np.uint8).data
        advance(block.nbytes)


class _Sequential(io.RawIOBase):
    """Hides `seek`, so that zipfile puts each size after its member instead of going back. Some mounts cannot."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, data: Any) -> int:
        return self._file.write(data)


def _write_npz(path: str, file: IO[bytes], entries: list[Entry], advance: Advance) -> None:
    """As numpy.savez does, which would need every array at once, and cannot take one named `file`."""
    with zipfile.ZipFile(_Sequential(file), "w") as archive:
        for entry in entries:
            ref = entry.ref
            with archive.open(f"{key_in(path, entry.name)}.npy", "w", force_zip64=True) as member:
                if ref.data_type == TensorProto.STRING:
                    np.lib.format.write_array(member, ref.numpy().astype(str), allow_pickle=False)
                    continue
                dtype = type_in(path, ref)
                header = {"descr": dtype.str, "fortran_order": False, "shape": entry.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for block in _blocks_as(dtype, entry, advance):
                    member.write(block)


def _safetensors_type(dtype: np.dtype[Any]) -> str:
    if dtype.name.startswith("float8"):
        return "F8_" + dtype.name.removeprefix("float8_").removesuffix("fn").replace("m0fnu", "m0").upper()
    return {"bool": "BOOL", "bfloat16": "BF16"}.get(dtype.name, f"{dtype.kind.upper()}{8 * dtype.itemsize}")


def _write_safetensors(path: str, file: IO[bytes], entries: list[Entry], advance: Advance) -> None:
    """The library's writer needs every array at once, makes a temporary file of its own, and ignores Ctrl-C."""
    typed = [(type_in(path, entry.ref), entry) for entry in entries]
    typed.sort(key=lambda pair: -pair[0].itemsize)  # keeps all aligned
    described, end = {}, 0
    for dtype, entry in typed:
        start, end = end, end + entry.ref.size * dtype.itemsize
        described[key_in(path, entry.name)] = {
            "dtype": _safetensors_type(dtype),
            "shape": entry.shape,
            "data_offsets": (start, end),
        }
    header = json.dumps(described, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_SAFETENSORS_HEADER:
        raise CommandError(
            f"The weights' names take {len(header):,} bytes, and safetensors reads at most 100 MB of them."
        )
    file.write(len(header).to_bytes(8, "little") + header)
    for dtype, entry in typed:
        if dtype == entry.ref.dtype and not entry.transposed and (payload := entry.ref._viewed_payload()):
            write_payloads(file, [payload], advance)
        else:
            file.writelines(_blocks_as(dtype, entry, advance))


def export(entries: list[Entry], path: str) -> None:
    """As with `save`, the path holds its old file until the new one is complete, and keeps its permissions."""
    final = Target(path).path
    if final is None:
        raise CommandError(f"{path!r} is not a regular file, which an export needs.")

    def write(descriptor: int) -> None:
        total = sum(entry.ref.nbytes for entry in entries)
        with (
            progress(f"Writing {os.path.basename(path)!r}", total) as advance,
            open(descriptor, "wb", closefd=False) as file,
        ):
            (_write_npz if _is_npz(path) else _write_safetensors)(path, file, entries, advance)

    with Staging(final) as staging:
        if staging.has_leftovers:
            staging.sweep((), ())
        sync = has_content(final)
        staging.rename(staging.fill(final, write, sync), final)
        if sync:
            sync_folders([final])
