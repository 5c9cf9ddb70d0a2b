"""Fetched bytes on disk, in temporary files that have no name, so that none can be left behind."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import sys
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from fastonnx._core.system import pages
from fastonnx._tensor.disk import Range

ALIGNMENT = 64  # suits every data type
_MIN_PREPARED = 1 << 16


class NoRoom(OSError):
    """The temporary folder cannot take a download."""

    def __init__(self, code: int | None, cause: str | None) -> None:
        super().__init__(code, f"{cause}: a download is kept in the temporary folder, which TMPDIR can move")

    def __reduce__(self) -> tuple[object, ...]:
        return OSError, self.args


def free_space() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:  # there is no temporary folder
        return 0


def require_space(needed: int) -> None:
    if needed > (free := free_space()):
        raise NoRoom(errno.ENOSPC, f"{needed:,} bytes are needed, and {free:,} are free")


class SpoolFile:
    """A file that only grows. Threads write and read their own parts of it."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError as error:
            raise NoRoom(error.errno, error.strerror) from None
        weakref.finalize(self, self._file.close).atexit = False
        self._size, self._lock = 0, threading.Lock()

    def allocate(self, size: int, like: int = 0) -> int:
        """Where `size` new bytes go: at a position that is aligned as the offset `like` is."""
        with self._lock:
            position = self._size + (like - self._size) % ALIGNMENT
            self._size = position + size
            if sys.platform == "linux" and size >= _MIN_PREPARED:
                with suppress(OSError):  # only `prepare` needs the room to be there already
                    self._file.truncate(self._size)
            return position

    def prepare(self, position: int, size: int) -> None:
        """Get the pages of the cache for allocated bytes. Threads can do this side by side, but write only in turn."""
        if size >= _MIN_PREPARED:
            pages.fill_cache(self._file.fileno(), position - position % mmap.PAGESIZE, size, True)

    def private_view(self) -> memoryview | None:
        """The file as it is now, mapped copy-on-write. Nothing rewrites what has been written, so it needs no guard."""
        try:
            return memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY))
        except OSError:
            return None

    def write(self, position: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        try:
            while rest:
                count = self._write_some(position, rest)
                position, rest = position + count, rest[count:]
        except OSError as error:
            raise NoRoom(error.errno, error.strerror) from None

    def read_into(self, position: int, target: memoryview) -> None:
        while target:
            if not (count := self._read_some(position, target)):
                raise OSError(errno.EIO, "The temporary file of a download was cut short")
            position, target = position + count, target[count:]

    if sys.platform == "win32":

        def _write_some(self, position: int, data: memoryview) -> int:
            with self._lock:
                self._file.seek(position)
                return self._file.write(data)

        def _read_some(self, position: int, target: memoryview) -> int:
            with self._lock:
                self._file.seek(position)
                return self._file.readinto(target)

    else:  # these leave the file's position alone, which a forked child shares

        def _write_some(self, position: int, data: memoryview) -> int:
            with self._lock:  # file systems take one write to a file at a time, and let the other writers spin
                return os.pwrite(self._file.fileno(), data, position)

        def _read_some(self, position: int, target: memoryview) -> int:
            return os.preadv(self._file.fileno(), [target[: 1 << 30]], position)


class Spool:
    """One file, made when it is first needed. A model's data files share it, as they may outnumber the descriptors."""

    def __init__(self) -> None:
        self._files: dict[int, SpoolFile] = {}  # by process: a forked child must not write where its parent does

    def file(self) -> SpoolFile:
        return self._files.get(os.getpid()) or self._files.setdefault(os.getpid(), SpoolFile())


class Extent(NamedTuple):
    """A range of an object, and where it lies in a spool file."""

    start: int
    end: int
    file: SpoolFile
    position: int

    def cut(self, start: int, end: int) -> Extent:
        start, end = max(start, self.start), min(end, self.end)
        return Extent(start, end, self.file, self.position + start - self.start)


class Extents:
    """Which ranges of one object are on disk."""

    def __init__(self) -> None:
        self._extents: list[Extent] = []  # in order, and apart
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def split(self, start: int, end: int) -> tuple[list[Extent], list[Range]]:
        """The parts of a range that are on disk, and those that are not."""
        kept, missing = [], []
        with self._lock:
            for extent in self._overlapping(start, end):
                if start < extent.start:
                    missing.append((start, extent.start))
                kept.append(extent.cut(start, end))
                start = extent.end
        return kept, [*missing, (start, end)] if start < end else missing

    def in_one_piece(self, start: int, end: int) -> Extent | None:
        """Where a range lies, if all of it is on disk, side by side."""
        kept, missing = self.split(start, end)
        places = {(extent.file, extent.position - extent.start) for extent in kept}
        return kept[0]._replace(end=end) if len(places) == 1 and not missing else None

    def _overlapping(self, start: int, end: int) -> Iterator[Extent]:
        for index in range(self._first_past(start), len(self._extents)):
            if self._extents[index].start >= end:
                return
            yield self._extents[index]

    def _first_past(self, offset: int) -> int:
        return bisect_right(self._extents, offset, key=lambda extent: extent.end)

    def add(self, extent: Extent) -> None:
        with self._lock:
            for start, end in self.split(extent.start, extent.end)[1]:
                self._extents.insert(self._first_past(start), extent.cut(start, end))

    def forget(self, files: Container[SpoolFile]) -> None:
        with self._lock:
            self._extents = [extent for extent in self._extents if extent.file not in files]
