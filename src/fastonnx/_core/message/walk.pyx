"""The walk over a tree of messages, and two of its uses: finding messages by type, and dropping unknown fields."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint32_t

from fastonnx._core.message.encode cimport measure
from fastonnx._core.message.tree cimport EDITED, child_record, clear_fields, edit, is_owned, slots_of
from fastonnx._core.message.vector cimport Vector, child_vector, entry_record, item_at, length, load
from fastonnx._core.storage.source cimport Source
from fastonnx._core.wire.cursor cimport MAX_DEPTH, OK, Cursor, Token, read_field
from fastonnx._core.wire.schema_table cimport MESSAGE, UNKNOWN, field_for, take_field

cdef int64_t MAX_SEARCHED = 1 << 16  # a longer span is indexed instead, or each level would search it again


cdef class Walk:
    """What `walk` does at each step. As it stands, it enters every message and does nothing there."""

    def __cinit__(self):
        self.targets = UINT64_MAX

    cdef bint wants_item(self, Schema* schema, Entry* entry) except -1:
        """Judge an unedited item of a repeated field by its bytes. One that is turned down costs no object."""
        return True

    cdef bint enter(self, Record record) except -1:
        """Handle a message, and return whether to go on to its fields."""
        return True

    cdef int visit_scalars(self, Record record, Field* field) except -1:
        """Handle a field that is present and holds no messages."""
        return 0


cdef int walk(Walk visitor, Record record) except -1:
    """Visit parents before their children, and siblings in field-number order."""
    cdef Field* field
    if not visitor.enter(record):
        return 0
    slots_of(record)
    cdef uint32_t bits = record.present
    visitor.depth += 1
    while bits:
        field = take_field(record.schema, &bits)
        if field.kind != MESSAGE:
            visitor.visit_scalars(record, field)
        elif field.child.reaches & visitor.targets:
            if field.repeated:
                walk_items(visitor, child_vector(record, field))
            else:
                walk(visitor, child_record(record, field))
    visitor.depth -= 1
    return 0


cdef int walk_items(Walk visitor, Vector vector) except -1:
    cdef int64_t index = 0
    cdef Entry* entry
    load(vector)
    while index < vector.count:
        entry = <Entry*>item_at(vector, index)
        if is_owned(entry.cell) or visitor.wants_item(vector.field.child, entry):
            if index < vector.count:  # wants_item can let another thread run, which may have removed items
                walk(visitor, entry_record(vector, index))
        index += 1
    return 0


@cython.final
cdef class Search(Walk):
    """Collects the messages of one type. `Message._find` explains the options."""

    cdef Schema* wanted
    cdef bint references_only
    cdef int64_t min_size
    cdef list found

    cdef bint wants_item(self, Schema* schema, Entry* entry) except -1:
        if schema == self.wanted and not self.references_only:
            return entry.end - entry.start >= self.min_size
        return self.is_worth_entering(schema, <Source>entry.source, entry.start, entry.end)

    cdef bint enter(self, Record record) except -1:
        if self.matches(record):
            self.found.append(record)
        return record.flags & EDITED or self.is_worth_entering(record.schema, record.source, record.start, record.end)

    cdef bint matches(self, Record record) except -1:
        cdef int index
        cdef Field* field
        if record.schema != self.wanted or (self.min_size and measure(record) < self.min_size):
            return False
        if not self.references_only:
            return True
        slots_of(record)
        for index in range(record.schema.count):
            field = &record.schema.fields[index]
            if field.signals_reference and record.present & field.bit:
                if length(child_vector(record, field)) if field.repeated else record.slots[index].start:
                    return True
        return False

    cdef bint is_worth_entering(self, Schema* schema, Source source, int64_t start, int64_t end) noexcept:
        if end - start < self.min_size or (self.references_only and source.self_contained):
            return False
        return end - start > MAX_SEARCHED or self.may_hold(schema, Cursor(source.data, start, end), 0)

    cdef bint may_hold(self, Schema* schema, Cursor cursor, int depth) noexcept:
        """Whether the bytes may have a match inside them. With `references_only`, the message itself counts too."""
        cdef Token token
        cdef Field* field
        while cursor.position < cursor.end:
            if read_field(&cursor, &token) != OK or depth == MAX_DEPTH:
                return True
            field = field_for(schema, &token)
            if field.signals_reference and self.references_only and (field.kind == MESSAGE or <uint32_t>token.value):
                return True
            if field.kind == MESSAGE and field.child.reaches & self.targets and <int64_t>token.value >= self.min_size:
                if field.child == self.wanted and not self.references_only:
                    return True
                if self.may_hold(field.child, Cursor(cursor.data, token.start, cursor.position), depth + 1):
                    return True
        return False


cdef list find_records(Record root, Schema* wanted, bint references_only, int64_t min_size):
    cdef Search search = Search()
    search.wanted, search.targets, search.found = wanted, wanted.bit, []
    search.references_only, search.min_size = references_only, min_size
    walk(search, root)
    return search.found


@cython.final
cdef class UnknownFieldRemover(Walk):
    cdef int visit_scalars(self, Record record, Field* field) except -1:
        if field.kind == UNKNOWN:
            edit(record)
            clear_fields(record, field.bit)
        return 0


cdef int discard_unknown(Record root) except -1:
    return walk(UnknownFieldRemover(), root)
