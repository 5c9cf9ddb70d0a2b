"""Threads and memory advice: what the hot loops ask of the system."""

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from fastonnx._core.system.calls cimport Thread, advise_huge_pages, join_thread, start_thread

import os


cdef extern from "pages.h" nogil:
    bint fo_populate(const char* address, int64_t size, bint for_writing)


cdef enum:
    HUGE_PAGE = 2097152
    MIN_PREPARED = 262144  # less is often memory that has been used before


cdef int cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


cdef struct Worker:
    Task task
    void* job
    int part
    bint started
    Thread thread


cdef int parts_for(int64_t size, int64_t least) noexcept nogil:
    """How many threads to share `size` among, if each is to get at least `least`."""
    return <int>max(1, min(size // least, <int64_t>cores, <int64_t>MAX_PARTS))


cdef void* work(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    worker.task(worker.job, worker.part)
    return NULL


cdef void run_parts(Task task, void* job, int parts) noexcept nogil:
    """Run task(job, part) for each part, side by side. No pool is kept, so a fork inherits none."""
    cdef Worker workers[MAX_PARTS]
    cdef int part
    for part in range(1, parts):
        workers[part].task, workers[part].job, workers[part].part = task, job, part
        workers[part].started = start_thread(&workers[part].thread, work, &workers[part])
    task(job, 0)
    for part in range(1, parts):
        if workers[part].started:
            join_thread(workers[part].thread)
        else:
            task(job, part)


cdef void prefer_huge_pages(void* address, int64_t size) noexcept nogil:
    """Filling fresh memory costs mostly page faults, and huge pages need 512 times fewer."""
    cdef uintptr_t first = (<uintptr_t>address + 4095) & ~<uintptr_t>4095
    if size >= HUGE_PAGE + HUGE_PAGE // 2:  # less than that seldom holds a whole one
        advise_huge_pages(<void*>first, size - (first - <uintptr_t>address))


cdef void prepare_to_fill(void* address, int64_t size) noexcept nogil:
    """For memory that is all about to be written to. One call gets its pages sooner than a fault for each does."""
    if size >= MIN_PREPARED:
        prefer_huge_pages(address, size)
        fo_populate(<const char*>address, size, True)


cdef struct Copy:
    char* target
    const char* source
    int64_t size
    int64_t share


cdef void copy_part(void* job, int part) noexcept nogil:
    cdef Copy* copy = <Copy*>job
    cdef int64_t start = copy.share * part
    memcpy(copy.target + start, copy.source + start, min(copy.share, copy.size - start))


cdef void copy_large(void* target, const void* source, int64_t size) noexcept nogil:
    cdef int parts = parts_for(size, 2 * HUGE_PAGE)
    cdef Copy copy = Copy(<char*>target, <const char*>source, size, size // parts + 1)
    run_parts(copy_part, &copy, parts)
