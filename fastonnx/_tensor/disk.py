"""Reading much of a local file. A disk reaches its speed only with several large reads in flight."""

from __future__ import annotations

import mmap
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from fastonnx._core.storage.source import Payload, Source
from fastonnx._core.system import pages
from fastonnx._tensor.memory import fresh_memory

Target = tuple[int, memoryview]  # an offset in the source, and the buffer for the bytes that start there
Range = tuple[int, int]  # start, end
Prepare = Callable[[memoryview], None]  # is called on each part of a large read's buffers, just before it is filled
_Job = TypeVar("_Job")

CHUNK = 4 << 20  # what a thread reads at once
_IN_FLIGHT = 8
_BLOCK = 1 << 16  # a multiple of every page size and disk sector
_CACHE_STEP = 8 << 20
_MIN_DIRECT = 64 << 20
_FAST_DISK = 1e9  # bytes a second


def side_by_side(work: Callable[[_Job], object], jobs: list[_Job], threads: int) -> None:
    """Have several threads, this one among them, take jobs in order. An error or Ctrl-C drops those that are left."""
    left = iter(jobs)
    errors: list[BaseException] = []

    def run() -> None:
        try:
            for job in left:
                work(job)
        except BaseException as error:
            jobs.clear()
            errors.append(error)

    started = []
    try:
        with suppress(RuntimeError):  # no more threads are to be had
            for _ in range(min(threads, len(jobs)) - 1):
                thread = threading.Thread(target=run)
                thread.start()
                started.append(thread)
        for job in left:
            work(job)
    finally:
        jobs.clear()
        for thread in started:
            thread.join()
    if errors:
        raise errors.pop()


class _Pace:
    """Whether the reads that some threads make side by side have kept up with a fast disk."""

    def __init__(self, threads: int) -> None:
        self._threads, self._slow_reads = threads, 0

    @property
    def is_fast(self) -> bool:
        return self._slow_reads < 2 * self._threads  # their first round also pays for starting

    def note(self, size: int, began: float) -> None:
        self._slow_reads += (time.monotonic() - began) * _FAST_DISK > max(size, CHUNK) * self._threads


def _cores() -> int:
    return min(_IN_FLIGHT, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def cache_room() -> int:
    """How much is worth reading ahead. With more, the end would push the start out of memory before it is used."""
    if sys.platform == "win32":  # where nothing is read ahead
        return 0
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups 2 and 1
        with suppress(OSError, ValueError), open(f"/sys/fs/cgroup/{limit}", "rb") as file:
            memory = min(memory, int(file.read()))
    return memory // 2


def merged(ranges: Iterable[Range], may_cross: Callable[[int, int], bool] | None = None) -> list[Range]:
    """In order, and joined where they touch or overlap, or where `may_cross(start, end)` allows the gap."""
    runs: list[Range] = []
    for start, end in sorted(ranges):
        if runs and (start <= runs[-1][1] or (may_cross and may_cross(runs[-1][1], start))):
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    return runs


def _steps(ranges: Iterable[Range], limit: int) -> list[Range]:
    """The first `limit` bytes or so of the ranges, joined where they nearly touch, and cut into steps."""
    steps: list[Range] = []
    for start, end in merged((start - start % _BLOCK, end) for start, end in ranges):
        while start < end and limit > 0:
            cut = min(end, start - start % _CACHE_STEP + _CACHE_STEP)
            steps.append((start, cut))
            start, limit = cut, limit - (cut - start)
    return steps


def read_ahead(source: Source, ranges: Iterable[Range], limit: int) -> int:
    """Bring up to `limit` bytes of a mapped file into the page cache. Returns how many of them that is."""
    whole, steps = memoryview(Payload(source)), _steps(ranges, limit)
    cold = [(start, end) for start, end in steps if not pages.is_cached(whole[start:end])]

    def read_file(descriptor: int) -> bool:
        pace = _Pace(_IN_FLIGHT)  # only a fast disk needs huge pages, and slow reads may be their fault: see Arena

        def work(step: Range) -> None:
            start, size, began = step[0], step[1] - step[0], time.monotonic()
            if not pages.fill_cache(descriptor, start, size, pace.is_fast):
                os.pread(descriptor, size, start)
            pace.note(size, began)

        with suppress(OSError):  # whoever needs the bytes will be told
            side_by_side(work, cold, _IN_FLIGHT)
        return True

    if cold:
        source.read_through_file(read_file)
    return sum(end - start for start, end in steps)


def map_pages(view: memoryview, ranges: Iterable[Range], limit: int) -> None:
    """Map the cached pages of a view in a few calls, which is much quicker than a fault for each few."""
    side_by_side(pages.map_pages, [view[start:end] for start, end in _steps(ranges, limit)], _cores())


def _chunks(targets: Sequence[Target]) -> list[list[Target]]:
    """The targets cut and grouped, so that each group is one dense read within one CHUNK of the source."""
    chunks: list[list[Target]] = []
    end = 0
    for offset, buffer in sorted(targets, key=lambda target: target[0]):
        while buffer:
            size = min(len(buffer), CHUNK - offset % CHUNK)
            if not chunks or not 0 <= offset - end <= _BLOCK or offset // CHUNK != chunks[-1][0][0] // CHUNK:
                chunks.append([])
            chunks[-1].append((offset, buffer[:size]))
            end = offset = offset + size
            buffer = buffer[size:]
    return chunks


def _range_of(chunk: list[Target]) -> Range:
    return chunk[0][0], chunk[-1][0] + len(chunk[-1][1])


def _scatter(data: memoryview, start: int, chunk: list[Target]) -> None:
    for offset, buffer in chunk:
        part = data[offset - start : offset - start + len(buffer)]
        if len(buffer) < _BLOCK:
            buffer[:] = part
        else:  # numpy lets go of the GIL
            np.copyto(np.frombuffer(buffer, np.uint8), np.frombuffer(part, np.uint8))


class _Spare(threading.local):
    def __init__(self) -> None:
        self.buffer = memoryview(fresh_memory(CHUNK))  # costs nothing unless it is used


class _FileReader:
    """Copies from the file, not from its mapping, so that the process holds each byte once.

    What is not cached goes through the cache if the disk is slow, so that the next load is quick. From a fast disk it
    is read directly, because filling the cache would then cost more than the read.
    """

    def __init__(self, whole: memoryview, chunks: list[list[Target]], prepare: Prepare) -> None:
        self._prepare, self._spare = prepare, _Spare()
        self._chunks = [(chunk, pages.is_cached(whole[slice(*_range_of(chunk))])) for chunk in chunks]
        self._cold = sum(len(buffer) for chunk, cached in self._chunks if not cached for _, buffer in chunk)
        self._threads = 2 * _IN_FLIGHT if self._cold else _cores()  # while some copy, the others keep the disk busy
        self._pace = _Pace(self._threads)

    def __call__(self, descriptor: int) -> bool:
        self._descriptor = descriptor
        self._direct = pages.open_direct(descriptor) if self._cold >= _MIN_DIRECT else None
        try:
            side_by_side(self._work, self._chunks, self._threads)
        except (OSError, EOFError):
            return False
        finally:
            if self._direct is not None:
                os.close(self._direct)
        return True

    def _work(self, job: tuple[list[Target], bool]) -> None:
        chunk, cached = job
        for _, buffer in chunk:
            self._prepare(buffer)
        start, end = _range_of(chunk)
        start -= start % _BLOCK
        if not cached:
            if self._read_direct(self._spare.buffer, start, end):
                return _scatter(self._spare.buffer, start, chunk)
            pages.fill_cache(self._descriptor, start, end - start, False)
        for offset, buffer in chunk:
            while buffer:
                if not (count := os.preadv(self._descriptor, [buffer], offset)):
                    raise EOFError
                offset, buffer = offset + count, buffer[count:]

    def _read_direct(self, spare: memoryview, start: int, end: int) -> bool:
        if self._direct is None or not self._pace.is_fast:
            return False
        began = time.monotonic()
        try:
            count = os.preadv(self._direct, [spare[: end + -end % _BLOCK - start]], start)
        except OSError:  # the file system has other rules for direct reads
            return False
        self._pace.note(count, began)
        return count >= end - start


def read_into(source: Source, targets: Sequence[Target], prepare: Prepare) -> None:
    """Fill buffers from a source that has no holes."""
    with Payload(source) as payload:
        whole = memoryview(payload)
        if sum(len(buffer) for _, buffer in targets) < CHUNK:
            _scatter(whole, 0, list(targets))
            return
        chunks = _chunks(targets)

        def copy(chunk: list[Target]) -> None:
            for _, buffer in chunk:
                prepare(buffer)
            _scatter(whole, 0, chunk)

        can_read = source.shared and hasattr(os, "preadv")  # which Windows lacks
        if not (can_read and source.read_through_file(_FileReader(whole, chunks, prepare))):
            source.verify()
            side_by_side(copy, chunks, _cores())
