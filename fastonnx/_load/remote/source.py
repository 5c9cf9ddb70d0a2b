"""A remote object as a source."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy

from fastonnx._core.storage.source import Payload
from fastonnx._load.partial_sources import HoledSource
from fastonnx._load.remote import transfers
from fastonnx._load.remote.objects import RemoteObject
from fastonnx._load.remote.spool import NoRoom, SpoolFile, free_space
from fastonnx._load.remote.store import Address, Version
from fastonnx._load.remote.transfers import MAX_GAP
from fastonnx._tensor import disk

if TYPE_CHECKING:
    from typing_extensions import Buffer

_MIN_STREAK = 3  # reads in file order, before more are expected
_MAX_AHEAD = 1 << 28
_MIN_MAPPED = 1 << 16


class RemoteSource(HoledSource):
    """`address`, `size` and `stamp` name one version of an object.

    `RemoteSource(address, size, stamp)` reopens it anywhere without a request, and that is how it pickles. Reading a
    payload then raises SourceChangedError if the object is no longer that version.
    """

    def __init__(
        self,
        address: Address,
        size: int,
        stamp: str | None,
        kept: Buffer = b"",
        holes: Sequence[int] | None = None,
        remote: RemoteObject | None = None,
    ) -> None:
        super().__init__(kept, address.name, size, (0, size) if holes is None else holes)
        self.address, self.stamp = address, stamp
        self.remote = remote or RemoteObject(address, Version(size, stamp))
        self._read_ahead = _ReadAhead(self.remote)

    @classmethod
    def opened(cls, remote: RemoteObject, kept: Buffer, holes: Sequence[int]) -> RemoteSource:
        return cls(remote.address, remote.size, remote.stamp, kept, holes, remote)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteSource, (self.address, self.size, self.stamp)

    def fetch_missing(self, start: int, end: int) -> Buffer:
        self._read_ahead.expect(start, end)
        content = numpy.empty(end - start, numpy.uint8).data  # unlike a bytearray: not zeroed, and on huge pages
        transfers.read_into({self.remote: [(start, content)]})
        return content

    @staticmethod
    def read_together(wanted: Mapping[RemoteSource, Sequence[disk.Target]]) -> None:
        """Fill each buffer from its offset on. It is one transfer, since some models have a file for each tensor."""
        missing: dict[RemoteObject, list[disk.Target]] = {}
        for source, targets in wanted.items():
            for start, buffer in targets:
                if source.holds(start, start + len(buffer)):
                    buffer[:] = memoryview(source.fetch(start, start + len(buffer))).cast("B")
                else:
                    missing.setdefault(source.remote, []).append((start, buffer))
        transfers.read_into(missing)

    @staticmethod
    def prefetch_together(wanted: Mapping[RemoteSource, Sequence[disk.Range]]) -> None:
        """Put ranges on disk, as one transfer, so that reading them costs no request."""
        for source in wanted:
            source._read_ahead.forget()  # what it keeps is not kept for long
        transfers.keep(
            {source.remote: [each for each in ranges if not source.holds(*each)] for source, ranges in wanted.items()}
        )

    @staticmethod
    def map_together(wanted: Mapping[int, tuple[Payload, int]]) -> dict[int, memoryview]:
        """Writable, private views of those payloads that are on disk with the given alignment. No two overlap."""
        by_file: dict[SpoolFile, list[tuple[int, int, int]]] = {}
        for key, (payload, alignment) in wanted.items():
            if isinstance(payload.source, RemoteSource) and payload.size >= _MIN_MAPPED:
                extent = payload.source.remote.extents.in_one_piece(payload.offset, payload.offset + payload.size)
                if extent is not None and extent.position % alignment == 0:
                    by_file.setdefault(extent.file, []).append((extent.position, extent.position + payload.size, key))
        views = {}
        for file, places in by_file.items():
            if (view := file.private_view()) is None:
                continue
            if sys.platform != "win32":
                disk.map_pages(view, [(start, end) for start, end, _ in places], disk.cache_room())
            reached = 0
            for start, end, key in sorted(places):
                if start >= reached:
                    views[key], reached = view[start:end], end
        return views


class _ReadAhead:
    """Makes a loop over the tensors a parallel download.

    It fetches no more ahead than has been read in order, and only its last two windows stay on disk.
    """

    def __init__(self, remote: RemoteObject) -> None:
        self._remote = remote
        self._start = self._end = self._streak = 0  # of the reads that have followed one another
        self._files: list[SpoolFile] = []
        self._running = threading.Lock()

    def expect(self, start: int, end: int) -> None:
        """Note a read that is about to be made."""
        if not 0 <= start - self._end <= MAX_GAP:
            if self._start <= start and end <= self._end:  # as when a tensor is read twice
                return
            self._start, self._streak = start, 0
        self._end, self._streak = end, self._streak + 1
        remote = self._remote
        if self._streak <= _MIN_STREAK or end - start >= _MAX_AHEAD or not remote.extents.split(start, end)[1]:
            return
        if end < remote.size and remote.store.has_ranges and self._running.acquire(blocking=False):
            try:
                self._fetch(start, min(end + min(end - self._start, _MAX_AHEAD, free_space() // 4), remote.size))
            finally:
                self._running.release()

    def forget(self) -> None:
        self._remote.extents.forget(self._files)
        self._files = []

    def _fetch(self, start: int, end: int) -> None:
        self._remote.extents.forget(self._files[:-1])  # the read may begin in the last window
        del self._files[:-1]
        with suppress(NoRoom):
            self._files.append(SpoolFile())
            transfers.keep({self._remote: [(start, end)]}, self._files[-1])
