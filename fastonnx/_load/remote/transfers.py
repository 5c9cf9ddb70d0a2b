"""Fetching many ranges: near ones are merged, long ones are cut up, and the requests share several connections."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from threading import Event

import numpy
from numpy.typing import NDArray

from fastonnx._load.progress import transfer_progress
from fastonnx._load.remote.objects import RemoteObject
from fastonnx._load.remote.spool import Extent, SpoolFile, require_space
from fastonnx._load.remote.workers import run_all, set_at_exit, while_wanted
from fastonnx._tensor.disk import Range, Target, merged, side_by_side

Request = tuple[RemoteObject, int, int]

MAX_GAP = 1 << 17  # of unwanted bytes that are fetched to save a request
_GAP_PER_SECOND = 4e6  # of round trip: a gap this long costs a connection a small part of what a request does
_MIN_REQUEST = 1 << 21
_MAX_REQUEST = 1 << 25
_DISK_READ = 1 << 23
_DISK_THREADS = 4


def _is_worth_fetching(remote: RemoteObject, start: int, end: int) -> bool:
    """Whether a gap between two wanted ranges is short, and has no bytes that are on disk."""
    is_short = end - start <= min(remote.store.round_trip * _GAP_PER_SECOND, MAX_GAP)
    return is_short and not remote.extents.split(start, end)[0]


def _runs(missing: Mapping[RemoteObject, list[Range]]) -> list[Request]:
    return [
        (remote, start, end)
        for remote, ranges in missing.items()
        for start, end in merged(ranges, partial(_is_worth_fetching, remote))
    ]


def _size_of(runs: list[Request]) -> int:
    return sum(end - start for _, start, end in runs)


def _requests(runs: list[Request], smallest: int) -> Iterator[Request]:
    """Long requests waste the fewest round trips. They shorten towards the end, so that all finish together."""
    left = _size_of(runs)
    for remote, start, end in runs:
        while start < end:
            size = min(max(left // remote.store.connections, smallest), _MAX_REQUEST)
            size = end - start if end - start < size + smallest // 2 else size
            yield remote, start, start + size
            start, left = start + size, left - size


def _fetch(
    runs: list[Request],
    receive: Callable[[RemoteObject, int, int, Iterator[bytes]], None],
    smallest: int = _MIN_REQUEST,
) -> None:
    """Call `receive(remote, start, end, pieces)` for requests that cover the runs, on several threads."""

    def fetch(request: Request) -> None:
        def pieces() -> Generator[bytes, None, None]:
            remote, start, end = request
            for piece in while_wanted(remote.pieces(start, end), unwanted):
                yield piece
                advance(len(piece))

        with closing(pieces()) as reply:  # or a failure's traceback would keep its turn at the connections
            receive(*request, reply)

    remotes = {remote for remote, _, _ in runs}
    label = runs[0][0].label if len(remotes) == 1 else f"Downloading {len(remotes):,} files"
    with transfer_progress(label, _size_of(runs)) as advance, set_at_exit() as unwanted:
        run_all(fetch, _requests(runs, smallest), min((remote.store.connections for remote in remotes), default=1))


def _confirm(runs: list[Request]) -> None:
    remotes = {remote for remote, _, _ in runs}
    width = min((remote.store.connections for remote in remotes if remote.store.must_confirm), default=1)
    run_all(lambda remote: remote.store.confirm(), remotes, width)


def _missing(remote: RemoteObject, ranges: Iterable[Range]) -> list[Range]:
    """What must be asked for by range. A server without ranges is made to send everything now."""
    missing = [part for start, end in merged(ranges) for part in remote.extents.split(start, end)[1]]
    if missing and not remote.store.has_ranges:
        remote.download()
        return []
    return missing


def keep(
    wanted: Mapping[RemoteObject, Sequence[Range]],
    file: SpoolFile | None = None,
    *,
    smallest: int = _MIN_REQUEST,
    confirm: bool = True,
) -> None:
    """Put ranges on disk, in `file` or else in their objects' spools. Raises NoRoom."""
    runs = _runs({remote: _missing(remote, ranges) for remote, ranges in wanted.items()})
    if not runs:
        return
    require_space(_size_of(runs))
    unconfirmed: list[tuple[RemoteObject, Extent]] = []
    rooms: dict[RemoteObject, list[Extent]] = {}  # each run lies in one piece, so that its tensors can be mapped
    for remote, start, end in runs:
        spool = file or remote.spool.file()
        rooms.setdefault(remote, []).append(Extent(start, end, spool, spool.allocate(end - start, start)))

    def write(remote: RemoteObject, start: int, end: int, pieces: Iterator[bytes]) -> None:
        extent = rooms[remote][bisect_right(rooms[remote], start, key=lambda room: room.end)].cut(start, end)
        position = extent.position
        for piece in pieces:
            extent.file.prepare(position, len(piece))
            extent.file.write(position, piece)
            position += len(piece)
        if remote.store.must_confirm:
            unconfirmed.append((remote, extent))
        else:  # at once, so that a transfer that fails later need not start over
            remote.extents.add(extent)

    _fetch(runs, write, smallest)
    if confirm:
        _confirm(runs)
    for remote, extent in unconfirmed:
        remote.extents.add(extent)


class _Targets:
    """Buffers at offsets of one object. They may overlap, as tensors may share their bytes."""

    def __init__(self, targets: list[Target]) -> None:
        self._targets = sorted(targets, key=lambda target: target[0])
        self._starts = [start for start, _ in self._targets]
        self.ranges = [(start, start + len(buffer)) for start, buffer in self._targets]
        self._reach = list(accumulate((end for _, end in self.ranges), max))

    def fill(self, offset: int, piece: bytes) -> None:
        end, data = offset + len(piece), numpy.frombuffer(piece, numpy.uint8)
        for start, buffer in self._targets[bisect_right(self._reach, offset) : bisect_left(self._starts, end)]:
            first, last = max(start, offset), min(start + len(buffer), end)
            if first < last:  # numpy releases the GIL, which matters where fresh pages are slow to come by
                numpy.asarray(buffer)[first - start : last - start] = data[first - offset : last - offset]


def read_into(wanted: Mapping[RemoteObject, Sequence[Target]]) -> None:
    """Fill buffers: from disk where their bytes are there, and otherwise straight from the replies."""
    on_disk: list[tuple[SpoolFile, int, memoryview]] = []
    absent: dict[RemoteObject, _Targets] = {}
    for remote, targets in wanted.items():
        _missing(remote, [(start, start + len(buffer)) for start, buffer in targets])
        parts: list[Target] = []
        for start, buffer in targets:
            kept, missing = remote.extents.split(start, start + len(buffer))
            on_disk += [(each.file, each.position, buffer[each.start - start : each.end - start]) for each in kept]
            parts += [(first, buffer[first - start : last - start]) for first, last in missing]
        absent[remote] = _Targets(parts)

    def scatter(remote: RemoteObject, start: int, end: int, pieces: Iterator[bytes]) -> None:
        for piece in pieces:
            absent[remote].fill(start, piece)
            start += len(piece)

    if runs := _runs({remote: targets.ranges for remote, targets in absent.items()}):
        _fetch(runs, scatter)
        _confirm(runs)
    _read_disk(on_disk)


def _read_disk(reads: list[tuple[SpoolFile, int, memoryview]]) -> None:
    parts = [
        (file, position + offset, buffer[offset : offset + _DISK_READ])
        for file, position, buffer in reads
        for offset in range(0, len(buffer), _DISK_READ)
    ]
    threads = min(_DISK_THREADS, 1 + sum(len(buffer) for _, _, buffer in parts) // _DISK_READ)
    side_by_side(lambda part: SpoolFile.read_into(*part), parts, threads)


def read_range(remote: RemoteObject, start: int, content: NDArray[numpy.uint8], unwanted: Event) -> memoryview:
    """Fill one array over one connection, for a caller that has threads of its own."""
    kept, missing = remote.extents.split(start, start + len(content))
    for extent in kept:
        extent.file.read_into(extent.position, content[extent.start - start : extent.end - start].data)
    for _, offset, last in _runs({remote: missing}):
        for piece in while_wanted(remote.pieces(offset, last), unwanted):
            content[offset - start : offset - start + len(piece)] = numpy.frombuffer(piece, numpy.uint8)
            offset += len(piece)
    if missing:
        remote.store.confirm()
    return content.data
