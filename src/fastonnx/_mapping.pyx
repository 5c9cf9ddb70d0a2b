"""A file as a source: mapped if it is large, read otherwise."""

cimport cython
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, malloc
from posix.mman cimport MAP_FAILED, MAP_PRIVATE, PROT_READ, mmap, munmap
from posix.stat cimport S_ISREG, fstat, struct_stat
from posix.unistd cimport pread

from fastonnx._system cimport prefer_huge_pages

import os

from fastonnx.errors import SourceChangedError

cdef int64_t MIN_MAPPED = 1 << 17  # below this, reading is cheaper than mapping


@cython.final
@cython.no_gc
cdef class FileSource(Source):
    """`identity` is the file's (device, inode, size, mtime in ns) when it was opened; `path` is absolute."""

    def __dealloc__(self):
        if self.mapped:
            munmap(<void*>self.data, self.size)
        else:
            free(<void*>self.data)

    def reopen(self):
        if self.path is None:
            return None
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        if identify(descriptor) == self.identity:
            return descriptor
        os.close(descriptor)
        return None


cdef object system_error(object path):
    return OSError(errno, os.strerror(errno), path)


cdef tuple identify(int descriptor):
    """The identity of a regular file, or None for anything else."""
    cdef struct_stat status
    if fstat(descriptor, &status) < 0:
        raise system_error(None)
    if not S_ISREG(status.st_mode):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec


cdef int read_whole(FileSource source, int descriptor) except -1:
    cdef int64_t done = 0, count
    source.data = <const uint8_t*>malloc(source.size + 1)
    if source.data == NULL:
        raise MemoryError
    prefer_huge_pages(<void*>source.data, source.size)
    while done < source.size:
        with nogil:
            count = pread(descriptor, <void*>(source.data + done), min(source.size - done, 1 << 30), done)
        if count == 0:
            raise SourceChangedError(f"{source.name!r} shrank while it was being read.", file=source.name)
        if count < 0 and errno != EINTR:
            raise system_error(source.name)
        done += max(count, 0)
    return 0


def open_source(int descriptor, path, name, bint may_map):
    """The whole of an open file, or None if it is not a regular one. The caller closes the descriptor."""
    cdef void* address = MAP_FAILED
    cdef FileSource source = FileSource.__new__(FileSource)
    source.identity = identify(descriptor)
    if source.identity is None:
        return None
    source.path, source.name, source.size = path, name, source.identity[2]
    if may_map and source.size >= MIN_MAPPED:
        address = mmap(NULL, source.size, PROT_READ, MAP_PRIVATE, descriptor, 0)
    if address == MAP_FAILED:  # some file systems cannot map
        read_whole(source, descriptor)
    else:
        source.data, source.mapped, source.shared = <const uint8_t*>address, True, True
    return source
