cimport cython
from libc.stdint cimport int64_t, uint8_t


cdef enum:
    MIN_HOLE = 1024  # a partial source may lack only bytes values and packed runs of this size or more


@cython.no_gc
cdef class Source:
    cdef const uint8_t* data
    cdef readonly int64_t size
    cdef readonly bint partial  # has holes: payloads are read through fetch()
    cdef readonly bint shared  # mapped from a file that others can change, so reads have to be verified
    cdef public bint self_contained  # nothing in it refers to external data
    cdef public bint copies_arrays  # it lies in memory, where a write to an array must not reach it
    cdef object __weakref__
    cdef public object name  # for error messages
    cdef public object origin  # where its external references lead; the Python layer's business

    cdef Source resident(self, int64_t* start, int64_t* end)
    cdef bytes bytes_at(self, int64_t start, int64_t end)
    cdef int corrupt(self, int64_t offset) except -1
    cpdef verify(self)
    cdef int check_payloads(self) except -1
    cdef int check_structure(self) except -1
    cdef int expect_message(self, const void* schema) except -1
    cdef bint lends_runs(self) noexcept
    cdef object lend(self, int64_t start, int64_t end, const uint8_t** data)
    cdef int copy_out(self, void* target, int64_t start, int64_t end, bint once) except -1


@cython.no_gc
cdef class BufferSource(Source):
    cdef Py_buffer view

    cdef int attach(self, object buffer) except -1


@cython.final
@cython.no_gc
cdef class Payload:
    cdef readonly Source source
    cdef readonly int64_t offset
    cdef readonly int64_t size
    cdef readonly object reference

    cdef Payload resident(self)
    cdef bytes to_bytes(self)


cdef Payload make_payload(Source source, int64_t start, int64_t end)
cpdef Source source_over(object buffer)
