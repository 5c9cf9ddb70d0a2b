"""Where bytes live. Everything else holds a Source and offsets into it, never a bare pointer."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcpy

from fastonnx._core.system.threads cimport copy_large, prefer_huge_pages

from fastonnx.errors import DecodeError

cdef int64_t MIN_UNLOCKED = 1 << 20  # a shorter copy is over before the GIL has changed hands


@cython.no_gc
cdef class Source:
    """A run of bytes that stays at one address, and unchanged, for as long as the object lives."""

    cdef Source resident(self, int64_t* start, int64_t* end):
        """A source whose `data` holds the range, which is moved to match. May run Python code."""
        if not self.partial:
            self.check_payloads()
            return self
        cdef Source fetched = BufferSource(self.fetch(start[0], end[0]))
        if fetched.size != end[0] - start[0]:
            self.corrupt(start[0])
        start[0], end[0] = 0, fetched.size
        return fetched

    cdef bytes bytes_at(self, int64_t start, int64_t end):
        """A verified copy of a range."""
        cdef Source source = self.resident(&start, &end)
        cdef bytes copy = PyBytes_FromStringAndSize(NULL, end - start)
        cdef char* target = copy
        prefer_huge_pages(target, end - start)
        source.copy_out(target, start, end, False)
        return copy

    cdef int copy_out(self, void* target, int64_t start, int64_t end, bint once) except -1:
        """Copy a resident range, and check it. `once` says that its pages need not stay resident."""
        if end - start < MIN_UNLOCKED:
            memcpy(target, self.data + start, end - start)
        else:
            with nogil:
                copy_large(target, self.data + start, end - start)
        return self.check_payloads()

    cdef object lend(self, int64_t start, int64_t end, const uint8_t** data):
        """The owner of memory that holds a resident range for an array, and its address. None if it must be copied."""
        data[0] = self.data + start
        return None if self.copies_arrays else self

    cdef bint lends_runs(self) noexcept:
        """Whether a vector may keep a pointer to packed numbers, and read them without a check."""
        return not self.partial

    cdef int expect_message(self, const void* schema) except -1:
        """The whole source is about to be scanned as this message."""
        return 0

    cdef int corrupt(self, int64_t offset) except -1:
        self.check_structure()
        where = "" if self.name is None else f"{self.name!r}: "
        raise DecodeError(
            f"{where}the field at byte {offset} is malformed: its packed numbers are corrupt, "
            "or its bytes changed after they were loaded.",
            file=self.name,
            offset=offset,
        )

    cpdef verify(self):
        """Raise SourceChangedError if the bytes are no longer those that were loaded."""

    cdef int check_payloads(self) except -1:
        """As verify, but without a system call where a lease vouches for the file."""
        return 0

    cdef int check_structure(self) except -1:
        """As check_payloads, for all but the bytes values and packed runs of MIN_HOLE bytes or more."""
        return 0

    def read_through_file(self, read):
        """Call `read(descriptor)` on the mapped file. Unlike touching the mapping, this makes no pages resident.

        Return whether `read` returned true, and the file held this source's bytes throughout. If not, the caller
        reads the source's memory instead.
        """
        return False

    def private_view(self, int64_t start, int64_t end):
        """As Payload.private_view, for a range."""
        return None

    def is_at(self, path):
        """Whether a path leads to the very file that these bytes came from, and that file is unchanged."""
        return False


@cython.no_gc
cdef class BufferSource(Source):
    """Borrows a buffer. The caller promises that the bytes in use do not change."""

    def __init__(self, buffer, name=None):
        self.attach(buffer)
        self.name = name

    cdef int attach(self, object buffer) except -1:
        if self.data != NULL:
            raise TypeError("a source cannot be given another buffer")
        PyObject_GetBuffer(buffer, &self.view, PyBUF_SIMPLE)
        self.data, self.size = <const uint8_t*>self.view.buf, self.view.len
        return 0

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


@cython.no_gc
cdef class PartialSource(BufferSource):
    """A source with holes. A subclass defines `fetch(start, end)`, which returns those bytes as a buffer.

    The buffer holds everything at its true offset, but for holes of MIN_HOLE bytes or more where a bytes value
    or a packed run belongs. A source that only payloads refer to needs no buffer: pass b"" and its size.
    """

    def __init__(self, buffer, name=None, size=None):
        super().__init__(buffer, name)
        self.partial = True
        if size is not None:
            self.size = size


@cython.final
@cython.no_gc
cdef class Payload:
    """A range of a source (by default, all) as a read-only buffer. `reference` says which external data it stands for.

    Taking the buffer raises SourceChangedError if the bytes are no longer those that were loaded. Code that goes on
    reading the buffer for a while does so inside `with payload:`, which checks again at the end.
    """

    def __init__(self, Source source not None, int64_t offset=0, size=None, reference=None):
        size = source.size - offset if size is None else size
        if offset < 0 or size < 0 or size > source.size - offset:
            raise ValueError(f"{size} bytes at {offset} do not fit a source of {source.size}")
        self.source, self.offset, self.size, self.reference = source, offset, size, reference

    @staticmethod
    def of(buffer):
        """Borrow a contiguous buffer that will not change."""
        cdef Source source = BufferSource(buffer)
        return make_payload(source, 0, source.size)

    cdef Payload resident(self):
        cdef int64_t start = self.offset, end = self.offset + self.size
        if not self.source.partial:
            self.source.check_payloads()
            return self
        cdef Source source = self.source.resident(&start, &end)
        return make_payload(source, start, end)

    cdef bytes to_bytes(self):
        return self.source.bytes_at(self.offset, self.offset + self.size)

    def part(self, int64_t start, int64_t size):
        """At most `size` bytes from `start` on."""
        if not 0 <= start <= self.size or size < 0:
            raise ValueError(f"{size} bytes at {start} do not fit a payload of {self.size}")
        return make_payload(self.source, self.offset + start, self.offset + start + min(size, self.size - start))

    def private_view(self):
        """A new writable buffer over the bytes, mapped copy-on-write: no write to it shows anywhere else.

        It keeps its bytes when the file is overwritten. None if that cannot be promised, if the bytes are not in a
        mapped file, or if they cannot be mapped once more. The caller then copies them.
        """
        return self.source.private_view(self.offset, self.offset + self.size)

    def __len__(self):
        return self.size

    def __bytes__(self):
        return self.to_bytes()

    def __enter__(self):
        self.source.verify()
        return self

    def __exit__(self, *exception):
        self.source.verify()

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Payload held = self.resident()
        PyBuffer_FillInfo(view, held, <void*>(held.source.data + held.offset), held.size, True, flags)

    def __repr__(self):
        return f"<Payload of {self.size} bytes at {self.offset} in {self.source.name or 'memory'!r}>"


cdef Payload make_payload(Source source, int64_t start, int64_t end):
    cdef Payload payload = Payload.__new__(Payload)
    payload.source, payload.offset, payload.size = source, start, end - start
    return payload


cpdef Source source_over(object buffer):
    """Borrow an immutable buffer, and copy any other."""
    if type(buffer) is not bytes:
        view = memoryview(buffer)
        if not (view.c_contiguous and is_immutable(view)):
            buffer = view.tobytes()
        else:
            buffer = view
    cdef BufferSource source = BufferSource.__new__(BufferSource)
    source.attach(buffer)
    return source


cdef bint is_immutable(object view) except -1:
    # A read-only view says nothing about who else can write, so go to the owner of the memory.
    owner = view.obj
    while not isinstance(owner, (bytes, Payload, Source)):
        base = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if base is None:
            return False
        owner = base
    return True


def joined(payloads, int64_t size):
    """The bytes of payloads, which add up to `size`, end to end. They are taken one at a time."""
    cdef bytes whole = PyBytes_FromStringAndSize(NULL, size)
    cdef char* target = whole
    cdef Payload payload
    cdef int64_t done = 0
    prefer_huge_pages(target, size)
    for payload in payloads:
        payload = (<Payload?>payload).resident()
        done += payload.size
        if done <= size:
            payload.source.copy_out(target + done - payload.size, payload.offset, payload.offset + payload.size, False)
    if done != size:
        raise ValueError(f"the payloads have {done} bytes, not {size}")
    return whole
