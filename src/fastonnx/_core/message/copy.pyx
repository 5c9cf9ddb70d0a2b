"""Copying and merging. A copy shares spans and payloads, so it costs only what has been edited."""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from libc.stdint cimport uint8_t, uint32_t, uintptr_t

from fastonnx._core.message.encode cimport encode_bytes, encode_into, measure, unknown_bytes
from fastonnx._core.message.scalars cimport text_decode
from fastonnx._core.message.spares cimport allocate
from fastonnx._core.message.tree cimport (
    EDITED, NOTHING, TIED_TO_FILE, Cell, Part, Py_REFCNT, Slot, adopt, child_record, clear_fields, edit, is_edited,
    is_object, is_owned, new_record, next_field, set_number, set_object, slots_of, unlink,
)
from fastonnx._core.message.vector cimport (
    Entry, child_vector, edit_items, insert_all, item_at, length, load, make_room, new_vector, note_insertion,
    read_numbers,
)
from fastonnx._core.storage.source cimport MIN_HOLE, make_payload, source_over
from fastonnx._core.system.threads cimport prefer_huge_pages
from fastonnx._core.wire.cursor cimport Cursor, Token
from fastonnx._core.wire.scan cimport scan_source
from fastonnx._core.wire.schema_table cimport (
    BYTES, MESSAGE, UNKNOWN, Field, field_for, is_number, is_varint, take_field,
)


cdef enum:
    CHUNK_SIZE = 4096  # small, since one surviving copy keeps a whole chunk alive
    HUGE_PAGE = 2097152
    MANY_ITEMS = 16384  # these take about a huge page


@cython.final
@cython.no_gc
@cython.internal
cdef class Chunk(Source):
    """Holds the encodings of small edited messages: as spans they are compact, and quick to copy again."""

    cdef int64_t capacity
    cdef uint8_t* block

    def __cinit__(self, int64_t capacity):
        cdef int64_t slack = HUGE_PAGE if capacity == HUGE_PAGE else 0  # never touched, so it takes no memory
        self.block = <uint8_t*>allocate(capacity + slack)
        self.data, self.capacity, self.self_contained, self.copies_arrays = self.block, capacity, True, True
        if slack:
            self.data += -<uintptr_t>self.block % HUGE_PAGE
            prefer_huge_pages(self.block, capacity + slack)

    def __dealloc__(self):
        global growing_chunk
        if growing_chunk == <PyObject*>self:
            growing_chunk = NULL
        PyMem_Free(self.block)


cdef Chunk small_chunk = Chunk(CHUNK_SIZE)
cdef PyObject* growing_chunk = NULL  # for the items of long containers, which alone keep it alive


cdef inline Chunk chunk_with_room(int64_t size, bint is_one_of_many):
    """A pass over a long container would spend a third of its time in page faults, so its chunks grow to huge pages."""
    global small_chunk, growing_chunk
    if not is_one_of_many:
        if small_chunk.size + size > CHUNK_SIZE:
            small_chunk = Chunk(CHUNK_SIZE)
        return small_chunk
    cdef Chunk chunk = None if growing_chunk == NULL else <Chunk>growing_chunk
    if chunk is None or chunk.size + size > chunk.capacity:
        chunk = Chunk(<int64_t>CHUNK_SIZE if chunk is None else min(4 * chunk.capacity, <int64_t>HUGE_PAGE))
        growing_chunk = <PyObject*>chunk
    return chunk


cdef Record parse(Schema* schema, Source source):
    scan_source(source, schema)
    return new_record(schema, 0, source, 0, source.size)


cdef Record as_record(object value, Schema* schema):
    """Our message of this type, or a copy of protobuf's; None for anything else."""
    if isinstance(value, Record):
        return value if (<Record>value).schema == schema else None
    if isinstance(value, type) or (
        getattr(getattr(value, "DESCRIPTOR", None), "full_name", None) != "onnx." + <str>schema.name
    ):
        return None
    return parse(schema, source_over(value.SerializeToString()))


cdef Record require_record(object value, Schema* schema):
    cdef Record record = as_record(value, schema)
    if record is None:
        raise not_a_message(value, f"a {<str>schema.name}")
    return record


def not_a_message(value, str expected):
    """The error for a value that was given in place of a message."""
    found = type(value).__qualname__
    if str(type(value).__module__).partition(".")[0] == "onnx_ir":
        found = (
            f"onnx_ir's {found}. Convert it first: "
            "a model with fastonnx.from_ir, and anything else with onnx_ir.to_proto"
        )
    return TypeError(f"Expected {expected} message, got {found}.")


cdef Source flatten(Record record, int64_t* start, int64_t* end, bint is_one_of_many=False):
    """A span with the record's content, or None if it is too large or tied to a file to be encoded into one."""
    if not record.flags & EDITED:
        start[0], end[0] = record.start, record.end
        return record.source
    cdef int64_t size = measure(record)
    if size >= MIN_HOLE or record.flags & TIED_TO_FILE:
        return None
    cdef Chunk target = chunk_with_room(size, is_one_of_many)
    start[0], end[0] = target.size, target.size + size
    target.size += size
    encode_into(record, <uint8_t*>target.data + start[0], size)
    return target


cdef bint is_mostly_new_floats(Record record) except -1:
    """Whether edited floats make up most of a message. Encoding it is then no dearer than copying, and is shared."""
    cdef uint32_t bits = record.holds & record.present
    cdef Field* field
    cdef Cell cell
    while bits:
        field = take_field(record.schema, &bits)
        cell = record.slots[field.index].cell
        if field.packed and not is_varint(field) and is_edited(cell):
            if 2 * (<Vector><PyObject*>cell).count * field.item_size > measure(record):
                return not record.flags & TIED_TO_FILE
    return False


cdef Record clone_as_span(Record original, int depth):
    """A copy that is one span, or None if the message has to be copied field by field."""
    cdef int64_t start = 0, end = 0
    cdef Source source = flatten(original, &start, &end)
    if source is None and is_mostly_new_floats(original):
        source = source_over(encode_bytes(original))
        source.self_contained, end = True, source.size
    return None if source is None else new_record(original.schema, depth, source, start, end)


cdef Record clone(Record original, int depth):
    cdef Record copy = clone_as_span(original, depth)
    if copy is None:
        copy = new_record(original.schema, depth, NOTHING, 0, 0)
        merge(copy, original)
    return copy


cdef int insert_span(Vector vector, int64_t index, Source source, int64_t start, int64_t end, int head) except -1:
    (<Entry*>make_room(vector, index, 1))[0] = Entry(<PyObject*>source, start, end, 0, head, 0, 0)
    Py_INCREF(source)
    note_insertion(vector, index, 1)
    return 0


cdef int insert_record(Vector vector, int64_t index, Record child) except -1:
    """Give a new record to a vector."""
    edit_items(vector)
    index = min(index, vector.count)
    insert_span(vector, index, NOTHING, 0, 0, 0)
    adopt(vector, &(<Entry*>item_at(vector, index)).cell, child)
    return 0


cdef int insert_copy(Vector vector, int64_t index, Record original) except -1:
    cdef int64_t start = 0, end = 0
    cdef Source source = flatten(original, &start, &end)
    if source is None:
        return insert_record(vector, index, clone(original, vector.depth + 1))
    edit_items(vector)
    return insert_span(vector, index, source, start, end, 0)


cdef bint is_unheld(PyObject* address) noexcept:
    """Whether only its parent refers to an owned part, and likewise for everything below it."""
    cdef uint32_t bits
    cdef int64_t index
    cdef Field* field
    cdef Cell cell
    if Py_REFCNT(address) > 1:
        return False
    cdef Part part = <Part>address
    if part.field != NULL and part.field.repeated:
        if part.field.kind == MESSAGE and (<Vector>part).loaded:
            for index in range((<Vector>part).count):
                cell = (<Entry*>item_at(<Vector>part, index)).cell
                if cell and not is_unheld(<PyObject*>cell):
                    return False
        return True
    bits = (<Record>part).holds
    while bits:
        field = take_field((<Record>part).schema, &bits)
        cell = (<Record>part).slots[field.index].cell
        if (field.repeated or field.kind == MESSAGE) and is_object(cell) and not is_unheld(<PyObject*>cell):
            return False
    return True


cdef int settle(Vector vector, int64_t index) except -1:
    """Turn an edited item that is no longer in use back into a span, which takes a tenth of the memory."""
    cdef Entry* entry = <Entry*>item_at(vector, index)
    cdef int64_t start = 0, end = 0
    if not is_edited(entry.cell) or not is_unheld(<PyObject*>entry.cell):
        return 0
    cdef Source source = flatten(<Record><PyObject*>entry.cell, &start, &end, vector.count >= MANY_ITEMS)
    if source is None:
        return 0
    unlink(&entry.cell)
    cdef Entry old = entry[0]
    Py_INCREF(source)
    entry[0] = Entry(<PyObject*>source, start, end, 0, 0, 0, old.row)
    Py_XDECREF(<PyObject*>old.cell)
    Py_XDECREF(old.source)
    return 0


cdef int append_items(Vector staged, Vector original) except -1:
    """Copy the items of a container of the same kind to the end of one that nothing else refers to."""
    cdef int64_t count = length(original), index = 0
    cdef Entry* entry
    cdef PyObject* text
    if is_number(staged.field):
        if count and read_numbers(original, make_room(staged, staged.count, count), count, staged.item_size) != count:
            original.source.corrupt(original.start)
        return 0
    load(original)
    while index < original.count:
        entry = <Entry*>item_at(original, index)
        if staged.field.kind != MESSAGE:
            text = (<PyObject**>entry)[0]
            (<PyObject**>make_room(staged, staged.count, 1))[0] = text
            Py_XINCREF(text)
        elif is_owned(entry.cell):
            child = <Record><PyObject*>entry.cell
            insert_copy(staged, staged.count, child)
        else:
            insert_span(
                staged, staged.count, <Source>entry.source, entry.start, entry.end,
                entry.head if staged.field.tag == original.field.tag else 0,
            )
        index += 1
    return 0


cdef int replace_content(Record record, Record fresh) except -1:
    """Move the content of `fresh`, which nothing else refers to, into a message. Live stubs stay attached."""
    cdef uint32_t bits
    edit(record)
    while record.present:  # what is released can run code that sets a field again
        clear_fields(record, record.present)
        edit(record)
    bits = record.holds
    while bits:
        if is_object(record.slots[take_field(record.schema, &bits).index].cell):
            return merge(record, fresh)
    if fresh.flags & EDITED:
        return merge(record, fresh)
    PyMem_Free(record.slots)
    record.slots, record.present, record.holds = NULL, 0, 0
    record.flags &= ~EDITED
    record.start, record.end = fresh.start, fresh.end
    record.source, fresh.source = fresh.source, record.source
    return 0


cdef bint share_slot(Record record, Record other, Field* field) noexcept:
    """Copy a field by sharing its range of the source. Return False if it is edited, or needs real merging."""
    cdef Slot* mine = record.slots + field.index
    cdef Slot* theirs = other.slots + field.index
    if record.source is not other.source or record.present & (field.bit | field.rivals) or is_object(mine.cell):
        return False
    if not is_object(theirs.cell):
        mine[0] = theirs[0]
    elif (field.repeated and not is_edited(theirs.cell)) or (
        field.kind == MESSAGE and not field.repeated and not is_owned(theirs.cell)
    ):
        mine[0] = Slot(theirs.start, theirs.end, (<Part><PyObject*>theirs.cell).displaced)
    else:
        return False
    record.present |= field.bit
    record.scattered = record.scattered & ~field.bit | other.scattered & field.bit
    record.packed = record.packed & ~field.bit | other.packed & field.bit
    return True


cdef int merge_child(Record record, Field* field, Record other) except -1:
    cdef bint was_present = record.present & field.bit != 0
    cdef Record child = child_record(record, field)
    cdef Record span = None if was_present else clone_as_span(other, child.depth)
    return merge(child, other) if span is None else replace_content(child, span)


cdef int merge_field(Record record, Record other, Field* field) except -1:
    cdef Slot* slot = other.slots + field.index
    cdef Vector staged, vector
    if field.repeated:
        staged = new_vector(field, record.depth)
        append_items(staged, child_vector(other, field))
        if staged.count:
            vector = child_vector(record, field)
            edit_items(vector)
            insert_all(vector, vector.count, staged)
    elif field.kind == MESSAGE:
        merge_child(record, field, child_record(other, field))
    elif field.kind == UNKNOWN:
        extra = unknown_bytes(other)
        if not is_object(slots_of(record)[field.index].cell):
            set_object(record, field, bytearray(unknown_bytes(record)))
        edit(record)
        if is_object(record.slots[field.index].cell):
            (<object><PyObject*>record.slots[field.index].cell).extend(extra)
    elif is_number(field):
        set_number(record, field, slot.start)
    elif slot.cell:
        value = <object><PyObject*>slot.cell
        set_object(record, field, value)
    elif field.kind == BYTES and slot.end - slot.start >= MIN_HOLE:
        set_object(record, field, make_payload(other.source, slot.start, slot.end))
    else:
        set_object(record, field, text_decode(field, other.source, slot.start, slot.end))
    return 0


cdef int merge(Record record, Record other) except -1:
    """Merge `other` into a message. It must not be that message, or an ancestor or descendant of it."""
    cdef Field* field
    slots_of(other)
    cdef uint32_t bits = other.present
    edit(record)
    cdef Source previous = record.source
    if record.present == 0 or previous is NOTHING:
        record.source = other.source  # no slot refers to the previous one
    while bits:
        field = take_field(record.schema, &bits)
        edit(record)
        slots_of(other)
        if other.present & field.bit and not share_slot(record, other, field):
            merge_field(record, other, field)
    return 0


cdef int merge_bytes(Record record, Source source, int64_t start, int64_t end) except -1:
    """Merge encoded fields in. Singular children go one occurrence at a time, since each can reset a oneof."""
    cdef Cursor cursor = Cursor(source.data, start, end)
    cdef Token token
    cdef Field* field
    cdef Vector vector
    while next_field(source, &cursor, &token):
        field = field_for(record.schema, &token)
        if field.kind == MESSAGE and not field.repeated:
            if start < token.head:
                merge(record, new_record(record.schema, record.depth, source, start, token.head))
            merge_bytes(child_record(record, field), source, token.start, cursor.position)
            start = cursor.position
        elif field.kind == MESSAGE and start == token.head and record.present & field.bit:  # a shortcut for items
            vector = child_vector(record, field)
            edit_items(vector)
            insert_span(vector, vector.count, source, token.start, cursor.position, token.start - token.head)
            start = cursor.position
    if start == end and record.source is source:
        return edit(record)
    return merge(record, new_record(record.schema, record.depth, source, start, end))
