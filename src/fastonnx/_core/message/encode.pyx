"""Messages to bytes. Spans are copied as they are; only edited messages are written field by field.

One walk serves for measuring and for writing. It runs no Python code, so the tree cannot change under it;
large ranges are noted on the way, and copied afterwards.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastonnx._core.message.scalars cimport number_load, text_bytes
from fastonnx._core.message.tree cimport (
    EDITED, TIED_TO_FILE, TOUCHED, Slot, is_edited, is_object, is_owned, next_field, slots_of,
)
from fastonnx._core.message.vector cimport Entry, Vector, close_gap, item_at
from fastonnx._core.storage.source cimport MIN_HOLE, Payload, Source, make_payload, source_over
from fastonnx._core.system.threads cimport prefer_huge_pages
from fastonnx._core.wire.cursor cimport DELIMITED, Cursor, Token, likely, unlikely, varint_size, write_varint
from fastonnx._core.wire.schema_table cimport (
    MESSAGE, UNKNOWN, Field, field_for, is_number, is_text, is_varint, take_field,
)


cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text)


cdef enum Mode:
    COUNT
    FILL  # a buffer of the exact size
    GATHER  # a list of pieces: the large ranges, and parts of new buffers between them


cdef enum:
    MIN_GATHERED = 4096
    MIN_DEFERRED = 65536
    MAX_BUFFER = 33554432


cdef struct Sink:
    Mode mode
    bint tied_to_file
    int64_t size  # counted or buffered so far
    int64_t capacity
    uint8_t* out
    PyObject* run_source  # of the pending range: neighbouring ranges are joined, and copied as one
    int64_t run_start
    int64_t run_end
    PyObject* deferred  # [position in out, Payload, ...], or when gathering, the pieces
    PyObject* buffers  # when gathering: [Source], of which the last holds `out`
    int64_t piece_start  # in `out`
    PyObject* verified  # {Source}
    PyObject* last_verified


cdef int changed() except -1:
    raise RuntimeError("the message's bytes changed while it was being encoded")


cdef int end_piece(Sink* sink) except -1:
    cdef list buffers = <list>sink.buffers
    if sink.size > sink.piece_start:
        (<list>sink.deferred).append(make_payload(buffers[len(buffers) - 1], sink.piece_start, sink.size))
    sink.piece_start = sink.size
    return 0


cdef int start_buffer(Sink* sink, int64_t size) except -1:
    """Go on in a new and larger buffer. Growing the old one would copy it."""
    if sink.mode != GATHER:
        changed()
    end_piece(sink)
    cdef int64_t capacity = max(size, min(4 * sink.capacity + MIN_GATHERED, <int64_t>MAX_BUFFER))
    cdef Source buffer = source_over(PyBytes_FromStringAndSize(NULL, capacity))
    (<list>sink.buffers).append(buffer)
    sink.out, sink.capacity, sink.size, sink.piece_start = <uint8_t*>buffer.data, capacity, 0, 0
    prefer_huge_pages(sink.out, capacity)
    return 0


cdef inline uint8_t* claim(Sink* sink, int64_t size) except NULL:
    if sink.run_source != NULL:
        flush(sink)
    if unlikely(size > sink.capacity - sink.size or sink.out == NULL):
        start_buffer(sink, size)
    sink.size += size
    return sink.out + sink.size - size


cdef int defer(Sink* sink, Payload payload) except -1:
    """Note a large range and its position, to be copied after the walk."""
    if sink.deferred == NULL:
        changed()
    claim(sink, 0)
    if sink.mode == FILL:
        (<list>sink.deferred).append(sink.size)
        claim(sink, payload.size)
    else:
        end_piece(sink)
    (<list>sink.deferred).append(payload)
    return 0


cdef inline bint is_large(Sink* sink, int64_t size) noexcept:
    return size >= (MIN_GATHERED if sink.mode == GATHER else MIN_DEFERRED)


cdef int check_once(Sink* sink, Source source) except -1:
    """Check a file that payloads are about to be read from. The caller of the walk checks it again at the end."""
    if sink.last_verified != <PyObject*>source and (sink.verified == NULL or source not in <set>sink.verified):
        source.check_payloads()
        if sink.verified != NULL:
            (<set>sink.verified).add(source)
    sink.last_verified = <PyObject*>source
    return 0


cdef int flush(Sink* sink) except -1:
    """Write out the pending range of a source."""
    cdef Source source = <Source>sink.run_source
    cdef int64_t size = sink.run_end - sink.run_start
    sink.run_source = NULL
    if source.shared:
        if size >= MIN_HOLE:
            check_once(sink, source)
        else:
            source.check_structure()
    if is_large(sink, size) or (source.partial and size >= MIN_HOLE):
        return defer(sink, make_payload(source, sink.run_start, sink.run_end))
    memcpy(claim(sink, size), source.data + sink.run_start, size)
    return 0


cdef inline int put_range(Sink* sink, Source source, int64_t start, int64_t end) except -1:
    if sink.mode == COUNT:
        sink.size += end - start
        sink.tied_to_file |= not source.self_contained
    elif sink.run_source == <PyObject*>source and sink.run_end == start:
        sink.run_end = end
    elif end > start:
        if sink.run_source != NULL:
            flush(sink)
        sink.run_source, sink.run_start, sink.run_end = <PyObject*>source, start, end
    return 0


cdef inline int put_bytes(Sink* sink, const void* data, int64_t size) except -1:
    if sink.mode == COUNT:
        sink.size += size
    else:
        memcpy(claim(sink, size), data, size)
    return 0


cdef inline int put_tagged(Sink* sink, uint32_t tag, uint64_t value) except -1:
    cdef int size = 2 if likely(tag | value < 0x80) else varint_size(tag) + varint_size(value)
    if sink.mode == COUNT:
        sink.size += size
    else:
        write_varint(write_varint(claim(sink, size), tag), value)
    return 0


cdef inline int put_number(Sink* sink, Field* field, uint64_t bits) except -1:
    if is_varint(field):
        return put_tagged(sink, field.tag, bits)
    cdef uint8_t encoded[16]  # put at once, so that no piece ends between the tag and the number
    cdef uint8_t* number = write_varint(encoded, field.tag)
    memcpy(number, &bits, 8)
    return put_bytes(sink, encoded, number - &encoded[0] + field.item_size)


cdef int put_payload(Sink* sink, Field* field, Payload payload) except -1:
    put_tagged(sink, field.tag, payload.size)
    if sink.mode == COUNT:
        sink.size += payload.size
        sink.tied_to_file |= payload.reference is not None or payload.source.partial
    elif payload.source.partial:
        defer(sink, payload)
    else:
        if payload.source.shared:
            check_once(sink, payload.source)
        put_range(sink, payload.source, payload.offset, payload.offset + payload.size)
    return 0


cdef inline int put_text(Sink* sink, Field* field, object value) except -1:
    cdef Py_ssize_t size = 0
    if type(value) is Payload:
        return put_payload(sink, field, <Payload>value)
    cdef const uint8_t* data
    if likely(type(value) is str and PyUnicode_IS_COMPACT_ASCII(value)):
        data, size = <const uint8_t*>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value)
    else:
        data = text_bytes(value, &size)
    put_tagged(sink, field.tag, size)
    if unlikely(is_large(sink, size)) and sink.mode != COUNT and type(value) is bytes:
        return defer(sink, make_payload(source_over(value), 0, size))
    return put_bytes(sink, data, size)


cdef int put_child(Sink* sink, Field* field, Record child) except -1:
    cdef int64_t size = measure(child)
    put_tagged(sink, field.tag, size)
    if sink.mode == COUNT and child.flags & EDITED:
        sink.size += size
        sink.tied_to_file |= child.flags & TIED_TO_FILE != 0
        return 0
    return put_record(sink, child)


cdef int put_entry(Sink* sink, Field* field, Entry* entry) except -1:
    cdef Record child
    if is_owned(entry.cell):
        child = <Record><PyObject*>entry.cell
        if child.flags & EDITED or <PyObject*>child.source != entry.source or (
            child.start != entry.start or child.end != entry.end
        ):
            return put_child(sink, field, child)
    if entry.head == 0:
        put_tagged(sink, field.tag, entry.end - entry.start)
    return put_range(sink, <Source>entry.source, entry.start - entry.head, entry.end)


cdef int put_packed(Sink* sink, Field* field, Vector vector) except -1:
    cdef int64_t size = 0, index
    cdef uint8_t* out
    close_gap(vector)
    if not is_varint(field):
        put_tagged(sink, field.tag & ~7 | DELIMITED, vector.count * vector.item_size)
        return put_bytes(sink, vector.items, vector.count * vector.item_size)
    for index in range(vector.count):
        size += varint_size(number_load(field, vector.items + index * vector.item_size))
    put_tagged(sink, field.tag & ~7 | DELIMITED, size)
    if sink.mode == COUNT:
        sink.size += size
        return 0
    out = claim(sink, size)
    for index in range(vector.count):
        out = write_varint(out, number_load(field, vector.items + index * vector.item_size))
    return 0


cdef int put_vector(Sink* sink, Field* field, Vector vector) except -1:
    cdef int64_t index
    if field.kind == MESSAGE:
        for index in range(vector.count):
            put_entry(sink, field, <Entry*>item_at(vector, index))
    elif is_text(field):
        for index in range(vector.count):
            put_text(sink, field, <object>(<PyObject**>item_at(vector, index))[0])
    elif not field.packed:
        for index in range(vector.count):
            put_number(sink, field, number_load(field, item_at(vector, index)))
    elif vector.count:
        put_packed(sink, field, vector)
    return 0


cdef int put_scattered(Sink* sink, Record record, Field* field) except -1:
    cdef Slot* slot = record.slots + field.index
    cdef Cursor cursor = Cursor(record.source.data, slot.start, slot.end)
    cdef Token token
    while next_field(record.source, &cursor, &token):
        if field_for(record.schema, &token) == field:
            put_range(sink, record.source, token.head, cursor.position)
    return 0


cdef inline int put_unedited_text(Sink* sink, Field* field, Source source, int64_t start, int64_t end) except -1:
    """Write a string from the source, along with its tag and length if they match, so that ranges can join up."""
    if field.tag | (end - start) < 0x80 and start >= 2:
        if source.data[start - 2] == field.tag and source.data[start - 1] == end - start:
            return put_range(sink, source, start - 2, end)
    put_tagged(sink, field.tag, end - start)
    return put_range(sink, source, start, end)


cdef inline int put_field(Sink* sink, Record record, Field* field) except -1:
    cdef Slot* slot = record.slots + field.index
    cdef PyObject* held = <PyObject*>slot.cell
    sink.tied_to_file |= field.signals_reference and (field.repeated or slot.start != 0)
    if field.repeated:
        if is_edited(slot.cell):
            return put_vector(sink, field, <Vector>held)
    elif field.kind == MESSAGE:
        if is_object(slot.cell) and (<Record>held).flags & TOUCHED:
            return put_child(sink, field, <Record>held)
    elif field.kind == UNKNOWN:
        if is_object(slot.cell):
            return put_bytes(sink, PyByteArray_AS_STRING(<object>held), PyByteArray_GET_SIZE(<object>held))
    elif is_number(field):
        return put_number(sink, field, slot.start)
    elif held != NULL:
        return put_text(sink, field, <object>held)
    else:
        return put_unedited_text(sink, field, record.source, slot.start, slot.end)
    if unlikely(record.scattered & field.bit):
        return put_scattered(sink, record, field)
    return put_range(sink, record.source, slot.start, slot.end)


cdef int put_record(Sink* sink, Record record) except -1:
    if not record.flags & EDITED:
        return put_range(sink, record.source, record.start, record.end)
    cdef uint32_t bits = record.present, plain = ~(record.holds | record.scattered)
    cdef Source source = record.source
    cdef Field* field
    cdef Slot* slot
    while bits:
        field = take_field(record.schema, &bits)
        if field.bit & plain and field.gathers and not field.signals_reference:  # most fields, and quicker here
            slot = record.slots + field.index
            put_range(sink, source, slot.start, slot.end)
        else:
            put_field(sink, record, field)
    return 0


cdef inline void begin(Sink* sink, Mode mode, uint8_t* out, int64_t capacity) noexcept:
    memset(sink, 0, sizeof(Sink))
    sink.mode, sink.out, sink.capacity = mode, out, capacity


cdef int64_t measure(Record record) except -1:
    cdef Sink sink
    if not record.flags & EDITED:
        return record.end - record.start
    if record.size < 0:
        begin(&sink, COUNT, NULL, 0)
        put_record(&sink, record)
        record.size = sink.size
        record.flags = record.flags | TIED_TO_FILE if sink.tied_to_file else record.flags & ~TIED_TO_FILE
    return record.size


cdef int finish(Sink* sink) except -1:
    claim(sink, 0)
    return changed() if sink.mode == FILL and sink.size != sink.capacity else 0


cdef int encode_into(Record record, uint8_t* out, int64_t size) except -1:
    """Encode into `out`. The message must be smaller than MIN_HOLE, and not TIED_TO_FILE."""
    cdef Sink sink
    begin(&sink, FILL, out, size)
    put_record(&sink, record)
    return finish(&sink)


cdef bytes encode_bytes(Record record, bint once=False):
    """With `once`, mapped weights do not become resident, so that the process holds them only once."""
    return encode_part(record, NULL, once)


cdef bytes unknown_bytes(Record record):
    cdef Field* field = &record.schema.fields[record.schema.count]
    slots_of(record)
    return encode_part(record, field, False) if record.present & field.bit else b""


cdef int put_part(Sink* sink, Record record, Field* field) except -1:
    if field == NULL:
        return put_record(sink, record)
    slots_of(record)
    return put_field(sink, record, field) if record.present & field.bit else 0


cdef bytes encode_part(Record record, Field* field, bint once):
    """Encode one field, or the whole message if `field` is NULL."""
    cdef list deferred = []
    cdef set verified = set()
    cdef int64_t position, index
    cdef Payload payload
    cdef Source source
    cdef Sink sink
    begin(&sink, COUNT, NULL, 0)
    if field == NULL:
        sink.size = measure(record)
    else:
        put_part(&sink, record, field)
    cdef bytes encoded = PyBytes_FromStringAndSize(NULL, sink.size)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(encoded)
    prefer_huge_pages(out, sink.size)
    begin(&sink, FILL, out, sink.size)
    sink.deferred, sink.verified = <PyObject*>deferred, <PyObject*>verified
    put_part(&sink, record, field)
    finish(&sink)
    for index in range(0, len(deferred), 2):
        position, payload = deferred[index], (<Payload>deferred[index + 1]).resident()
        payload.source.copy_out(out + position, payload.offset, payload.offset + payload.size, once)
    for source in verified:
        source.check_payloads()
    return encoded


cdef list encode_pieces(Record record):
    """The encoding as a list of Payloads: large ranges where they lie, and the rest in new buffers."""
    cdef list pieces = [], buffers = []
    cdef set verified = set()
    cdef Sink sink
    begin(&sink, GATHER, NULL, 0)
    sink.deferred, sink.buffers, sink.verified = <PyObject*>pieces, <PyObject*>buffers, <PyObject*>verified
    put_record(&sink, record)
    finish(&sink)
    end_piece(&sink)
    for source in verified:
        (<Source>source).check_payloads()
    return pieces
