"""Threads and memory advice: what the hot loops ask of the system, each with a portable path."""

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

import os


cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #define advise_huge_pages(address, size) madvise(address, size, MADV_HUGEPAGE)
    #else
    #define advise_huge_pages(address, size) 0
    #endif

    #ifdef _WIN32
    #include <windows.h>
    typedef HANDLE Thread;
    #define start_thread(id, run, job) ((*(id) = CreateThread(0, 0, (LPTHREAD_START_ROUTINE)run, job, 0, 0)) != 0)
    #define join_thread(id) (WaitForSingleObject(id, INFINITE), CloseHandle(id))
    #else
    #include <pthread.h>
    typedef pthread_t Thread;
    #define start_thread(id, run, job) (pthread_create(id, NULL, run, job) == 0)
    #define join_thread(id) pthread_join(id, NULL)
    #endif
    """
    ctypedef struct Thread:
        pass
    bint start_thread(Thread* thread, void* (*run)(void*) noexcept nogil, void* job)
    void join_thread(Thread thread)
    int advise_huge_pages(void* address, size_t size)


cdef enum:
    HUGE_PAGE = 2097152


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
    if size >= 2 * HUGE_PAGE:
        advise_huge_pages(<void*>first, size - (first - <uintptr_t>address))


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
