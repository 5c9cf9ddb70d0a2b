"""Reading many payloads at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastonnx._core.storage.source import Payload, Source
from fastonnx._core.system import pages
from fastonnx._tensor import disk
from fastonnx._tensor.memory import Arena

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MIN_MAPPED = 1 << 20  # less is quicker to copy


def read_into(pairs: Sequence[tuple[Payload, memoryview]], prepare: disk.Prepare | None = None) -> None:
    """Copy each payload into its buffer, which is writable, of bytes, and of the payload's size."""
    by_source: dict[Source, list[disk.Target]] = defaultdict(list)
    for payload, buffer in pairs:
        if buffer.nbytes != payload.size:
            raise ValueError(f"{payload.size} bytes do not fit a buffer of {buffer.nbytes}")
        if payload.size:
            by_source[payload.source].append((payload.offset, buffer))
    # Remote sources are read as one transfer, since some models have a file for each tensor.
    remote: dict[Any, list[disk.Target]] = {}
    for source, targets in by_source.items():
        if not source.partial:
            disk.read_into(source, targets, prepare or (lambda part: None))
        elif hasattr(source, "read_together"):
            remote[source] = targets
        else:
            for offset, buffer in targets:
                buffer[:] = memoryview(Payload(source, offset, buffer.nbytes))
    if remote:
        next(iter(remote)).read_together(remote)


def _ranges_by_source(payloads: Iterable[Payload]) -> dict[Any, list[disk.Range]]:
    by_source = defaultdict(list)
    for payload in payloads:
        if payload.size:
            by_source[payload.source].append(_range_of(payload))
    return by_source


def read_ahead(payloads: Iterable[Payload]) -> None:
    """These will be read soon: bring those of local files into the page cache, as far as memory has room."""
    local = _ranges_by_source(payload for payload in payloads if payload.source.shared)
    room = disk.cache_room() if local else 0
    for source, ranges in local.items():
        room -= disk.read_ahead(source, ranges, room)


def prefetch(payloads: Iterable[Payload]) -> None:
    """As `read_ahead`, and download the remote ones in parallel."""
    payloads = list(payloads)
    read_ahead(payloads)
    if remote := _ranges_by_source(payload for payload in payloads if hasattr(payload.source, "prefetch_together")):
        next(iter(remote)).prefetch_together(remote)


def own_bytes(wanted: Sequence[tuple[Payload, int]]) -> list[NDArray[np.uint8]]:
    """Each payload as a writable array that starts on the given alignment, and shares its memory with nothing."""
    by_source: dict[Source, dict[int, tuple[Payload, int]]] = defaultdict(dict)
    for index, (payload, alignment) in enumerate(wanted):
        if payload.source.shared:
            by_source[payload.source][index] = payload, alignment
    arrays: dict[int, NDArray[np.uint8]] = {}
    room = disk.cache_room() if by_source else 0
    for source, its_own in by_source.items():
        mappable = _mappable(source, its_own)
        size = sum(payload.size for payload in mappable.values())
        if size >= _MIN_MAPPED:
            arrays |= _mapped(source, mappable, room)
            room -= size
    for payload, _ in wanted:
        if map_downloaded := getattr(payload.source, "map_together", None):  # one call serves all remote sources
            views = map_downloaded(dict(enumerate(wanted)))
            arrays |= {index: np.frombuffer(view, np.uint8) for index, view in views.items()}
            break
    copied = {index: payload for index, (payload, _) in enumerate(wanted) if index not in arrays}
    arena = Arena([payload.size for payload in copied.values()])
    arrays |= zip(copied, arena.arrays, strict=True)
    read_into([(payload, arrays[index].data) for index, payload in copied.items()], arena.prepare)
    return [arrays[index] for index in range(len(wanted))]


def _range_of(payload: Payload) -> disk.Range:
    return payload.offset, payload.offset + payload.size


def _mappable(source: Source, wanted: dict[int, tuple[Payload, int]]) -> dict[int, Payload]:
    """Those that are aligned and do not overlap, as tied weights do, in the order of the file."""
    found, end = {}, 0
    for index, (payload, alignment) in sorted(wanted.items(), key=lambda item: item[1][0].offset):
        if payload.size and payload.offset >= end and payload.offset % alignment == 0:
            found[index], end = payload, payload.offset + payload.size
    if 2 * sum(payload.size for payload in found.values()) > sum(payload.size for payload, _ in wanted.values()):
        return found
    # Most of the file has to be copied. One pass over it is quicker than two that each skip the other's parts.
    whole = memoryview(Payload(source))
    return {index: payload for index, payload in found.items() if pages.is_cached(whole[slice(*_range_of(payload))])}


def _mapped(source: Source, payloads: dict[int, Payload], room: int) -> dict[int, NDArray[np.uint8]]:
    ranges = list(map(_range_of, payloads.values()))
    first = ranges[0][0]
    view = Payload(source, first, ranges[-1][1] - first).private_view()
    if view is None:
        return {}
    view = memoryview(view)
    disk.read_ahead(source, ranges, room)
    disk.map_pages(view, [(start - first, end - first) for start, end in ranges], room)
    source.verify()
    return {index: np.frombuffer(view, np.uint8, each.size, each.offset - first) for index, each in payloads.items()}
