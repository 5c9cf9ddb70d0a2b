"""What listing weights asks of many messages at once, and where their bytes lie. Unedited ones are never indexed."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from fastonnx._core.message.copy cimport clone
from fastonnx._core.message.scalars cimport text_decode
from fastonnx._core.message.tree cimport EDITED, Record, child_record, is_owned, next_occurrence, slots_of
from fastonnx._core.message.vector cimport (
    Entry, Vector, child_vector, entry_record, item_at, load, read_field_numbers, sole_run,
)
from fastonnx._core.storage.source cimport Source, make_payload
from fastonnx._core.wire.cursor cimport Cursor, Token, prefetch
from fastonnx._core.wire.schema_table cimport MESSAGE, STRING, Field, field_named, field_of


cdef enum:
    USUAL_RANK = 8


cdef Field* ATTRIBUTE = field_of("NodeProto", "attribute")
cdef Field* ATTRIBUTE_NAME = field_of("AttributeProto", "name")
cdef Field* DIMS = field_of("TensorProto", "dims")
cdef Field* DATA_TYPE = field_of("TensorProto", "data_type")
cdef Field* T = field_of("AttributeProto", "t")


cdef Field* string_field(Vector messages, str name) except NULL:
    cdef Field* field = field_named(messages.field.child, name) if messages.field.kind == MESSAGE else NULL
    if field == NULL or field.kind != STRING or field.repeated:
        raise TypeError(f"{name!r} is not a singular string field of these items")
    load(messages)
    return field


cdef inline Cursor last_occurrence(Entry* entry, Field* field) except *:
    cdef Cursor cursor = Cursor((<Source>entry.source).data, entry.start, entry.end)
    cdef Cursor found = Cursor(cursor.data, 0, 0)
    cdef Token token
    prefetch(cursor.data + entry.end + 512)
    while next_occurrence(field, <Source>entry.source, &cursor, &token):
        found.position, found.end = token.start, cursor.position
    return found


cdef object string_at(Vector messages, int64_t index, Field* field):
    """A singular string field of one item. The caller has called load(), and checked the index."""
    cdef Entry* entry = <Entry*>item_at(messages, index)
    if is_owned(entry.cell):
        return getattr(<object><PyObject*>entry.cell, <object>field.name)
    cdef Cursor text = last_occurrence(entry, field)
    return text_decode(field, <Source>entry.source, text.position, text.end)


def strings_of(Vector messages not None, str name):
    """One string field of every message."""
    cdef Field* field = string_field(messages, name)
    cdef list strings = []
    while len(strings) < messages.count:
        strings.append(string_at(messages, len(strings), field))
    return strings


def where_string_is(Vector messages not None, str name, *values):
    """The messages in which a string field has one of these values."""
    cdef Field* field = string_field(messages, name)
    cdef list wanted = [value.encode() for value in values], found = []
    cdef int64_t index = 0
    cdef Entry* entry
    cdef Cursor text
    cdef bytes encoded
    while index < messages.count:
        entry = <Entry*>item_at(messages, index)
        if is_owned(entry.cell):
            message = <object><PyObject*>entry.cell
            if getattr(message, name) in values:
                found.append(message)
        else:
            text = last_occurrence(entry, field)
            for encoded in wanted:
                if len(encoded) == text.end - text.position > 0 and not memcmp(
                    PyBytes_AS_STRING(encoded), text.data + text.position, len(encoded)
                ):
                    found.append(entry_record(messages, index))
                    break
        index += 1
    return found


def packed_floats(Record message not None, str name):
    """A repeated field's bytes, if they are one packed run of floats in the source; or None."""
    cdef Field* field = field_named(message.schema, name)
    cdef int64_t start = 0, end = 0
    if not field.packed:
        return None
    cdef Vector values = child_vector(message, field)
    return make_payload(values.source, start, end) if sole_run(values, &start, &end) else None


def span_of(Record message not None):
    """A message's encoding where it lies in its source, or None once it is edited."""
    return None if message.flags & EDITED else make_payload(message.source, message.start, message.end)


@cython.no_gc
cdef class WeightFacts:
    """What a WeightRef notes when it is made. It is compiled, since listing a model makes thousands.

    `_holder` is the live message in the model, and `_copy` is that message as it was, which later edits do not touch.
    `_weights` is the mapping that made the ref. It keeps the model alive, and with that the holder's place in it.
    """

    cdef public object name, data_type, shape
    cdef readonly Record _holder, _copy
    cdef readonly object _weights

    def __init__(self, name, Record holder not None, weights):
        self.name, self._holder, self._copy, self._weights = name, holder, clone(holder, 0), weights
        # Reading a field indexes a message, which costs memory for as long as it lives. So a spare copy is read.
        cdef Record tensor = dense_tensor_in(holder if holder.flags & EDITED else clone(holder, 0))
        if tensor is None:
            self.data_type, self.shape = self._declared_layout()
        else:
            self.shape = shape_of(tensor)
            self.data_type = slots_of(tensor)[DATA_TYPE.index].start if tensor.present & DATA_TYPE.bit else 0


cdef tuple shape_of(Record tensor):
    cdef int64_t dims[USUAL_RANK]
    cdef int64_t rank = read_field_numbers(tensor, DIMS, <char*>dims, USUAL_RANK, 8), index
    if rank == 0:
        return ()
    return tuple(tensor.dims[:] if rank < 0 else [dims[index] for index in range(rank)])


cdef Record dense_tensor_in(Record holder):
    """An initializer itself, or the tensor of a Constant whose only attribute is `value`. None for rarer kinds."""
    if holder.schema != ATTRIBUTE.owner:
        return holder if holder.schema == T.child else None
    cdef Vector attributes = child_vector(holder, ATTRIBUTE)
    load(attributes)
    if attributes.count != 1 or string_at(attributes, 0, ATTRIBUTE_NAME) != "value":
        return None
    cdef Record attribute = entry_record(attributes, 0)
    slots_of(attribute)
    return child_record(attribute, T) if attribute.present & T.bit else None
