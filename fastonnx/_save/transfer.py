"""Writing payloads to a descriptor or a file object, in memory that does not grow with their size."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import IO, cast

from fastonnx._core.storage.source import Payload, joined
from fastonnx._core.system.file_copy import copy_range, reserve
from fastonnx._load.progress import Advance

_SLICE = 16 << 20  # bounds the wait for progress or for Ctrl-C
_MIN_COPIED = 1 << 16  # a shorter range is cheaper to write from the mapping, together with its neighbours
_MIN_RESERVED = 1 << 20
_BLOCK = 4096
_MAX_BATCH = 1024  # IOV_MAX


def _parts(payloads: Sequence[Payload]) -> Generator[Payload, None, None]:
    """The same bytes in parts of bounded size. Remote ones are fetched shortly before they are reached."""
    if not any(payload.source.partial for payload in payloads):
        yield from (payload.part(start, _SLICE) for payload in payloads for start in range(0, payload.size, _SLICE))
        return
    from fastonnx._load.remote.in_order import fetched

    with closing(fetched(payloads)) as resident:
        for payload in resident:
            for start in range(0, payload.size, _SLICE):
                part = payload.part(start, _SLICE)
                yield Payload.of(part) if part.source.partial else part


def _is_positioned(descriptor: int) -> bool:
    """Whether a descriptor can be written at any offset."""
    if sys.platform == "win32" or not stat.S_ISREG(os.fstat(descriptor).st_mode):
        return False
    import fcntl

    return not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND


class _FileCopier:
    """Copies mapped sources from their files, which is faster than touching the mapping and leaves it untouched."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._is_usable = _is_positioned(target)
        self._may_share = hasattr(os, "copy_file_range")

    def accepts(self, payload: Payload) -> bool:
        return payload.size >= _MIN_COPIED and payload.source.shared and self._is_usable

    def reserve(self, size: int) -> None:
        if self._is_usable and size >= _MIN_RESERVED:
            reserve(self._target, os.lseek(self._target, 0, os.SEEK_CUR), size)

    def _share(self, descriptor: int, offset: int, position: int, size: int) -> int:
        """Whole blocks that keep their alignment can be shared by the file system, or copied by its server."""
        if not self._may_share or offset % _BLOCK or position % _BLOCK or size < _BLOCK:
            return 0
        try:
            return os.copy_file_range(descriptor, self._target, size - size % _BLOCK, offset, position)
        except OSError:  # if it is the disk that fails, the plain write will say so
            self._may_share = False
            return 0

    def copy(self, payload: Payload) -> bool:
        """Copy an accepted payload and move past it; or else leave it to be written from the mapping."""
        position = os.lseek(self._target, 0, os.SEEK_CUR)

        def copy_from(descriptor: int) -> bool:
            done = self._share(descriptor, payload.offset, position, payload.size)
            rest = payload.size - done
            if rest >= _MIN_RESERVED:
                reserve(self._target, position + done, rest)
            return rest == 0 or copy_range(descriptor, payload.offset + done, self._target, position + done, rest)

        is_copied = payload.source.read_through_file(copy_from)
        if is_copied:
            os.lseek(self._target, payload.size, os.SEEK_CUR)
        return is_copied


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


def _write_to_descriptor(descriptor: int, parts: Iterator[Payload], advance: Advance) -> None:
    batch: list[Payload] = []
    waiting = 0
    copier = _FileCopier(descriptor)

    def flush() -> None:
        nonlocal waiting
        if batch:
            copier.reserve(waiting)
            _write_batch(descriptor, batch)
            advance(waiting)
            batch.clear()
            waiting = 0

    for part in parts:
        if copier.accepts(part):
            flush()
            if copier.copy(part):
                advance(part.size)
                continue
        batch.append(part)
        waiting += part.size
        if waiting >= _SLICE or len(batch) == _MAX_BATCH:
            flush()
    flush()


def _write_to_object(file: IO[bytes], parts: Iterator[Payload], advance: Advance) -> None:
    for part in parts:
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


def _is_empty_buffer(file: IO[bytes]) -> bool:
    return type(file) is io.BytesIO and file.tell() == 0 and not file.getbuffer()


def write_payloads(target: int | IO[bytes], payloads: Sequence[Payload], advance: Advance | None = None) -> None:
    """Write payloads, such as a message's `_pieces()`, at the position of a descriptor or a binary file object.

    Raises SourceChangedError if one of their sources has changed, before or during the write.
    """
    advance = advance or (lambda count: None)
    with ExitStack() as reading:
        for payload in {payload.source: payload for payload in payloads if payload.source.shared}.values():
            reading.enter_context(payload)
        parts = reading.enter_context(closing(_parts(payloads)))
        if isinstance(target, int):
            _write_to_descriptor(target, parts, advance)
        elif (descriptor := _plain_descriptor(target)) is not None:
            _write_to_descriptor(descriptor, parts, advance)
            target.tell()  # a buffered file learns its new position
        elif _is_empty_buffer(target):  # it shares the bytes that it starts with, and growing it is far slower
            io.BytesIO.__init__(cast(io.BytesIO, target), joined(parts, sum(map(len, payloads))))
            advance(target.seek(0, os.SEEK_END))
        else:
            _write_to_object(target, parts, advance)
