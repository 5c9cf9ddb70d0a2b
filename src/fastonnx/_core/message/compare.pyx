"""Equality as protobuf defines it: presence, float bits and unknown fields count, and the encoding does not."""

from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp

from fastonnx._core.message.copy cimport flatten
from fastonnx._core.message.encode cimport unknown_bytes
from fastonnx._core.message.scalars cimport text_bytes
from fastonnx._core.message.tree cimport EDITED, Slot, child_record, is_owned, slots_of
from fastonnx._core.message.vector cimport Entry, child_vector, close_gap, entry_record, item_at, length, load
from fastonnx._core.storage.source cimport MIN_HOLE, Payload, Source
from fastonnx._core.wire.cursor cimport (
    DELIMITED, GROUP_START, MAX_DEPTH, OK, Cursor, Token, load64, lowest_bit, read_field,
)
from fastonnx._core.wire.schema_table cimport (
    BYTES, MAX_FIELDS, MESSAGE, STRING, UNKNOWN, Field, Schema, field_for, is_number, take_field,
)

from operator import itemgetter

cdef int64_t MIN_DIGESTED = 2  # a search that ends sooner is quicker without a digest


cdef bint same_bytes(Source one, int64_t start, int64_t end, Source other, int64_t other_start, int64_t other_end):
    """A quick test for equality. False proves nothing, since equal values can be encoded differently."""
    if end - start != other_end - other_start:
        return False
    if one is other and start == other_start:
        return True
    if end - start >= MIN_HOLE:
        one.check_payloads()
        other.check_payloads()
    return not (one.partial or other.partial) and memcmp(one.data + start, other.data + other_start, end - start) == 0


cdef Py_ssize_t text_size(Record record, Field* field) except -1:
    cdef Slot* slot = record.slots + field.index
    cdef Py_ssize_t size = slot.end - slot.start
    if slot.cell:
        if type(<object><PyObject*>slot.cell) is Payload:
            return (<Payload><PyObject*>slot.cell).size
        text_bytes(<object><PyObject*>slot.cell, &size)
    return size


cdef object text_holder(Record record, Field* field, const uint8_t** data, Py_ssize_t* size):
    """Find a value's bytes, and return what keeps them alive."""
    cdef Slot* slot = slots_of(record) + field.index
    cdef int64_t start = slot.start, end = slot.end
    cdef Source source = record.source
    cdef Payload payload
    if not record.present & field.bit:
        start = end = 0
    elif slot.cell:
        value = <object><PyObject*>slot.cell
        if type(value) is not Payload:
            data[0] = text_bytes(value, size)
            return value
        payload = (<Payload>value).resident()
        source, start, end = payload.source, payload.offset, payload.offset + payload.size
    elif field.kind == BYTES and end - start >= MIN_HOLE:
        source = source.resident(&start, &end)
    data[0], size[0] = source.data + start, end - start
    return source


cdef bint equal_text(Record one, Record other, Field* field) except -1:
    cdef const uint8_t* data[2]
    cdef Py_ssize_t sizes[2]
    if text_size(one, field) != text_size(other, field):
        return False
    if one.slots[field.index].cell and one.slots[field.index].cell == other.slots[field.index].cell:
        return True
    _first, _second = text_holder(one, field, data, sizes), text_holder(other, field, data + 1, sizes + 1)
    return sizes[0] == sizes[1] and (data[0] == data[1] or memcmp(data[0], data[1], sizes[0]) == 0)


cdef list unknown_values(bytes data, int64_t start, int64_t end, int depth):
    """The unknown fields as (tag, value), sorted by tag, since only the order within one field counts."""
    cdef Cursor cursor = Cursor(data, start, end)
    cdef Token token
    cdef list values = []
    while cursor.position < cursor.end and read_field(&cursor, &token) == OK:
        if token.tag & 7 == GROUP_START and depth:
            values.append((token.tag, unknown_values(data, token.start, cursor.position, depth - 1)))
        elif token.tag & 7 == DELIMITED or token.tag & 7 == GROUP_START:
            values.append((token.tag, data[token.start:cursor.position]))
        else:
            values.append((token.tag, token.value))
    values.sort(key=itemgetter(0))
    return values


cdef bint equal_field(Record one, Record other, Field* field) except -1:
    slots_of(one)
    slots_of(other)
    if field.repeated:
        return equal_vectors(child_vector(one, field), child_vector(other, field))
    if not one.present & other.present & field.bit:
        return False
    if field.kind == MESSAGE:
        return equal_records(child_record(one, field), child_record(other, field))
    if field.kind == UNKNOWN:
        mine, theirs = unknown_bytes(one), unknown_bytes(other)
        return mine == theirs or (
            unknown_values(mine, 0, len(mine), MAX_DEPTH) == unknown_values(theirs, 0, len(theirs), MAX_DEPTH)
        )
    if is_number(field):
        return one.slots[field.index].start == other.slots[field.index].start
    return equal_text(one, other, field)


cdef bint equal_fields(Record one, Record other, uint32_t bits) except -1:
    while bits:
        if not equal_field(one, other, take_field(one.schema, &bits)):
            return False
    return True


cdef bint equal_records(Record one, Record other) except -1:
    if one is other or not (one.flags | other.flags) & EDITED and same_bytes(
        one.source, one.start, one.end, other.source, other.start, other.end
    ):
        return True
    slots_of(one)
    slots_of(other)
    cdef uint32_t repeated = one.schema.repeated, bits = one.present | other.present
    if (one.present ^ other.present) & ~repeated:
        return False
    # Singular fields first: they are cheaper, and hold the names that tell most messages apart.
    return equal_fields(one, other, bits & ~repeated) and equal_fields(one, other, bits & repeated)


cdef bint equal_vectors(Vector one, Vector other) except -1:
    """Compare two containers whose items are of the same type."""
    cdef int64_t index = 0
    if one is other or one.field == other.field and not (one.flags | other.flags) & EDITED and same_bytes(
        one.source, one.start, one.end, other.source, other.start, other.end
    ):
        return True
    if length(one) != length(other):
        return False
    load(one)
    load(other)
    if is_number(one.field):
        close_gap(one)
        close_gap(other)
        return one.count == other.count and (
            one.count == 0 or memcmp(one.items, other.items, one.count * one.item_size) == 0
        )
    while index < one.count and index < other.count:
        if one.field.kind == MESSAGE:
            if not equal_records(entry_record(one, index), entry_record(other, index)):
                return False
        elif <object>(<PyObject**>item_at(one, index))[0] != <object>(<PyObject**>item_at(other, index))[0]:
            return False
        index += 1
    return True


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept:
    state = (state ^ word) * 0x9e3779b97f4a7c15ULL
    return state ^ state >> 32


cdef uint16_t digest_span(Schema* schema, const uint8_t* data, int64_t start, int64_t end) noexcept:
    """A hash of a message's own string fields, which is the same however it is encoded. Never zero."""
    cdef Cursor cursor = Cursor(data, start, end)
    cdef Token token
    cdef Field* field
    cdef uint64_t states[MAX_FIELDS + 1]
    cdef uint64_t state
    cdef uint32_t seen = 0
    cdef int64_t position
    while cursor.position < end and read_field(&cursor, &token) == OK:
        field = field_for(schema, &token)
        if field.kind != STRING or field.rivals:
            continue
        state = mix(states[field.index] if field.repeated and seen & field.bit else field.bit, token.value)
        position = token.start
        while cursor.position - position >= 8:
            state = mix(state, load64(data + position))
            position += 8
        for position in range(position, cursor.position):
            state = mix(state, data[position])
        states[field.index] = state
        seen |= field.bit
    state = 0
    while seen:
        state = mix(state, states[lowest_bit(seen)])
        seen &= seen - 1
    return <uint16_t>state or 1


cdef uint16_t digest_record(Record record) except? 0:
    """The hash of digest_span, or zero if the message is too costly to encode for it."""
    cdef int64_t start = 0, end = 0
    cdef Source source = flatten(record, &start, &end)
    return 0 if source is None else digest_span(record.schema, source.data, start, end)


cdef int64_t next_candidate(Vector vector, int64_t index, uint16_t digest) noexcept:
    """Pass over the items that cannot have this digest."""
    cdef Entry* entry
    while index < vector.count:
        entry = <Entry*>item_at(vector, index)
        if is_owned(entry.cell):
            break
        if entry.digest == 0:
            entry.digest = digest_span(vector.field.child, (<Source>entry.source).data, entry.start, entry.end)
        if entry.digest == digest:
            break
        index += 1
    return index


cdef int64_t find_record(Vector vector, Record wanted) except -2:
    """The index of the first equal item, or -1."""
    cdef int64_t index = 0
    cdef uint16_t digest = 0
    load(vector)
    while index < vector.count:
        if equal_records(entry_record(vector, index), wanted):
            return index
        index += 1
        if index == MIN_DIGESTED:
            digest = digest_record(wanted)
        if digest:
            index = next_candidate(vector, index, digest)
    return -1
