"""The tree of messages, and which of its objects owns which.

A *part* is a message (Record) or a repeated field (Vector). Each starts as a *span*: a range of encoded bytes. When
a field of a message is first used, one pass notes where every field lies, in the message's *slots*. A *stub* is the
empty child that reading an unset field gives. It becomes set when it is written to.

A child that has only been read holds a reference to its parent, and the parent points back without one. So the child
is freed as soon as the caller drops it, and until then the field gives the same object each time. Writing to a child
reverses this all the way up to the root: each parent then *owns* its child, so the edit lasts. References never run
both ways, so there are no cycles, and no part needs the garbage collector.

Releasing an object can run any Python code, which may change the tree. So every function here releases last.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memset

from fastonnx._core.message.spares cimport Spares, allocate, copy_of, keep_spare, set_free, take_spare
from fastonnx._core.storage.source cimport source_over
from fastonnx._core.wire.cursor cimport DELIMITED, OK, Cursor, Token, lowest_bit, prefetch, read_field, unlikely
from fastonnx._core.wire.schema_table cimport (
    MAX_FIELDS, MESSAGE, field_for, is_number, normalized, schema_of, take_field,
)
from fastonnx._core.wire.varints cimport MIN_RUN, skip_run


cdef extern from "Python.h":
    """
    #define fo_leave_gc(cls) (((PyTypeObject*)(cls))->tp_flags &= ~Py_TPFLAGS_HAVE_GC)
    """
    void leave_gc "fo_leave_gc"(object cls)


cdef Source NOTHING = source_over(b"")
NOTHING.self_contained = True

cdef Record blank = None  # what new_record copies
cdef bint making_blank = False
cdef Spares spare_records
cdef Spares spare_slots[MAX_FIELDS + 1]  # by the number of fields
cdef uint64_t edits = 0


@cython.no_gc
cdef class Part:
    """A message or a container."""

    cdef void note_edit(self, Cell* cell) noexcept:
        """Called on a WATCHED part when the child in this cell, or anything below it, is about to change."""


@cython.no_gc
cdef class Record(Part):
    """A message's storage."""

    def __cinit__(self):
        self.source = NOTHING
        if not making_blank:  # which must not count as a use of the schema
            self.schema = schema_of(type(self))

    def __dealloc__(self):
        cdef PyObject* parent = leave_parent(self)
        if self.slots != NULL:
            if self.holds:
                release_children(self)
            if not keep_spare(&spare_slots[self.schema.count], self.slots):
                PyMem_Free(self.slots)
        Py_XDECREF(parent)

    # These two need the layers above, so Message defines them.

    cdef int initialize(self, dict fields) except -1:
        raise NotImplementedError

    cdef int merge_span(self, Source source, int64_t start, int64_t end) except -1:
        raise NotImplementedError


cdef void release_children(Record record) noexcept:
    """For a dying record. This recurses down the whole tree, so unlike clear_fields it has no array on the stack."""
    cdef uint32_t bits = record.holds
    cdef Field* field
    cdef Cell cell
    while bits:  # first all are unlinked, so that none can be used to find the record again
        field = take_field(record.schema, &bits)
        if (field.repeated or field.kind == MESSAGE) and is_object(record.slots[field.index].cell):
            unlink(&record.slots[field.index].cell)
    while record.holds:
        cell = record.slots[lowest_bit(record.holds)].cell
        record.holds &= record.holds - 1
        if is_object(cell):
            Py_XDECREF(<PyObject*>cell)


cdef void free_record(void* block) noexcept:
    if not keep_spare(&spare_records, block):
        PyObject_Free(block)


def manage_instances(type cls):
    """Python gives every class garbage collection. Messages form no cycles, and are faster without it."""
    if cls.__basicsize__ != sizeof(Record):
        raise TypeError("a message class cannot add storage to a record's")
    leave_gc(cls)
    set_free(<PyObject*>cls, free_record)


cdef Record new_record(Schema* schema, int depth, Source source, int64_t start, int64_t end):
    global blank, making_blank
    if unlikely(depth > MAX_BUILT_DEPTH):
        raise RecursionError(f"messages cannot be nested more than {<int>MAX_BUILT_DEPTH} deep")
    if unlikely(blank is None):
        making_blank = True
        try:
            blank = <Record>construct(schema.cls, ())
        finally:
            making_blank = False
    cdef Record record = <Record>copy_of(<PyObject*>blank, schema.cls, sizeof(Record), &spare_records)
    Py_INCREF(NOTHING)
    record.schema, record.depth, record.source, record.start, record.end = schema, depth, source, start, end
    return record


cdef int build_slots(Record record) except -1:
    """Note where each of a span's own fields lies, in one pass that enters none of them."""
    if unlikely(record.flags & GLANCED_AT):  # this pass was put off, and the file may have shrunk meanwhile
        record.source.check_structure()
    cdef Schema* schema = record.schema
    cdef Slot* slots = <Slot*>take_spare(&spare_slots[schema.count])
    cdef Cursor cursor = Cursor(record.source.data, record.start, record.end)
    cdef Token token
    cdef Field* field
    cdef Slot* slot
    cdef uint32_t present = 0, scattered = 0, packed = 0
    cdef int64_t seen = 0, run
    if slots == NULL:
        slots = <Slot*>allocate((schema.count + 1) * sizeof(Slot))
    memset(slots, 0, (schema.count + 1) * sizeof(Slot))
    while cursor.position < cursor.end:
        if unlikely(read_field(&cursor, &token) != OK):
            PyMem_Free(slots)
            return record.source.corrupt(token.head)
        prefetch(cursor.data + cursor.position + 2048)  # the hardware prefetcher cannot follow jumps over content
        if unlikely(seen > WORTH_KEEPING):
            prefetch_items(cursor.data + cursor.position)
        field = field_for(schema, &token)
        slot = slots + field.index
        seen += 1
        if field.gathers:
            if present & field.bit:
                if unlikely(slot.end != token.head):
                    scattered |= field.bit
                slot.cell += 2
            else:
                slot.start, slot.cell = token.head, 3
            if is_number(field):
                if token.tag & 7 == DELIMITED:
                    packed |= field.bit
                elif cursor.end - cursor.position >= MIN_RUN and cursor.data[cursor.position] == token.tag < 0x80:
                    run = 0
                    cursor.position += skip_run(
                        cursor.data + cursor.position, cursor.end - cursor.position, token.tag, &run
                    )
                    slot.cell += 2 * run
                    seen += run
        elif is_number(field):
            slot.start = normalized(field, token.value)
        else:
            slot.start = token.start
        slot.end = cursor.position
        present = present & ~field.rivals | field.bit
    record.slots, record.present, record.scattered, record.packed = slots, present, scattered, packed
    if seen > WORTH_KEEPING:
        keep(record)
    return 0


cdef bint glance(Record record, Field* field, int64_t* start, int64_t* end) except -1:
    """Find a string of a record that has no slots, without making them. False if they are the better way.

    A search often reads one field of each message in a list that it holds, and their slots would triple its memory.
    Spare slots are the sign that messages are dropped instead, and then slots cost little.
    """
    if spare_slots[record.schema.count].count or record.flags & GLANCED_AT or field.rivals:
        return False
    cdef Cursor cursor = Cursor(record.source.data, record.start, record.end)
    cdef Token token
    cdef int seen = 0
    record.flags |= GLANCED_AT
    while seen < WORTH_KEEPING and next_field(record.source, &cursor, &token):
        if token.tag == field.tag:
            start[0], end[0] = token.start, cursor.position
        seen += 1
    prefetch_items(cursor.data + cursor.position)
    return cursor.position == cursor.end


cdef Record child_record(Record record, Field* field):
    """A singular child. An absent one is a stub, which becomes present when it is touched."""
    cdef Slot* slot = slots_of(record) + field.index
    if is_object(slot.cell):
        return <Record><PyObject*>slot.cell
    cdef Record child = new_record(field.child, record.depth + 1, NOTHING, 0, 0)
    cdef Source source = record.source
    cdef Cursor cursor = Cursor(source.data, slot.start, slot.end)
    cdef Token token
    cdef bint merged = slot.cell > 3 and record.present & field.bit
    cdef Slot before = slot[0]
    while record.present & field.bit and next_occurrence(field, source, &cursor, &token):
        if merged:
            child.merge_span(source, token.start, cursor.position)
        else:
            child.source, child.start, child.end = source, token.start, cursor.position
    if merged:
        slot = slots_of(record) + field.index
        if record.source is not source or memcmp(slot, &before, sizeof(Slot)):  # merging can let other code run
            return child_record(record, field)
    child.field = field
    record.holds |= field.bit
    link(record, &slot.cell, child)
    if merged:
        child.flags &= ~TOUCHED
        keep(child)
    return child


cdef void link(Part parent, Cell* cell, Part child) noexcept:
    """Attach a child that the parent does not own."""
    Py_INCREF(parent)
    child.parent, child.cell, child.displaced = <PyObject*>parent, cell, cell[0]
    cell[0] = <Cell><PyObject*>child


cdef void adopt(Part parent, Cell* cell, Part child) noexcept:
    """Attach a child that the parent owns. The parent must be a root, or be owned itself."""
    Py_INCREF(child)
    child.parent, child.cell, child.displaced = <PyObject*>parent, cell, 0
    child.flags |= OWNED
    cell[0] = <Cell><PyObject*>child


cdef void unlink(Cell* cell) noexcept:
    """Detach the part in a cell. What remains there is zero, or a reference for the caller to release."""
    cdef PyObject* child = <PyObject*>cell[0]
    if (<Part>child).flags & OWNED:
        (<Part>child).flags &= ~OWNED
    else:
        Py_XDECREF((<Part>child).parent)  # never the last reference: the caller has one
        cell[0] = 0
    (<Part>child).parent, (<Part>child).cell = NULL, NULL


cdef void keep(Part part) noexcept:
    """Have every ancestor own its child, so that this part lasts as long as the root."""
    if part.flags & OWNED or part.parent == NULL:
        return
    cdef Part parent = <Part>part.parent
    Py_INCREF(part)
    part.flags |= OWNED
    Py_XDECREF(part.parent)
    keep(parent)


cdef bint touch(Part part) noexcept:
    """Mark a part and its ancestors as edited, and make stubs among them real. The part has slots or items.

    Return whether something was released. Other code may then have run and undone the marks, so touch it again.
    """
    global edits
    edits += 1
    cdef PyObject* child = <PyObject*>part
    cdef PyObject* parent
    cdef Field* field
    cdef Record contested = None
    cdef uint32_t rivals = 0
    while True:
        (<Part>child).flags |= EDITED | TOUCHED
        (<Part>child).size = -1
        parent, field = (<Part>child).parent, (<Part>child).field
        if parent == NULL:
            break
        if unlikely((<Part>parent).flags & WATCHED):
            (<Part>parent).note_edit((<Part>child).cell)
        if field != NULL and not (<Record>parent).present & field.bit:  # an item of a container has no field
            (<Record>parent).present |= field.bit
            if (<Record>parent).present & field.rivals:  # a oneof clash, which only the topmost stub can cause
                contested, rivals = <Record>parent, (<Record>parent).present & field.rivals
        child = parent
    cdef Part root = <Part>child  # so that nothing is released until the whole chain is owned
    keep(part)
    if rivals:
        clear_fields(contested, rivals)
    return rivals or Py_REFCNT(<PyObject*>root) == 1


def edit_count():
    """Changes whenever any message does."""
    return edits


cdef void clear_fields(Record record, uint32_t bits) noexcept:
    """Empty these fields, and detach their children. The caller has called edit()."""
    cdef PyObject* released[MAX_FIELDS + 1]
    cdef int count = 0, index
    cdef Field* field
    cdef Cell* cell
    record.present &= ~bits
    record.scattered &= ~bits
    record.packed &= ~bits
    record.holds &= ~bits
    while bits:
        field = take_field(record.schema, &bits)
        cell = &record.slots[field.index].cell
        if is_object(cell[0]):
            if field.repeated or field.kind == MESSAGE:
                unlink(cell)
            released[count] = <PyObject*>cell[0]
            count += 1
        cell[0] = 0
    for index in range(count):
        Py_XDECREF(released[index])


cdef int set_number(Record record, Field* field, int64_t bits) except -1:
    edit(record)
    record.slots[field.index].start, record.slots[field.index].end = bits, 0
    record.present |= field.bit
    if record.present & field.rivals:
        clear_fields(record, record.present & field.rivals)
    return 0


cdef int set_object(Record record, Field* field, object value) except -1:
    """Hold a str, bytes or Payload as a field's value, or a bytearray as the unknown fields."""
    edit(record)
    cdef Cell old = record.slots[field.index].cell
    Py_XINCREF(<PyObject*>value)
    record.slots[field.index].cell = <Cell><PyObject*>value
    record.present |= field.bit
    record.holds |= field.bit
    if record.present & field.rivals:
        clear_fields(record, record.present & field.rivals)
    if is_object(old):
        Py_XDECREF(<PyObject*>old)
    return 0
