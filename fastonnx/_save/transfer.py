"""Writing payloads to a descriptor or a file object, in memory that does not grow with their size."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from fastonnx._source import Payload, Source

Advance = Callable[[int], object]  # is told each number of bytes that has been written

_SLICE = 16 << 20  # bounds a remote read, and the wait for progress or for Ctrl-C
_MIN_COPIED = 1 << 16  # a shorter range is cheaper to write from the mapping, together with its neighbours
_MAX_BATCH = 1024  # IOV_MAX


def _slices(payload: Payload) -> Iterator[Payload]:
    for start in range(0, payload.size, _SLICE):
        yield Payload(payload.source, payload.offset + start, min(_SLICE, payload.size - start))


def _copy_range(source: int, target: int, offset: int, size: int) -> int:
    return os.copy_file_range(source, target, size, offset)


def _send_range(source: int, target: int, offset: int, size: int) -> int:
    return os.sendfile(target, source, offset, size)


class _KernelCopier:
    """Copies from file to file without bringing the bytes into this process."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._methods = []  # the first that works is kept: sendfile also crosses file systems
        if sys.platform == "linux" and stat.S_ISREG(os.fstat(target).st_mode):
            self._methods = [_copy_range, _send_range] if hasattr(os, "copy_file_range") else [_send_range]
        self._source: Source | None = None
        self._descriptor: int | None = None

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def accepts(self, payload: Payload) -> bool:
        source = payload.source
        if payload.size < _MIN_COPIED or not source.shared or not self._methods:
            return False
        if source is not self._source:
            self.close()
            self._source, self._descriptor = source, source.reopen()
        return self._descriptor is not None

    def copy(self, payload: Payload) -> int:
        """Copy as much of an accepted payload as the system will, and return how much that was."""
        assert self._descriptor is not None
        done = 0
        while done < payload.size and self._methods:
            try:
                count = self._methods[0](self._descriptor, self._target, payload.offset + done, payload.size - done)
            except OSError:  # if it is the disk that fails, the plain write will say so
                count = 0
            if count == 0:
                del self._methods[0]
            done += count
        # If a writer came meanwhile, the file's bytes are in doubt, and the mapping's are right or raise an error.
        if not (payload.source.shared and payload.source.matches(self._descriptor)):
            self.close()
            os.lseek(self._target, -done, os.SEEK_CUR)
            return 0
        return done


def _write_batch(descriptor: int, batch: list[Payload]) -> None:
    views = [memoryview(payload) for payload in batch]
    first = 0
    while first < len(views):
        count = os.writev(descriptor, views[first:]) if hasattr(os, "writev") else os.write(descriptor, views[first])
        while first < len(views) and count >= len(views[first]):
            count -= len(views[first])
            first += 1
        if count:
            views[first] = views[first][count:]


def _write_to_descriptor(descriptor: int, payloads: Sequence[Payload], advance: Advance) -> None:
    batch: list[Payload] = []
    waiting = 0

    def flush() -> None:
        nonlocal waiting
        if batch:
            _write_batch(descriptor, batch)
            advance(waiting)
            batch.clear()
            waiting = 0

    copier = _KernelCopier(descriptor)
    try:
        for payload in payloads:
            for part in _slices(payload) if payload.size > _SLICE else (payload,):
                if copier.accepts(part):
                    flush()
                    done = copier.copy(part)
                    advance(done)
                    part = Payload(part.source, part.offset + done, part.size - done)
                if part.size:
                    batch.append(part)
                    waiting += part.size
                    if waiting >= _SLICE or len(batch) == _MAX_BATCH:
                        flush()
        flush()
    finally:
        copier.close()


def _write_to_object(file: IO[bytes], payloads: Sequence[Payload], advance: Advance) -> None:
    for payload in payloads:
        for part in _slices(payload):
            view = memoryview(part)
            while view:
                count: int | None = file.write(view)
                if not isinstance(file, io.RawIOBase):  # any other kind takes all, whatever it returns
                    break
                if count is None:
                    raise BlockingIOError("The file is non-blocking and full; save to a blocking one.")
                view = view[count:]
            advance(part.size)


def _plain_descriptor(file: IO[bytes]) -> int | None:
    """Only a plain file's descriptor takes what write() does; a GzipFile has one too."""
    raw = file.raw if type(file) is io.BufferedWriter else file
    if type(raw) is not io.FileIO or not raw.writable() or not raw.seekable():
        return None
    file.flush()
    return raw.fileno()


def verify_sources(payloads: Sequence[Payload]) -> None:
    for source in {payload.source for payload in payloads}:
        source.verify()


def write_payloads(target: int | IO[bytes], payloads: Sequence[Payload], advance: Advance | None = None) -> None:
    """Write payloads, such as a message's `_pieces()`, at the position of a descriptor or a binary file object.

    Raises SourceChangedError if one of their sources has changed, before or during the write.
    """
    advance = advance or (lambda count: None)
    verify_sources(payloads)
    if isinstance(target, int):
        _write_to_descriptor(target, payloads, advance)
    elif (descriptor := _plain_descriptor(target)) is not None:
        _write_to_descriptor(descriptor, payloads, advance)
        target.tell()  # a buffered file learns its new position
    else:
        _write_to_object(target, payloads, advance)
    verify_sources(payloads)
