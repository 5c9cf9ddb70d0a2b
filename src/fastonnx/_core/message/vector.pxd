cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from fastonnx._core.message.order cimport Order, ordered
from fastonnx._core.message.tree cimport EDITED, Cell, Part, Record
from fastonnx._core.storage.source cimport Source
from fastonnx._core.wire.cursor cimport unlikely
from fastonnx._core.wire.schema_table cimport Field


cdef struct Entry:  # an item of a container of messages
    PyObject* source
    int64_t start
    int64_t end
    Cell cell
    uint8_t head  # bytes of tag and length that stand before `start` in the source, or 0
    uint16_t digest  # of the span, once a search has needed it; or 0
    uint32_t row  # the number that the vector's watcher knows it by


@cython.no_gc
cdef class Watcher:
    cdef void edited(self, uint32_t row) noexcept
    cdef void erased(self, uint32_t row) noexcept
    cdef void inserted(self, int64_t index, int64_t count) noexcept
    cdef void reordered(self) noexcept


@cython.no_gc
cdef class Vector(Part):
    cdef char* items  # numbers at their own width, pointers to str and bytes, or entries
    cdef int64_t count  # or -1 while packed runs are uncounted
    cdef int64_t capacity  # 0 if `items` points into the source
    cdef int64_t gap  # the index that the gap stands before
    cdef int64_t gap_size
    cdef Order* order  # NULL, or where in `items` each entry lies; there is then no gap
    cdef int64_t used  # of `items`, while there is an order
    cdef int64_t moved  # items that have crossed the gap
    cdef PyObject* watcher  # NULL, or a Watcher, which holds the vector
    cdef int item_size
    cdef bint loaded
    cdef bint packed


cdef void register_containers(type scalars, type messages) noexcept
cdef Vector new_vector(Field* field, int depth)
cdef Vector child_vector(Record record, Field* field)
cdef int64_t count_packed(Vector vector) except -1
cdef bint sole_run(Vector vector, int64_t* start, int64_t* end) except -1
cdef int64_t read_numbers(Vector vector, char* out, int64_t room, int width) except -2
cdef int64_t read_field_numbers(Record record, Field* field, char* out, int64_t room, int width) except -2
cdef int64_t read_some(Vector vector, int64_t* position, char* out, int64_t room) except -1
cdef char* allocate_items(int64_t size) except NULL
cdef object peek_text(Vector vector, int64_t index)
cdef int load_items(Vector vector) except -1
cdef int edit_items(Vector vector) except -1
cdef Record entry_record(Vector vector, int64_t index)
cdef void close_gap(Vector vector) noexcept
cdef int64_t index_of(Vector vector, Part child) noexcept
cdef char* make_room(Vector vector, int64_t index, int64_t count) except NULL
cdef int erase(Vector vector, int64_t index, int64_t count) except -1
cdef int insert_all(Vector vector, int64_t index, Vector staged) except -1
cdef int move_item(Vector vector, int64_t index, int64_t before) except -1
cdef int reorder(Vector vector, list order) except -1


cdef inline int64_t length(Vector vector) except -1:
    return vector.count if vector.count >= 0 else count_packed(vector)


cdef inline int load(Vector vector) except -1:
    return 0 if vector.loaded else load_items(vector)


cdef inline Entry* entry_around(Cell* cell) noexcept:
    cdef Entry layout
    return <Entry*>(<char*>cell - (<char*>&layout.cell - <char*>&layout))


cdef inline void note_insertion(Vector vector, int64_t index, int64_t count) noexcept:
    """Call once new items are filled in."""
    if unlikely(vector.watcher != NULL):
        (<Watcher>vector.watcher).inserted(min(index, vector.count - count), count)


cdef inline char* item_at(Vector vector, int64_t index) noexcept:
    """The caller has called load(), and checked the index."""
    if unlikely(vector.order != NULL):
        index = ordered(vector.order, index)
    elif index >= vector.gap:
        index += vector.gap_size
    return vector.items + index * vector.item_size
