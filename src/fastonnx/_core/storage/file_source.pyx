"""A file as a source: mapped if it is large, read otherwise."""

cimport cython
from libc.errno cimport EINVAL, EMLINK, ENOMEM, errno
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp

from fastonnx._core.storage.audit_hook cimport watch_python_writers
from fastonnx._core.storage.guard cimport close_mapping, guard_structure, is_intact, open_mapping
from fastonnx._core.storage.mappings cimport is_exposed, is_overdue, lock, open_bytes, unlock
from fastonnx._core.storage.source cimport MIN_HOLE, BufferSource, Payload
from fastonnx._core.storage.views cimport new_view
from fastonnx._core.system.calls cimport IS_WINDOWS, close_file, identify, read_at, same_version
from fastonnx._core.system.file_copy cimport read_exactly
from fastonnx._core.system.threads cimport prefer_huge_pages

import os

from fastonnx.errors import SourceChangedError


cdef extern from "Python.h":
    bytes PyUnicode_EncodeFSDefault(object path)


cdef enum:
    MIN_MAPPED = 131072  # below this, reading is cheaper than mapping
    COMPARED_AT_ONCE = 16384
    MIN_WORTH_A_VIEW = 32768  # below this, copying an array is cheaper than mapping the file again
    MAX_WHOLE_VIEWS = 8  # at one time, or a large file would use up the address space
    MIN_READ = 32768  # the smallest payload that is read through a descriptor


MIN_MAPPED_SIZE = MIN_MAPPED
# Without O_NONBLOCK, opening a FIFO would wait for a writer.
OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@cython.final
@cython.no_gc
cdef class Loan:
    """What an array keeps alive. The source stays too, so that the next tensor finds its file open."""

    cdef readonly FileSource source
    cdef readonly int64_t offset  # of the array in the file
    cdef PrivateView view

    def __init__(self):
        raise TypeError("a Loan comes with an array")

    def payload(self, buffer):
        """As Payload.of, for a part of the array. It raises if the file has changed under it."""
        cdef LoanedSource loaned = LoanedSource(buffer, self.source.name)
        loaned.file, loaned.shared = self.source, True
        return Payload(loaned)


@cython.final
@cython.internal
@cython.no_gc
cdef class LoanedSource(BufferSource):
    cdef FileSource file

    cpdef verify(self):
        self.file.verify()

    cdef int check_payloads(self) except -1:
        return self.file.check_payloads()


@cython.final
@cython.no_gc
cdef class FileSource(Source):
    """`path` is absolute."""

    def __dealloc__(self):
        if self.owner is not None:
            return
        if self.mapping != NULL:
            close_mapping(self.mapping)
        else:
            free(<void*>self.data)

    @property
    def identity(self):
        """The file's (device, inode, size, mtime in ns) when it was opened."""
        return self.opened.device, self.inode, self.opened.size, self.opened.modified

    @property
    def mapped(self):
        return self.mapping != NULL

    cpdef verify(self):
        if self.mapping != NULL and not is_intact(self.mapping):
            raise changed(self)

    cdef int check_payloads(self) except -1:
        if self.mapping != NULL and (self.mapping.spoiled or is_exposed(self.mapping) or is_overdue(self.mapping)):
            self.verify()
        return 0

    cdef int check_structure(self) except -1:
        if self.mapping != NULL:
            if is_overdue(self.mapping):
                is_intact(self.mapping)
            if self.mapping.structure_lost:
                raise changed(self)
        return 0

    cdef int expect_message(self, const void* schema) except -1:
        cdef int failure = 0 if self.mapping == NULL else guard_structure(self.mapping, schema)
        if failure:
            self.verify()
            if failure != EINVAL:  # the scan says what is wrong with the file
                raise OSError(failure, os.strerror(failure), self.name)
        return 0

    cdef bint lends_runs(self) noexcept:
        cdef Mapping* mapping = self.mapping
        if mapping == NULL:
            return True
        lock()
        if not (is_exposed(mapping) or mapping.busy or mapping.pieces or mapping.spoiled):
            mapping.runs_borrowed = True
        unlock()
        return mapping.runs_borrowed

    cdef int copy_out(self, void* target, int64_t start, int64_t end, bint once) except -1:
        cdef int descriptor = -1
        cdef bint was_read = False, was_copied
        # Reading the mapping of a file that shrinks meanwhile would end the process.
        if self.mapping != NULL and end - start >= MIN_READ and (once or is_exposed(self.mapping)):
            with nogil:
                lock()
                descriptor, was_copied = open_bytes(self.mapping), self.mapping.copied
                unlock()
                if descriptor >= 0:
                    was_read = read_exactly(descriptor, target, end - start, start)
                    close_file(descriptor)
            self.check_payloads()
            if was_read and was_copied == self.mapping.copied:  # or else a writer has been let in meanwhile
                return 0
        return Source.copy_out(self, target, start, end, once)

    cdef object lend(self, int64_t start, int64_t end, const uint8_t** data):
        if self.mapping == NULL:
            return Source.lend(self, start, end, data)
        if end - start < MIN_HOLE:
            return None
        cdef PrivateView view = self.shared_out
        cdef Loan loan = Loan.__new__(Loan)
        if view is None or not view.take(start, end):
            if view is not None and end - start < MIN_WORTH_A_VIEW:
                return None
            view = self.shared_out = None
            # Windows sets memory aside for the whole of each view.
            if self.mapping.whole_views < (1 if IS_WINDOWS else <int>MAX_WHOLE_VIEWS):
                (&errno)[0] = 0
                view = new_view(self.mapping, 0, self.size, False)
                # A limit on memory counts writable pages, written to or not. The file can still be read under it.
                if view is None and errno == ENOMEM and not IS_WINDOWS:
                    return Source.lend(self, start, end, data)
            if view is not None and view.take(start, end):
                self.shared_out = view
        if self.shared_out is not None:
            data[0] = view.data + start
        else:
            (&errno)[0] = 0
            view = new_view(self.mapping, start, end, False) if end - start >= MIN_WORTH_A_VIEW else None
            if view is None:  # at the commit limit of Windows, a copy would not fit either
                return Source.lend(self, start, end, data) if IS_WINDOWS and errno == ENOMEM else None
            data[0] = view.data
        loan.source, loan.offset, loan.view = self, start, view
        return loan

    def private_view(self, int64_t start, int64_t end):
        if self.mapping == NULL or end <= start:
            return None
        self.check_payloads()
        return None if is_exposed(self.mapping) else new_view(self.mapping, start, end, True)

    def matches(self, int descriptor):
        """Whether an open file is the one that was loaded, and has held the same bytes ever since."""
        cdef Identity now
        if identify(descriptor, &now) < 0:
            raise system_error(self.name)
        cdef bint same = same_version(&now, &self.opened)
        with nogil:
            if same and (self.mapping == NULL or not mirrors_file(self.mapping)):
                # Nothing watches this file, and a write need not move its modification time.
                same = (self.mapping == NULL or is_intact(self.mapping)) and holds(descriptor, self.data, self.size)
        return same

    def read_through_file(self, read):
        return self.path is not None and self.mapping != NULL and mirrors_file(self.mapping) and use_file(
            self, self.path, read
        )

    def is_at(self, path):
        return use_file(self, path, None)

    def renamed(self, path, name):
        """A source over the same bytes, for another path that leads to the file."""
        cdef FileSource twin = FileSource.__new__(FileSource)
        twin.data, twin.size, twin.shared, twin.opened = self.data, self.size, self.shared, self.opened
        twin.mapping, twin.owner, twin.path, twin.name = self.mapping, self, path, name
        twin.inode, twin.copies_arrays = self.inode, self.copies_arrays
        return twin


cdef object changed(FileSource source):
    return SourceChangedError(
        f"{'The file' if source.name is None else repr(source.name)} was modified after it was loaded, and the "
        "original bytes are gone. Load it again; with mmap=False, nothing that happens to the file matters.",
        file=source.name,
    )


cdef bint mirrors_file(Mapping* mapping) noexcept nogil:
    """Whether the mapping is intact and still backed by the file, so that the file holds the same bytes."""
    return is_intact(mapping) and not mapping.copied


cdef bint use_file(FileSource source, object path, object read) except -1:
    try:
        descriptor = os.open(path, OPEN_FLAGS)
    except OSError:
        return False
    try:
        return source.matches(descriptor) and (read is None or (read(descriptor) and source.matches(descriptor)))
    finally:
        os.close(descriptor)


cdef object system_error(object path):
    cdef int cause = errno
    return OSError(cause, os.strerror(cause), path)


cdef bint holds(int descriptor, const uint8_t* data, int64_t size) noexcept nogil:
    cdef uint8_t chunk[COMPARED_AT_ONCE]
    cdef int64_t done = 0, count
    while done < size:
        count = read_at(descriptor, chunk, min(size - done, <int64_t>COMPARED_AT_ONCE), done)
        if count <= 0 or memcmp(chunk, data + done, count) != 0:
            return False
        done += count
    return True


cdef int read_whole(FileSource source, int descriptor) except -1:
    cdef bint was_read
    source.data = <const uint8_t*>malloc(source.size + 1)
    if source.data == NULL:
        raise MemoryError(f"{source.name!r} has {source.size:,} bytes, and there is no room to map or read them.")
    prefer_huge_pages(<void*>source.data, source.size)
    with nogil:
        was_read = read_exactly(descriptor, <void*>source.data, source.size, 0)
    if not was_read and errno:
        raise system_error(source.name)
    if not was_read:
        raise SourceChangedError(f"{source.name!r} shrank while it was being read.", file=source.name)
    return 0


cdef int map_whole(FileSource source, int descriptor) except -1:
    cdef bytes path = PyUnicode_EncodeFSDefault(source.path or "")
    cdef int failure = 0
    source.mapping = open_mapping(descriptor, &source.opened, path, &failure)
    if failure == EMLINK:
        raise MemoryError(
            f"{source.name!r} cannot be mapped: this process has nearly all the mappings that the system allows. "
            "Raise the limit (sysctl vm.max_map_count), load with mmap=False, or keep the weights in fewer files."
        )
    if source.mapping != NULL:
        source.data, source.shared = <const uint8_t*>source.mapping.address, True
        if IS_WINDOWS or not (source.mapping.leased or source.mapping.copied):
            watch_python_writers()
    return 0


def open_source(int descriptor, path, name, bint may_map):
    """The whole of an open file, or None if it is not a regular one. The caller closes the descriptor."""
    cdef FileSource source = FileSource.__new__(FileSource)
    if identify(descriptor, &source.opened) < 0:
        raise system_error(name)
    if not source.opened.regular:
        return None
    source.path, source.name, source.size = path, name, source.opened.size
    source.inode = os.fstat(descriptor).st_ino if IS_WINDOWS else source.opened.inode
    if may_map and source.size >= MIN_MAPPED:
        map_whole(source, descriptor)
    if source.mapping == NULL:  # some file systems cannot map
        read_whole(source, descriptor)
        source.copies_arrays = may_map or source.size < MIN_MAPPED
    return source
