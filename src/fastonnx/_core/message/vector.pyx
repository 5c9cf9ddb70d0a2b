"""A repeated field's storage: a range of its message's span until an item is needed, and then an array.

The array has a gap where it was last changed and spare room at its end, so a pass that inserts, removes and
appends as it goes takes linear time. If edits jump about, moving the gap gets costly. The vector then starts an
*order*: a list of positions that is quick to edit anywhere, while the entries stay where they are.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport INT32_MAX, uint64_t
from libc.string cimport memcpy, memmove

from fastonnx._core.message.order cimport insert_number, order_size, remove_number, start_order
from fastonnx._core.message.scalars cimport number_load, number_store, text_decode
from fastonnx._core.message.spares cimport Spares, allocate, copy_of, keep_spare, set_free, take_spare
from fastonnx._core.message.tree cimport (
    NOTHING, WORTH_KEEPING, Slot, construct, is_object, keep, leave_parent, link, new_record, next_occurrence,
    prefetch_items, slots_of, touch, unlink,
)
from fastonnx._core.storage.source cimport MIN_HOLE
from fastonnx._core.system.threads cimport prepare_to_fill
from fastonnx._core.wire.cursor cimport DELIMITED, VARINT, Cursor, Token, unlikely
from fastonnx._core.wire.schema_table cimport MESSAGE, is_number, is_text, is_varint
from fastonnx._core.wire.varints cimport MIN_RUN, count_varints, decode_run, decode_varints


cdef enum:
    MAX_SPARE_SIZE = 256


cdef int64_t MIN_UNLOCKED = 1 << 14
cdef Vector blank_scalars = None, blank_messages = None  # what new_vector copies
cdef Spares spare_vectors
cdef Spares spare_items[(MAX_SPARE_SIZE >> 2) + 1]  # by size, which is a multiple of four


@cython.no_gc
cdef class Watcher:
    """Is told of every change to a vector of messages. It is told in the middle of one, so it runs no Python code."""

    cdef void edited(self, uint32_t row) noexcept:
        """An item is about to change."""

    cdef void erased(self, uint32_t row) noexcept:
        """An item has left."""

    cdef void inserted(self, int64_t index, int64_t count) noexcept:
        """These items are new, and have no rows yet."""

    cdef void reordered(self) noexcept:
        """Any item may have moved."""


@cython.no_gc
cdef class Vector(Part):
    def __cinit__(self):
        if blank_messages is not None:
            raise TypeError("a repeated field cannot be made apart from its message")

    def __dealloc__(self):
        cdef PyObject* parent = leave_parent(self)
        if self.items != NULL and self.capacity:
            if not is_number(self.field):
                close_gap(self)
                release_items(self.field, self.items, self.count)
            free_items(self.items, self.capacity * self.item_size)
        Py_XDECREF(parent)

    cdef void note_edit(self, Cell* cell) noexcept:
        (<Watcher>self.watcher).edited(entry_around(cell).row)


cdef void register_containers(type scalars, type messages) noexcept:
    global blank_scalars, blank_messages
    set_free(<PyObject*>scalars, free_vector)
    set_free(<PyObject*>messages, free_vector)
    blank_scalars, blank_messages = construct(<PyObject*>scalars, ()), construct(<PyObject*>messages, ())


cdef void free_vector(void* block) noexcept:
    if not keep_spare(&spare_vectors, block):
        PyObject_Free(block)


cdef char* allocate_items(int64_t size) except NULL:
    cdef void* items = take_spare(&spare_items[size // 4]) if size <= MAX_SPARE_SIZE else NULL
    return <char*>(allocate(size) if items == NULL else items)


cdef inline void free_items(char* items, int64_t size) noexcept:
    if size > MAX_SPARE_SIZE or not keep_spare(&spare_items[size // 4], items):
        PyMem_Free(items)


cdef Vector new_vector(Field* field, int depth):
    """An empty container that belongs to no message yet."""
    cdef PyObject* blank = <PyObject*>blank_messages if field.kind == MESSAGE else <PyObject*>blank_scalars
    cdef Vector vector = <Vector>copy_of(blank, <PyObject*>blank.ob_type, sizeof(Vector), &spare_vectors)
    Py_INCREF(vector.source)
    vector.field, vector.depth, vector.source, vector.loaded = field, depth, NOTHING, True
    vector.item_size = sizeof(Entry) if field.kind == MESSAGE else field.item_size
    return vector


cdef Vector child_vector(Record record, Field* field):
    cdef Slot* slot = slots_of(record) + field.index
    if is_object(slot.cell):
        return <Vector><PyObject*>slot.cell
    cdef Vector vector = new_vector(field, record.depth)
    if record.present & field.bit:
        vector.source, vector.start, vector.end, vector.loaded = record.source, slot.start, slot.end, False
        vector.packed = record.packed & field.bit != 0
        vector.count = -1 if vector.packed else slot.cell >> 1
    record.holds |= field.bit
    link(record, &slot.cell, vector)
    return vector


cdef inline Source run_source(Source source, int64_t* start, int64_t* end):
    return source.resident(start, end) if end[0] - start[0] >= MIN_HOLE else source


cdef int64_t count_packed(Vector vector) except -1:
    cdef Cursor cursor = Cursor(vector.source.data, vector.start, vector.end)
    cdef Token token
    cdef int64_t count = 0, start, end
    cdef Source source
    while next_occurrence(vector.field, vector.source, &cursor, &token):
        if token.tag & 7 != DELIMITED:
            count += 1
        elif is_varint(vector.field):
            start, end = token.start, cursor.position
            source = run_source(vector.source, &start, &end)
            if end > start and source.data[end - 1] >= 0x80:  # the last varint is cut short, and would go uncounted
                vector.source.corrupt(token.head)
            count += count_varints(source.data + start, end - start)
        else:
            count += token.value // vector.item_size
    if not vector.loaded:
        vector.count = count
    if count > WORTH_KEEPING:
        keep(vector)
    return vector.count


cdef bint sole_run(Vector vector, int64_t* start, int64_t* end) except -1:
    """Whether the items are one packed run of floats in the source, and where."""
    if vector.flags & EDITED or not vector.packed or is_varint(vector.field):
        return False
    cdef Cursor cursor = Cursor(vector.source.data, vector.start, vector.end)
    cdef Token token
    if not next_occurrence(vector.field, vector.source, &cursor, &token) or token.tag & 7 != DELIMITED:
        return False
    start[0], end[0] = token.start, cursor.position
    return cursor.position == cursor.end


cdef int64_t read_run(
    Field* field, Source source, int64_t start, int64_t end, char* out, int64_t room, int width
) except -2:
    source = run_source(source, &start, &end)
    cdef int64_t count = (end - start) // width
    if not is_varint(field):
        if count > room:
            return -1
        memcpy(out, source.data + start, count * width)
    elif end - start < MIN_UNLOCKED:
        count = decode_varints(source.data + start, end - start, out, room, width)
    else:
        with nogil:
            count = decode_varints(source.data + start, end - start, out, room, width)
    return count


cdef int64_t read_numbers(Vector vector, char* out, int64_t room, int width) except -2:
    """Store each number's low `width` bytes; floats need their own width.

    Return how many, or -1 if there are more than `room` or a packed one is malformed.
    """
    cdef int64_t count
    if vector.loaded:
        if vector.count > room:
            return -1
        close_gap(vector)
        if width != vector.item_size:
            for count in range(vector.count):
                number_store(out + count * width, width, number_load(vector.field, item_at(vector, count)))
        elif vector.count:
            memcpy(out, vector.items, vector.count * width)
        return vector.count
    return read_range(vector.field, vector.source, vector.start, vector.end, out, room, width)


cdef int64_t read_field_numbers(Record record, Field* field, char* out, int64_t room, int width) except -2:
    """As read_numbers, without making the container."""
    cdef Slot* slot = slots_of(record) + field.index
    cdef Vector vector
    if is_object(slot.cell):
        vector = <Vector><PyObject*>slot.cell
        return read_numbers(vector, out, room, width)
    cdef Source source = record.source
    return read_range(field, source, slot.start, slot.end, out, room, width) if record.present & field.bit else 0


cdef int64_t read_range(
    Field* field, Source source, int64_t start, int64_t end, char* out, int64_t room, int width
) except -2:
    cdef Cursor cursor = Cursor(source.data, start, end)
    cdef Token token
    cdef int64_t count = 0, run
    while next_occurrence(field, source, &cursor, &token):
        if token.tag & 7 == DELIMITED:
            run = read_run(field, source, token.start, cursor.position, out + count * width, room - count, width)
            if run < 0:
                return -1
            count += run
        elif count == room:
            return -1
        else:
            count = store_unpacked(&cursor, &token, out, count, room, width)
    return count


cdef inline int64_t store_unpacked(
    Cursor* cursor, Token* token, char* out, int64_t count, int64_t room, int width
) noexcept:
    """Store the token's number after `count` others, and a run that follows it. Return the new count."""
    number_store(out + count * width, width, token.value)
    count += 1
    if width == 8 and token.tag & 7 == VARINT and token.tag < 0x80 and cursor.end - cursor.position >= MIN_RUN:
        cursor.position += decode_run(
            cursor.data + cursor.position, cursor.end - cursor.position, token.tag, <uint64_t*>out, room, &count
        )
    return count


cdef int64_t read_some(Vector vector, int64_t* position, char* out, int64_t room) except -1:
    """The next numbers of a vector that is neither loaded nor packed, and has more. Return how many."""
    cdef Source source = vector.source
    cdef Cursor cursor = Cursor(source.data, position[0], vector.end)
    cdef Token token
    cdef int64_t count = 0
    while count < room and next_occurrence(vector.field, source, &cursor, &token):
        count = store_unpacked(&cursor, &token, out, count, room, vector.item_size)
    if count == 0:
        source.corrupt(position[0])
    position[0] = cursor.position
    return count


cdef int read_objects(Vector vector, char* items, int64_t room, int64_t* count) except -1:
    cdef Cursor cursor = Cursor(vector.source.data, vector.start, vector.end)
    cdef Token token
    while count[0] < room and next_occurrence(vector.field, vector.source, &cursor, &token):
        if vector.field.kind == MESSAGE:
            if room > WORTH_KEEPING:
                prefetch_items(cursor.data + cursor.position)
            Py_INCREF(vector.source)
            (<Entry*>items)[count[0]] = Entry(
                <PyObject*>vector.source, token.start, cursor.position, 0, token.start - token.head, 0, 0
            )
        else:
            value = text_decode(vector.field, vector.source, token.start, cursor.position)
            Py_INCREF(value)
            (<PyObject**>items)[count[0]] = <PyObject*>value
        count[0] += 1
    return 0


cdef object peek_text(Vector vector, int64_t index):
    """One string of a vector that is not loaded. The caller has checked the index."""
    cdef Cursor cursor = Cursor(vector.source.data, vector.start, vector.end)
    cdef Token token
    while next_occurrence(vector.field, vector.source, &cursor, &token):
        if index == 0:
            return text_decode(vector.field, vector.source, token.start, cursor.position)
        index -= 1
    vector.source.corrupt(vector.start)


cdef int load_items(Vector vector) except -1:
    cdef int64_t room = length(vector), count = 0, start = 0, end = 0
    if vector.packed and sole_run(vector, &start, &end) and vector.source.lends_runs():
        vector.items, vector.loaded = <char*>vector.source.data + start, True
        vector.count = (end - start) // vector.item_size
        return 0
    cdef char* items = allocate_items((room + 1) * vector.item_size)
    if room > WORTH_KEEPING:
        prepare_to_fill(items, room * vector.item_size)
    try:
        if is_number(vector.field):
            count = read_numbers(vector, items, room, vector.item_size)
        else:
            read_objects(vector, items, room, &count)
        if not vector.loaded:  # another thread may have loaded it while this one was without the GIL
            if count != room:
                vector.source.corrupt(vector.start)
            vector.items, vector.count, vector.capacity, vector.loaded = items, count, room + 1, True
            items = NULL
    finally:
        if items != NULL:
            release_items(vector.field, items, count)
            PyMem_Free(items)
    if count > WORTH_KEEPING:
        keep(vector)
    return 0


cdef int edit_items(Vector vector) except -1:
    """Call before changing a vector's items, and before looking at its count."""
    cdef char* items
    load(vector)
    if vector.capacity == 0 and vector.items != NULL:
        items = <char*>allocate((vector.count + 1) * vector.item_size)
        memcpy(items, vector.items, vector.count * vector.item_size)
        vector.items, vector.capacity = items, vector.count + 1
    while touch(vector):
        pass
    return 0


cdef Record entry_record(Vector vector, int64_t index):
    cdef Entry* entry = <Entry*>item_at(vector, index)
    if is_object(entry.cell):
        return <Record><PyObject*>entry.cell
    cdef Record child = new_record(vector.field.child, vector.depth + 1, <Source>entry.source, entry.start, entry.end)
    link(vector, &entry.cell, child)
    return child


cdef void relink(Vector vector, char* items, int64_t count) noexcept:
    """Tell live children where their entries have moved."""
    cdef Entry* entries = <Entry*>items
    cdef int64_t index
    if vector.field.kind == MESSAGE:
        for index in range(count):
            if entries[index].cell:
                (<Part><PyObject*>entries[index].cell).cell = &entries[index].cell
                (<Part><PyObject*>entries[index].cell).parent = <PyObject*>vector


cdef void move_gap(Vector vector, int64_t index) noexcept:
    cdef int64_t count = max(index - vector.gap, vector.gap - index)
    cdef int64_t size = vector.item_size
    cdef char* low = vector.items
    cdef char* high
    if vector.gap_size and count:
        low += min(index, vector.gap) * size
        high = low + vector.gap_size * size
        if index > vector.gap:
            low, high = high, low
        memmove(high, low, count * size)
        relink(vector, high, count)
        vector.moved += count
    vector.gap = index


cdef void close_gap(Vector vector) noexcept:
    """Make the items one run, in their order."""
    if vector.order != NULL:
        end_order(vector)
    if vector.gap_size:
        move_gap(vector, vector.count)
    vector.gap, vector.gap_size = vector.count, 0


cdef int begin_order(Vector vector) except -1:
    reserve(vector, 1)
    # The block starts with room for the entries that end_order writes, so that end_order needs no allocation.
    cdef Entry* block = <Entry*>allocate(vector.capacity * sizeof(Entry) + order_size(vector.capacity))
    vector.order, vector.used = <Order*>(block + vector.capacity), vector.count
    start_order(vector.order, vector.count, vector.capacity)
    return 0


cdef void end_order(Vector vector) noexcept:
    cdef Entry* block = <Entry*>vector.order - vector.capacity
    cdef int64_t index
    for index in range(vector.count):
        block[index] = (<Entry*>item_at(vector, index))[0]
    PyMem_Free(vector.items)
    vector.items, vector.order, vector.moved = <char*>block, NULL, 0
    relink(vector, vector.items, vector.count)


cdef inline int choose_layout(Vector vector, int64_t count) except -1:
    """Call before inserting or erasing `count` items. An order only handles single items, so more than one ends it."""
    if unlikely(vector.order != NULL):
        if count > 1 or vector.used == vector.capacity:
            end_order(vector)
    elif unlikely(vector.moved > 16 * vector.count + 1024) and count == 1:
        if vector.field.kind == MESSAGE and vector.capacity < INT32_MAX:
            begin_order(vector)
    return 0


cdef int64_t index_of(Vector vector, Part child) noexcept:
    if vector.order != NULL:
        end_order(vector)
    cdef int64_t place = (<char*>child.cell - vector.items) // sizeof(Entry)
    return place - vector.gap_size if place >= vector.gap else place


cdef int reserve(Vector vector, int64_t extra) except -1:
    cdef int64_t capacity = vector.count + vector.count // 2 + max(extra, 4)
    cdef char* items
    close_gap(vector)
    if capacity > vector.capacity:
        if vector.items == NULL:
            items = allocate_items(capacity * vector.item_size)
        else:
            items = <char*>PyMem_Realloc(vector.items, capacity * vector.item_size)
        if items == NULL:
            raise MemoryError
        vector.items, vector.capacity = items, capacity
        relink(vector, items, vector.count)
    return 0


cdef char* make_room(Vector vector, int64_t index, int64_t count) except NULL:
    """Insert `count` (at least one) items, which the caller fills in at once."""
    choose_layout(vector, count)
    index = min(index, vector.count)
    if unlikely(vector.order != NULL):
        insert_number(vector.order, index, vector.used)
        vector.used += 1
    elif index == vector.count:
        if vector.capacity - vector.count - vector.gap_size < count:
            reserve(vector, count)
    else:
        if vector.gap_size < count:
            reserve(vector, count)
            vector.gap_size = count + (vector.capacity - vector.count - count) // 2
        move_gap(vector, index)
        vector.gap += count
        vector.gap_size -= count
    vector.count += count
    return item_at(vector, index)


cdef void release_items(Field* field, char* items, int64_t count) noexcept:
    cdef int64_t index
    if field.kind == MESSAGE:
        for index in range(count):  # first all are unlinked, since releasing one can run code that uses another
            if (<Entry*>items)[index].cell:
                unlink(&(<Entry*>items)[index].cell)
        for index in range(count):
            Py_XDECREF(<PyObject*>(<Entry*>items)[index].cell)
            Py_XDECREF((<Entry*>items)[index].source)
    elif is_text(field):
        for index in range(count):
            Py_XDECREF((<PyObject**>items)[index])


cdef void take_out(Vector vector, int64_t index, int64_t count, char* removed) noexcept:
    """Drop items without releasing them, and copy them to `removed` unless they are numbers."""
    cdef bint widens_gap = vector.order == NULL and (index + count < vector.count or vector.gap > index)
    if widens_gap:
        move_gap(vector, index)
    if not is_number(vector.field):
        memcpy(removed, item_at(vector, index), count * vector.item_size)
    vector.count -= count
    if widens_gap:
        vector.gap_size += count
    elif unlikely(vector.order != NULL):
        remove_number(vector.order, index)
    if unlikely(vector.watcher != NULL):
        for index in range(count):
            (<Watcher>vector.watcher).erased((<Entry*>removed)[index].row)


cdef int erase(Vector vector, int64_t index, int64_t count) except -1:
    count = min(count, vector.count - index)
    if count <= 0:
        return 0
    choose_layout(vector, count)
    cdef int64_t size = 0 if is_number(vector.field) else count * vector.item_size
    cdef char* removed = <char*>allocate(size + 1)
    take_out(vector, index, count, removed)
    release_items(vector.field, removed, count)
    PyMem_Free(removed)
    return 0


cdef int insert_all(Vector vector, int64_t index, Vector staged) except -1:
    """Move in the items of a vector that nothing else refers to."""
    cdef int64_t count = staged.count
    cdef char* room
    if count == 0:
        return 0
    close_gap(staged)
    if vector.items == NULL:
        vector.items, vector.capacity, vector.count = staged.items, staged.capacity, count
        room, staged.items, staged.capacity = staged.items, NULL, 0
    else:
        room = make_room(vector, index, count)
        memcpy(room, staged.items, count * vector.item_size)
    staged.count = staged.gap = 0
    relink(vector, room, count)
    note_insertion(vector, index, count)
    return 0


cdef int move_item(Vector vector, int64_t index, int64_t before) except -1:
    """Move a message to an earlier place. It stays the same object."""
    cdef Entry removed
    edit_items(vector)
    if not 0 <= before <= index < vector.count:
        raise IndexError(index)
    cdef Entry* room = <Entry*>make_room(vector, before, 1)
    cdef Entry* entry = <Entry*>item_at(vector, index + 1)
    room[0] = entry[0]
    entry.cell = 0
    relink(vector, <char*>room, 1)
    take_out(vector, index + 1, 1, <char*>&removed)
    note_insertion(vector, before, 1)
    return 0


cdef int reorder(Vector vector, list order) except -1:
    """Put the item at `order[i]` at `i`. The caller lists each position once."""
    edit_items(vector)
    cdef int64_t count = vector.count, size = vector.item_size, index
    if len(order) != count:
        raise ValueError("the container was modified while it was being sorted")
    if count == 0:
        return 0
    cdef char* before = <char*>allocate(count * size)
    close_gap(vector)
    memcpy(before, vector.items, count * size)
    for index in range(count):
        memcpy(vector.items + index * size, before + <int64_t>order[index] * size, size)
    PyMem_Free(before)
    relink(vector, vector.items, count)
    if vector.watcher != NULL:
        (<Watcher>vector.watcher).reordered()
    return 0
