from libc.stdint cimport int64_t

ctypedef void (*Task)(void* job, int part) noexcept nogil


cdef enum:
    MAX_PARTS = 8


cdef int parts_for(int64_t size, int64_t least) noexcept nogil
cdef void run_parts(Task task, void* job, int parts) noexcept nogil
cdef void prefer_huge_pages(void* address, int64_t size) noexcept nogil
cdef void prepare_to_fill(void* address, int64_t size) noexcept nogil
cdef void copy_large(void* target, const void* source, int64_t size) noexcept nogil
