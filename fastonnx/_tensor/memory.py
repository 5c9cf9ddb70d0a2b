"""Memory for many arrays. Filling fresh memory costs mostly page faults, and huge pages need 512 times fewer."""

from __future__ import annotations

import mmap
import sys
import time
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from fastonnx._core.system import pages

if TYPE_CHECKING:
    from numpy.typing import NDArray

_HUGE_PAGE = 2 << 20
_MIN_SHARED = 1 << 18  # a smaller array would waste much of its last page
_SLOW = 1e9  # bytes a second; small pages come some three times as quickly
_PATIENCE = 4  # slow steps


def _advise(memory: mmap.mmap, advice: str, *place: int) -> None:
    if hasattr(mmap, advice):
        with suppress(OSError):  # the kernel has no huge pages, or the program has locked these
            memory.madvise(getattr(mmap, advice), *place)


def fresh_memory(size: int) -> mmap.mmap:
    """It starts on a page, and costs nothing until it is written to."""
    try:
        memory = mmap.mmap(-1, size + -size % _HUGE_PAGE, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"{size:,} bytes cannot be allocated") from error
    _advise(memory, "MADV_HUGEPAGE")
    return memory


class Arena:
    """`arrays` of the given sizes. Large ones lie end to end in huge pages, and each frees its own when it goes."""

    def __init__(self, sizes: list[int]) -> None:
        spans = [size + -size % mmap.PAGESIZE if size >= _MIN_SHARED else 0 for size in sizes]
        self._memory = fresh_memory(sum(spans)) if sys.platform == "linux" and sum(spans) > _HUGE_PAGE else None
        self._slow_steps = start = 0
        self.arrays: list[NDArray[np.uint8]] = []
        for size, span in zip(sizes, spans, strict=True):
            if self._memory is None or not span:
                self.arrays.append(np.empty(size, np.uint8))
                continue
            self.arrays.append(np.frombuffer(self._memory, np.uint8, size, start))
            # Every view of an array keeps that array alive.
            weakref.finalize(self.arrays[-1], _advise, self._memory, "MADV_DONTNEED", start, span).atexit = False
            start += span

    def prepare(self, part: memoryview) -> None:
        """Get the pages of a part that is about to be filled, and give up on huge ones if they come slowly.

        They do where the kernel must compact memory first, or where a virtual machine has handed them to its host.
        """
        if self._memory is None or len(part) < _MIN_SHARED:
            return
        began = time.thread_time()
        pages.map_pages(part, for_writing=True)
        if (time.thread_time() - began) * _SLOW > max(len(part), _HUGE_PAGE):
            self._slow_steps += 1
            if self._slow_steps == _PATIENCE:
                _advise(self._memory, "MADV_NOHUGEPAGE")
