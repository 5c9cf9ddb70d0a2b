"""The page cache: asking what is in it, filling it, and reading past it."""

from libc.stdint cimport int64_t, uint8_t

cimport fastonnx._core.system.calls as system


cdef extern from "pages.h" nogil:
    bint fo_populate(const char* address, int64_t size, bint for_writing)
    bint fo_fill_cache(int descriptor, int64_t offset, int64_t size, bint huge)
    int fo_open_direct(int descriptor)


cdef enum:
    SAMPLES = 3


def is_cached(const uint8_t[::1] mapped not None):
    """Whether a part of a mapped file seems to be in memory. Its ends are not asked, as a scan reads those."""
    cdef int64_t step = mapped.shape[0] // (SAMPLES + 1)
    cdef int sample
    for sample in range(1, SAMPLES + 1):
        if step and not system.is_cached(&mapped[step * sample]):
            return False
    return True


def map_pages(const uint8_t[::1] mapped not None, bint for_writing=False):
    """Spare a part of a mapped file, or of fresh memory, its page faults where that is possible."""
    if mapped.shape[0]:
        with nogil:
            fo_populate(<const char*>&mapped[0], mapped.shape[0], for_writing)


def fill_cache(int descriptor, int64_t offset, int64_t size, bint huge):
    """Whether a range that starts on a page has been read into the cache. This copies nothing."""
    cdef bint filled
    with nogil:
        filled = fo_fill_cache(descriptor, offset, size, huge)
    return filled


def open_direct(int descriptor):
    """A new descriptor of the same file whose reads bypass the cache, or None."""
    cdef int direct = fo_open_direct(descriptor)
    return None if direct < 0 else direct
