"""Memory for bytes that arrive bit by bit: it grows without ever being held twice."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy
from posix.mman cimport (
    MAP_ANON, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)

from fastonnx._system cimport prefer_huge_pages


cdef extern from * nogil:
    """
    #include <sys/mman.h>
    #ifdef MREMAP_MAYMOVE
    #define remap(address, size, new_size) mremap(address, size, new_size, MREMAP_MAYMOVE)
    #else
    #define remap(address, size, new_size) MAP_FAILED
    #endif
    """
    void* remap(void* address, size_t size, size_t new_size)


cdef enum:
    MAX_ON_HEAP = 33554432  # malloc reuses blocks up to this size, which saves their page faults
    MIN_SPARSE = 65536
    STEP = 2097152  # a huge page


@cython.final
@cython.no_gc
cdef class Region:
    """A buffer of `size` bytes."""

    def __dealloc__(self):
        if self.mapped:
            munmap(self.data, self.capacity)
        else:
            free(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)
        self.exports += 1

    def __releasebuffer__(self, Py_buffer* view):
        self.exports -= 1

    def __len__(self):
        return self.size

    cdef int reserve(self, int64_t capacity) except -1:
        cdef void* address
        if capacity <= self.capacity:
            return 0
        if self.exports:
            raise BufferError("a reader kept the buffer that it was lent")
        if capacity <= MAX_ON_HEAP:
            address = realloc(self.data, capacity)
            if address == NULL:
                raise MemoryError
        else:
            capacity += STEP - 1 - (capacity - 1) % STEP
            address = remap(self.data, self.capacity, capacity) if self.mapped else MAP_FAILED
            if address == MAP_FAILED:
                address = move_to_new_mapping(self, capacity)
        self.data, self.capacity = <uint8_t*>address, capacity
        return 0

    cdef int append(self, const uint8_t* data, int64_t size) except -1:
        if size > self.capacity - self.size:
            self.reserve(self.size + max(size, self.size // 4))
        memcpy(self.data + self.size, data, size)
        self.size += size
        return 0

    cdef int64_t read_from(self, object read_into, int64_t limit) except -1:
        """Offer up to `limit` bytes of spare capacity to a `readinto`, and return how much it filled."""
        cdef int64_t filled = self.size, room = min(limit, self.capacity - self.size), count
        self.size += room
        with memoryview(self)[filled:] as spare:
            self.size = filled
            count = read_into(spare)
        if not 0 <= count <= room:
            raise OSError(f"readinto() returned {count} for a buffer of {room} bytes")
        self.size += count
        return count


cdef void* move_to_new_mapping(Region region, int64_t capacity) except NULL:
    cdef uint8_t* address = <uint8_t*>mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)
    cdef int64_t done = 0
    if address == MAP_FAILED:
        raise MemoryError(f"{capacity:,} bytes cannot be allocated")
    prefer_huge_pages(address, capacity)
    if region.mapped:
        while done < region.capacity:
            memcpy(address + done, region.data + done, max(0, min(<int64_t>STEP, region.size - done)))
            munmap(region.data + done, STEP)
            done += STEP
    else:
        memcpy(address, region.data, region.size)
        free(region.data)
    region.mapped = True
    return address


cdef Region sparse_region(int64_t size):
    """Zeros that cost memory only where they are written to. It must not grow."""
    cdef Region region = Region()
    cdef void* address
    if size < MIN_SPARSE:
        address = calloc(size, 1)
    else:  # a private mapping would count in full against the limit on a process's data
        address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON | MAP_NORESERVE, -1, 0)
    if address == NULL or address == MAP_FAILED:
        raise MemoryError(f"{size:,} bytes of address space cannot be reserved")
    region.data, region.size, region.capacity, region.mapped = <uint8_t*>address, size, size, size >= MIN_SPARSE
    return region


def read_all(read_into):
    """Everything that a `readinto` gives until it returns 0."""
    cdef Region region = Region()
    region.reserve(MIN_SPARSE)
    while region.read_from(read_into, region.capacity):
        if region.size == region.capacity:
            region.reserve(region.size + (region.size // 4 if region.mapped else region.size))
    return region
