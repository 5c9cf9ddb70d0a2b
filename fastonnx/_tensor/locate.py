"""Where are a tensor's bytes? Everything that reads, copies or saves a tensor asks here.

A *reference* names a range of a data file. A *marked* tensor names one too, but still holds its data, because a
program has asked for the next save to put it there.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from contextlib import suppress

import numpy as np

from fastonnx._core.kernels.arrays import raw_byte_count, read_array
from fastonnx._core.kernels.bit_packing import pack
from fastonnx._core.kernels.bulk_fields import packed_floats
from fastonnx._core.kernels.external_entries import Reference, attach, came_with_raw_data, is_reference
from fastonnx._core.message.api import Message
from fastonnx._core.storage.source import PartialSource, Payload, Source
from fastonnx._schema.data_types import DATA_TYPES
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.offset_units import PAGE, offset_unit, paged_offsets
from fastonnx._tensor.origins import BaseDir, Origin, data_file_of, folder_of, origin_of
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import TensorError

_Uses = tuple[list[TensorProto], list[Reference]]


def locate(tensor: TensorProto, base_dir: BaseDir = None) -> Payload | None:
    """A tensor's bytes as raw data: in a data file, in `raw_data` or in a typed field. Nothing is read yet.

    None if there is no raw form: for strings, segments, and tensors without data or with a bad shape.
    """
    if tensor.data_type == TensorProto.STRING or tensor.HasField("segment"):
        return None
    if is_in_data_file(tensor, base_dir):
        return external_payload(tensor, base_dir)
    if (raw := tensor._payload("raw_data")) is not None:
        return raw
    size = _expected_size(tensor)
    if not size or not getattr(tensor, field := DATA_TYPES[tensor.data_type].field):
        return None
    return packed_floats(tensor, field) or Payload(DecodedSource(tensor, size), 0, size)


def is_in_data_file(tensor: TensorProto, base_dir: BaseDir = None) -> bool:
    """True for a reference, and False for a marked tensor and an inline one."""
    if not is_reference(tensor):
        return False
    raw = tensor._payload("raw_data")
    if raw is None or (raw.size == 0 and _expected_size(tensor) != 0):  # some tools empty it rather than clear it
        return True
    # Some exporters leave stale bytes behind. The file wins, as in onnx, if there is one to be had.
    return came_with_raw_data(tensor) and folder_of(tensor, base_dir) is not None


def references_in(message: Message) -> list[TensorProto]:
    return list(filter(is_in_data_file, external_tensors(message)))


def marked_in(message: Message) -> list[tuple[TensorProto, Payload]]:
    holding = ((each, each._payload("raw_data")) for each in external_tensors(message) if not is_in_data_file(each))
    return [(tensor, payload) for tensor, payload in holding if payload is not None]


def _expected_size(tensor: TensorProto) -> int | None:
    with suppress(TensorError):
        return raw_byte_count(tensor)
    return None


class DecodedSource(PartialSource):
    """The raw form of a typed field. It is made when it is read, so only one tensor's exists at a time."""

    def __init__(self, tensor: TensorProto, size: int) -> None:
        super().__init__(b"", tensor._source.name, size)
        self._tensor = copy.copy(tensor)
        self._raw: Payload | None = None

    def fetch(self, start: int, end: int) -> Payload:
        raw = self._raw or self._decode()
        self._raw = raw if end < self.size else None
        return raw.part(start, end - start)

    def _decode(self) -> Payload:
        with Payload(self._tensor._source, 0, 0):  # raises if the file changes meanwhile
            array, bits = read_array(self._tensor), DATA_TYPES[self._tensor.data_type].bits
        return Payload.of(pack(array, bits) if bits < 8 else array.reshape(-1).view(np.uint8).data)


def external_payload(tensor: TensorProto, base_dir: BaseDir = None) -> Payload:
    """The bytes that a reference names: in `base_dir`, or beside the model that it came from."""
    reference = Reference(tensor)
    file = data_file_of([tensor], reference.location, base_dir)
    return reference.payload(tensor, file, offset_unit(tensor, reference, file))


def load_tensors(tensors: list[TensorProto], base_dir: BaseDir = None) -> None:
    """Attach the data of all these references, or of none. FileConstant values are checked, and stay references."""
    # Lists side by side, rather than a pair for each tensor: thousands of those would set off the garbage collector.
    by_model: dict[tuple[Origin | None, str], _Uses] = defaultdict(lambda: ([], []))
    for tensor in tensors:
        reference = Reference(tensor)
        users, references = by_model[tensor._source.origin or origin_of(tensor), reference.location]
        users.append(tensor)
        references.append(reference)
    by_file: dict[Source, _Uses] = defaultdict(lambda: ([], []))
    for (_, location), (users, references) in by_model.items():
        uses = by_file[data_file_of(users, location, base_dir)]
        uses[0].extend(users)
        uses[1].extend(references)
    found, payloads = [], []
    for file, (users, references) in by_file.items():
        origin = origin_of(users[0]) or Origin()
        blamed = next((tensor for tensor, use in zip(users, references, strict=True) if use.offset), users[0])
        paged = frozenset() if origin.unit else paged_offsets(references, file, blamed)
        unit = origin.unit or 1
        for tensor, reference in zip(users, references, strict=True):
            payload = reference.payload(tensor, file, PAGE if paged and reference.offset in paged else unit)
            if reference.is_constant:
                origin.file_constants[reference.location], origin.paged[reference.location, file.size] = file, paged
                origin.folder = folder_of(tensor, base_dir)
            else:
                found.append(tensor)
                payloads.append(payload)
    for tensor, payload in zip(found, payloads, strict=True):
        attach(tensor, payload)
