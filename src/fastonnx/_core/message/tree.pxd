cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t, uintptr_t

from fastonnx._core.storage.source cimport Source
from fastonnx._core.wire.cursor cimport DELIMITED, OK, Cursor, Token, prefetch, read_field, unlikely
from fastonnx._core.wire.schema_table cimport Field, Schema


cdef extern from "Python.h":
    """
    #define fo_construct(cls, arguments) ((PyTypeObject*)(cls))->tp_new((PyTypeObject*)(cls), arguments, NULL)
    """
    object construct "fo_construct"(PyObject* cls, tuple arguments)
    Py_ssize_t Py_REFCNT(PyObject* value)


cdef enum:
    OWNED = 1  # the parent holds a reference to this part; otherwise this part holds one to its parent
    EDITED = 2  # the span no longer stands for the content
    TIED_TO_FILE = 4  # set with `size`: something inside depends on a file, so it must not be flattened
    TOUCHED = 8  # the parent's range no longer stands for it; only a write sets this, so reading changes no size
    WATCHED = 16  # a vector that has a Watcher
    GLANCED_AT = 32  # a record whose field was read without making its slots

    MAX_BUILT_DEPTH = 200  # of messages in memory: twice a file's, and every recursion over them fits a small stack
    WORTH_KEEPING = 64  # fields or items, past which decoding them again would cost more than holding them


# Zero; or odd, holding how often the field occurs in the span; or the address of an object.
ctypedef uintptr_t Cell


cdef struct Slot:
    # A number is `start` itself, and its `end` is 0 once it has been assigned. A string is its content's range.
    # A field that gathers is the range from its first tag to the end of its last occurrence. An object in the cell
    # takes precedence.
    int64_t start
    int64_t end
    Cell cell


@cython.no_gc
cdef class Part:
    cdef PyObject* parent
    cdef Cell* cell  # where the parent points here
    cdef Cell displaced  # what that cell held before
    cdef Field* field
    cdef int flags
    cdef int depth
    cdef Source source
    cdef int64_t start
    cdef int64_t end
    cdef int64_t size  # of an edited record's encoding, or -1

    cdef void note_edit(self, Cell* cell) noexcept


@cython.no_gc
cdef class Record(Part):
    cdef Schema* schema
    cdef Slot* slots  # NULL until a field is used
    cdef uint32_t present  # these four have a bit for each field
    cdef uint32_t holds  # the cell may be an object
    cdef uint32_t scattered  # other fields lie inside the range
    cdef uint32_t packed  # some occurrence is a packed run

    cdef int initialize(self, dict fields) except -1
    cdef int merge_span(self, Source source, int64_t start, int64_t end) except -1


cdef Source NOTHING

cdef Record new_record(Schema* schema, int depth, Source source, int64_t start, int64_t end)
cdef int build_slots(Record record) except -1
cdef bint glance(Record record, Field* field, int64_t* start, int64_t* end) except -1
cdef Record child_record(Record record, Field* field)
cdef void link(Part parent, Cell* cell, Part child) noexcept
cdef void adopt(Part parent, Cell* cell, Part child) noexcept
cdef void unlink(Cell* cell) noexcept
cdef void keep(Part part) noexcept
cdef bint touch(Part part) noexcept
cdef void clear_fields(Record record, uint32_t bits) noexcept
cdef int set_number(Record record, Field* field, int64_t bits) except -1
cdef int set_object(Record record, Field* field, object value) except -1


cdef inline void prefetch_items(const uint8_t* position) noexcept nogil:
    """For a loop that hops over a long list of messages. Where it will land is unknown, so this covers a usual one."""
    cdef int line
    for line in range(4):
        prefetch(position + 4096 + 64 * line)


cdef inline bint next_field(Source source, Cursor* cursor, Token* token) except -1:
    """Read one field of a span that has been scanned. False at its end."""
    if cursor.position >= cursor.end:
        return False
    if unlikely(read_field(cursor, token) != OK):
        source.corrupt(token.head)
    return True


cdef inline bint next_occurrence(Field* field, Source source, Cursor* cursor, Token* token) except -1:
    """As next_field, for the values and packed runs of one field."""
    while next_field(source, cursor, token):
        if token.tag == field.tag or token.tag == field.tag & ~7 | DELIMITED:
            return True
    return False


cdef inline bint is_object(Cell cell) noexcept nogil:
    return cell != 0 and not cell & 1


cdef inline bint is_owned(Cell cell) noexcept:
    """For a cell that can hold a part. The slot or entry speaks for any part that is not owned."""
    return is_object(cell) and (<Part><PyObject*>cell).flags & OWNED


cdef inline bint is_edited(Cell cell) noexcept:
    return is_object(cell) and (<Part><PyObject*>cell).flags & EDITED


cdef inline PyObject* leave_parent(Part part) noexcept:
    """For a dying part, which is never owned: nothing can find it again. The caller releases the parent, last."""
    if part.parent != NULL:
        part.cell[0] = part.displaced
    return part.parent


cdef inline Slot* slots_of(Record record) except NULL:
    while unlikely(record.slots == NULL):  # building can release an ancestor, and so let others replace the content
        build_slots(record)
    return record.slots


cdef inline int edit(Record record) except -1:
    """Call before changing a record's slots."""
    slots_of(record)
    while touch(record):
        slots_of(record)
    return 0
