"""Flaws that `load` does not look for: strings that are not UTF-8, bad packed varints, and edits nested too deep."""

cimport cython
from libc.stdint cimport int64_t

from fastonnx._core.message.scalars cimport is_ascii
from fastonnx._core.message.tree cimport EDITED, Record, Slot, is_edited, next_occurrence
from fastonnx._core.message.vector cimport Entry, child_vector
from fastonnx._core.message.walk cimport Walk, walk
from fastonnx._core.storage.source cimport MIN_HOLE, Source
from fastonnx._core.wire.cursor cimport DELIMITED, MAX_DEPTH, OK, Cursor, Token, prefetch, read_field
from fastonnx._core.wire.schema_table cimport MESSAGE, STRING, Field, Schema, field_for, is_varint
from fastonnx._core.wire.varints cimport are_varints


cdef enum:
    MAX_TOKENS = 512  # a span with more fields is entered one level at a time, so no byte is searched many times over


cdef inline bint is_sound_run(Source source, int64_t start, int64_t end) noexcept:
    if source.partial and end - start >= MIN_HOLE:
        return True  # the run has not been downloaded, and is not worth fetching for this
    return are_varints(source.data + start, end - start)


cdef bint is_sound(Source source, Schema* schema, int64_t start, int64_t end, int depth, int* tokens) except -1:
    """True if a span has no flaw. False if it has one, or if it has more fields than the budget in `tokens`."""
    cdef Cursor cursor = Cursor(source.data, start, end)
    cdef Token token
    cdef Field* field
    if end - start <= 2 * (MAX_DEPTH - depth):  # too short to nest too deeply, since each level takes two bytes
        if is_ascii(source.data + start, end - start):
            return True
    elif depth > MAX_DEPTH:
        return False
    while cursor.position < end:
        tokens[0] -= 1
        if tokens[0] < 0 or read_field(&cursor, &token) != OK:
            return False
        if token.tag & 7 != DELIMITED:
            continue
        field = field_for(schema, &token)
        if field.kind == STRING:
            if not is_ascii(source.data + token.start, token.value):
                try:
                    (<const char*>source.data + token.start)[:token.value].decode("utf-8")
                except UnicodeDecodeError:
                    return False
        elif field.kind == MESSAGE:
            if not is_sound(source, field.child, token.start, cursor.position, depth + 1, tokens):
                return False
        elif is_varint(field) and not is_sound_run(source, token.start, cursor.position):
            return False
    return True


cdef bint has_sound_runs(Record record, Field* field) except -1:
    cdef Slot* slot = record.slots + field.index
    cdef Cursor cursor = Cursor(record.source.data, slot.start, slot.end)
    cdef Token token
    while next_occurrence(field, record.source, &cursor, &token):
        if token.tag & 7 == DELIMITED and not is_sound_run(record.source, token.start, cursor.position):
            return False
    return True


@cython.final
@cython.internal
cdef class FlawSearch(Walk):
    cdef list flaws

    cdef bint wants_item(self, Schema* schema, Entry* entry) except -1:
        cdef int tokens = MAX_TOKENS
        prefetch((<Source>entry.source).data + entry.end + 512)
        return not is_sound(<Source>entry.source, schema, entry.start, entry.end, self.depth, &tokens)

    cdef bint enter(self, Record record) except -1:
        cdef int tokens = MAX_TOKENS
        if self.depth > MAX_DEPTH:
            self.flaws.append((record, None, None))
            return False
        if record.flags & EDITED:
            return True
        return not is_sound(record.source, record.schema, record.start, record.end, self.depth, &tokens)

    cdef int visit_scalars(self, Record record, Field* field) except -1:
        if field.kind == STRING and field.repeated:
            for index, value in enumerate(child_vector(record, field)):
                if type(value) is bytes:
                    self.flaws.append((record, f"{<str>field.name}[{index}]", value))
        elif field.kind == STRING:
            if type(value := getattr(record, <str>field.name)) is bytes:
                self.flaws.append((record, <str>field.name, value))
        elif record.packed & field.bit and is_varint(field) and not is_edited(record.slots[field.index].cell):
            if not has_sound_runs(record, field):
                self.flaws.append((record, <str>field.name, None))
        return 0


def find_flaws(Record message not None):
    """Return (message, field, text) for each flaw. Bad varints have no text, and too deep a message no field."""
    cdef FlawSearch search = FlawSearch()
    search.flaws = []
    walk(search, message)
    return search.flaws
