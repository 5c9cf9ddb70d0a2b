"""Whether a file's offsets count bytes, or the 4096-byte pages of Huawei Ascend's 2022 parser."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Literal

from fastonnx._core.kernels.external_entries import Reference, are_in_a_row, failure
from fastonnx._core.message.api import Message
from fastonnx._core.message.tree import edit_count
from fastonnx._core.storage.source import Source
from fastonnx._schema.messages import TensorProto
from fastonnx._tensor.origins import Origin, as_loaded, origin_of
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import ExternalDataError

PAGE = 4096
OffsetUnit = Literal["bytes", "pages", 1, 4096]
_UNITS: dict[object, int] = {"bytes": 1, "pages": PAGE, 1: 1, PAGE: PAGE}


def unit_size(offset_unit: OffsetUnit) -> int:
    if offset_unit not in _UNITS:
        raise ValueError(f"offset_unit must be 'bytes' (or 1) or 'pages' (or {PAGE}), not {offset_unit!r}")
    return _UNITS[offset_unit]


def _layout(ranges: list[tuple[int, int | None]]) -> tuple[bool, int]:
    """Whether (start, length) ranges overlap, and where they end. Tensors may share a start: tied weights do."""
    overlap, previous, end = False, -1, 0
    for start, length in sorted(ranges, key=itemgetter(0)):
        if length:
            if start < end and start != previous:
                overlap = True
            previous = start
            if start + length > end:
                end = start + length
    return overlap, end


def paged_offsets(uses: list[Reference], file: Source, blamed: TensorProto) -> frozenset[int]:
    """Those of the offsets into one file that count pages. Refuses where that cannot be told."""
    if are_in_a_row(uses):
        return frozenset()
    constants = frozenset([use.offset for use in uses if use.is_constant and use.offset])
    overlap_as_bytes, end_as_bytes = _layout([(use.offset, use.length) for use in uses])
    if not constants and not overlap_as_bytes:
        return constants
    overlap_as_pages, end_as_pages = _layout(
        [(use.offset * (PAGE if use.is_constant or not constants else 1), use.length) for use in uses]
    )
    as_bytes = not overlap_as_bytes and end_as_bytes <= file.size
    as_pages = not overlap_as_pages and end_as_pages <= file.size
    if not constants:
        if not as_pages:  # they overlap either way, so some tensors are slices of others
            return constants
        doubt = "overlap if they count bytes, and do not if they count pages"
    elif as_pages and not as_bytes and constants.isdisjoint(use.offset for use in uses if not use.is_constant):
        return constants
    elif as_pages:
        doubt = "fit whether they count bytes or pages"
    elif not overlap_as_bytes:
        return frozenset()  # if the file is short, reading says so
    else:
        doubt = f"overlap if they count bytes, and as pages overlap or need {end_as_pages:,} bytes of its {file.size:,}"
    raise failure(
        blamed,
        f"is stored in {file.name!r}, whose tensors' offsets {doubt}. "
        f"Load the model with offset_unit='bytes' or offset_unit='pages' ({PAGE} bytes each).",
        "external-data-offset-unit-unknown",
        file=file.name,
    )


def _root(message: Message) -> Message:
    while message._parent is not None:
        message = message._parent
    return message


@lru_cache(maxsize=1)
def _origin_until_next_edit(root_id: int, edits: int) -> Origin:
    """An Origin for a model that was built in memory, and so has none. The arguments are only the cache's key."""
    return Origin()


def _neighbours(tensor: TensorProto) -> dict[str, list[Reference]]:
    """The references of the model that a tensor was loaded with, or else of the one it is in, by location."""
    root = as_loaded(tensor._source) or _root(tensor)
    references: dict[str, list[Reference]] = {}
    for other in external_tensors(root):
        with suppress(ExternalDataError):  # another tensor's fault, reported when that one is read
            reference = Reference(other)
            references.setdefault(reference.location, []).append(reference)
    return references


def offset_unit(tensor: TensorProto, reference: Reference, file: Source) -> int:
    """The bytes that one step of a reference's offset counts."""
    origin = origin_of(tensor)
    if origin is not None and origin.unit:
        return origin.unit
    if reference.offset == 0 or (origin is None and not reference.is_constant):
        return 1
    origin = origin or _origin_until_next_edit(id(_root(tensor)), edit_count())
    key = reference.location, file.size
    if key not in origin.paged:
        if reference.location not in origin.neighbours:  # kept, so that many files take one walk
            origin.neighbours.update(_neighbours(tensor))
        origin.paged[key] = paged_offsets(origin.neighbours.get(reference.location, []), file, tensor)
    return PAGE if reference.offset in origin.paged[key] else 1
