# cython: embedsignature=True, embedsignature.format=clinic
"""protobuf's Message API, and the descriptors behind `message.field`."""

cimport cython
from cpython.object cimport Py_EQ, Py_NE, Py_TYPE, PyObject
from libc.stdint cimport int64_t, uint32_t

from fastonnx._core.message.compare cimport equal_records
from fastonnx._core.message.containers cimport initialize_field
from fastonnx._core.message.copy cimport as_record, clone, merge, merge_bytes, parse, replace_content, require_record
from fastonnx._core.message.encode cimport encode_bytes, encode_pieces, measure
from fastonnx._core.message.fields cimport copy_from, set_scalar
from fastonnx._core.message.scalars cimport number_value, text_decode
from fastonnx._core.message.tree cimport (
    Part, Record, Slot, child_record, clear_fields, edit, glance, new_record, set_object, slots_of,
)
from fastonnx._core.message.vector cimport Vector, child_vector, index_of, length
from fastonnx._core.message.walk cimport discard_unknown, find_records
from fastonnx._core.storage.source cimport Payload, Source, make_payload, source_over
from fastonnx._core.wire.cursor cimport lowest_bit, unlikely
from fastonnx._core.wire.schema_table cimport (
    BYTES, MESSAGE, STRING, Field, Schema, field_named, is_number, schema_named, schema_of,
)

from fastonnx._core.message.tree import manage_instances
from fastonnx._core.wire.schema_table import register_class


cdef object origin_pickling = None


def set_origin_pickling(import_module):
    """Register a function that returns the module for pickling external references, which lies in a higher layer."""
    global origin_pickling
    origin_pickling = import_module


cdef inline object get_field(Record record, Field* field):
    cdef int64_t start = 0, end = 0
    if record.slots == NULL and field.kind == STRING and not field.repeated and glance(record, field, &start, &end):
        return text_decode(field, record.source, start, end)
    cdef Slot* slot = slots_of(record) + field.index
    if field.repeated:
        return child_vector(record, field)
    if field.kind == MESSAGE:
        return child_record(record, field)
    if not record.present & field.bit:
        return number_value(field, 0) if is_number(field) else b"" if field.kind == BYTES else ""
    if is_number(field):
        return number_value(field, slot.start)
    if slot.cell == 0:
        return text_decode(field, record.source, slot.start, slot.end)
    value = <object><PyObject*>slot.cell
    return (<Payload>value).to_bytes() if type(value) is Payload else value


cdef object field_name(object name):
    if isinstance(name, str):
        return name
    if isinstance(name, bytes):
        return name.decode()
    raise ValueError(f"Expected a field name, but got non-string argument {name!r}.")


cdef uint32_t bits_named(Schema* schema, object name) except 0:
    """The presence bit of a field, or the bits of all members of a oneof."""
    index = (<dict>schema.indexes).get(name) if type(name) is str else None
    if index is not None:
        return schema.fields[<int>index].bit
    name = field_name(name)
    return (<dict>schema.oneofs).get(name) or field_named(schema, name).bit


cdef Field* bytes_field(Record record, str name) except NULL:
    cdef Field* field = field_named(record.schema, name)
    if field.kind != BYTES or field.repeated:
        raise ValueError(f"{name} is not a singular bytes field")
    return field


cdef Record parse_buffer(Schema* schema, object data):
    if isinstance(data, str):
        raise TypeError("expected bytes, str found")
    return parse(schema, source_over(data))


@cython.no_gc
cdef class Message(Record):
    # inspect.signature reads the part before the two dashes.
    """Message(**fields)\n--\n\nThe base of every ONNX message class. Keywords set the fields of those names."""

    def __init__(self, **fields):
        if fields:
            self.initialize(fields)

    cdef int initialize(self, dict fields) except -1:
        for name, value in fields.items():
            initialize_field(self, name, value)
        return 0

    cdef int merge_span(self, Source source, int64_t start, int64_t end) except -1:
        return merge_bytes(self, source, start, end)

    def HasField(self, name):
        """Whether a singular field, or any member of a oneof, is set."""
        cdef uint32_t bits = bits_named(self.schema, name)
        if bits & self.schema.repeated:
            raise ValueError(f"Field onnx.{<str>self.schema.name}.{field_name(name)} does not have presence.")
        slots_of(self)
        return self.present & bits != 0

    def __contains__(self, name):
        return Message.HasField(self, name)

    def WhichOneof(self, name):
        """The name of the member of a oneof that is set, or None."""
        members = (<dict>self.schema.oneofs).get(field_name(name))
        if members is None:
            raise ValueError(f'Protocol message {<str>self.schema.name} has no oneof "{name}" field.')
        slots_of(self)
        cdef uint32_t bits = self.present & <uint32_t>members
        return <str>self.schema.fields[lowest_bit(bits)].name if bits else None

    def ListFields(self):
        """(descriptor, value) for each field that is set or not empty, in field-number order."""
        cdef Field* field
        cdef int index
        cdef list fields = []
        descriptors = type(self).DESCRIPTOR.fields_by_name
        slots_of(self)
        for index in range(self.schema.count):
            field = &self.schema.fields[index]
            if self.present & field.bit:
                value = get_field(self, field)
                if not field.repeated or length(<Vector>value):
                    fields.append((descriptors[<str>field.name], value))
        return fields

    def ClearField(self, name):
        """Unset or empty a field. The name of a oneof unsets whichever member is set."""
        cdef uint32_t bits = bits_named(self.schema, name)
        edit(self)
        clear_fields(self, bits if bits & (bits - 1) == 0 else bits & self.present)

    def Clear(self):
        """Unset every field."""
        edit(self)
        clear_fields(self, self.present | self.holds)

    def SetInParent(self):
        """Make this message count as set in its parent, even if it stays empty."""
        if self.parent != NULL and self.field != NULL and not (<Record>self.parent).present & self.field.bit:
            edit(self)

    def CopyFrom(self, other):
        """Become equal to another message. Unedited bytes and payloads are shared, not copied."""
        if other is not self:
            copy_from(self, other)

    def MergeFrom(self, other):
        """Add another message's fields: scalars overwrite, repeated fields append, and messages merge."""
        merge(self, clone(require_record(other, self.schema), self.depth))

    def ParseFromString(self, data):
        """Replace the content, and return the number of bytes read. Bad bytes change nothing."""
        cdef Record fresh = parse_buffer(self.schema, data)
        size = fresh.end
        Message.Clear(self)
        replace_content(self, fresh)
        return size

    def MergeFromString(self, data):
        """As MergeFrom, for an encoded message. Return the number of bytes read."""
        cdef Record fresh = parse_buffer(self.schema, data)
        merge_bytes(self, fresh.source, 0, fresh.end)
        return fresh.end

    @classmethod
    def FromString(cls, data):
        """Decode a message from bytes or another buffer."""
        return parse_buffer(schema_of(cls), data)

    def SerializeToString(self, *, deterministic=None):
        """Encode the message. `deterministic` is accepted for protobuf's sake, and has no effect."""
        return encode_bytes(self)

    def SerializePartialToString(self, *, deterministic=None):
        """The same as SerializeToString, since ONNX has no required fields."""
        return encode_bytes(self)

    def ByteSize(self):
        """The size of the encoding, without making it."""
        return measure(self)

    def DiscardUnknownFields(self):
        """Drop the fields that the schema does not define, here and in every message below."""
        Message.SetInParent(self)
        discard_unknown(self)

    def IsInitialized(self, errors=None):
        """Always true: ONNX has no required fields."""
        return True

    def FindInitializationErrors(self):
        """Always an empty list: ONNX has no required fields."""
        return []

    def __richcmp__(self, other, int operation):
        cdef Record record = as_record(other, self.schema) if operation == Py_EQ or operation == Py_NE else None
        if record is None:
            return NotImplemented
        return equal_records(self, record) == (operation == Py_EQ)

    def __str__(self):
        from fastonnx._core.message.text import text_format  # here, to keep `import fastonnx` quick

        return text_format(self)

    def __copy__(self):
        return clone(self, 0)

    def __deepcopy__(self, memo=None):
        return clone(self, 0)

    def __reduce__(self):
        return type(self), (), self.__getstate__()

    def __getstate__(self):
        # protobuf's own messages read the first key and ignore the second, so a pickle loads on either side.
        state = {"serialized": encode_bytes(self, once=True)}
        if find_records(self, schema_named("TensorProto"), True, 0):
            state["origins"] = origin_pickling().describe_origins(self)
        return state

    def __setstate__(self, state):
        Message.ParseFromString(self, state["serialized"])
        if state.get("origins"):
            origin_pickling().restore_origins(self, state["origins"])

    # What the rest of fastonnx needs beyond protobuf's API.

    @classmethod
    def _parse(cls, Source source not None):
        """Scan a whole source."""
        return parse(schema_of(cls), source)

    @classmethod
    def _over(cls, Source source not None, int64_t start, int64_t end):
        """The message in a range that has been scanned."""
        if not 0 <= start <= end <= source.size or source.data == NULL:
            raise ValueError("the range is outside the source")
        return new_record(schema_of(cls), 0, source, start, end)

    @classmethod
    def _accept(cls, message):
        """The message itself, or our copy of a protobuf one."""
        return require_record(message, schema_of(cls))

    @property
    def _source(self):
        """The Source that the message was loaded from. A copy has the same one if it refers to external data."""
        return self.source

    @property
    def _parent(self):
        """The enclosing message, or None."""
        cdef PyObject* parent = self.parent
        if parent != NULL and self.field == NULL:
            parent = (<Part>parent).parent
        return None if parent == NULL else <object>parent

    @property
    def _path(self):
        """Where the message lies below its root, such as graph.node[12].attribute[0]."""
        cdef Part part = self
        cdef list steps = []
        while part.parent != NULL:
            if part.field != NULL:
                steps.append(f".{<str>part.field.name}")
            else:
                steps.append(f"[{index_of(<Vector>part.parent, part)}]")
            part = <Part>part.parent
        return "".join(reversed(steps)).lstrip(".")

    def _payload(self, str name):
        """A bytes field's value without a copy, or None if it is not set."""
        cdef Field* field = bytes_field(self, name)
        cdef Slot* slot = slots_of(self) + field.index
        if not self.present & field.bit:
            return None
        if slot.cell == 0:
            return make_payload(self.source, slot.start, slot.end)
        value = <object><PyObject*>slot.cell
        return value if type(value) is Payload else make_payload(source_over(value), 0, len(value))

    def _set_payload(self, str name, Payload payload not None):
        set_object(self, bytes_field(self, name), payload)

    def _pieces(self):
        """Payloads that together make the encoding. Large ranges stay in their sources."""
        return encode_pieces(self)

    def _find(self, cls, *, bint references_only=False, int64_t min_size=0):
        """Every message of a class at or below this one, parents first, in field-number order.

        `references_only` asks for the tensors with a `data_location` or `external_data`; `min_size` for messages that
        encode to at least that many bytes.
        """
        return find_records(self, schema_of(cls), references_only, min_size)


@cython.final
@cython.internal
cdef class FieldProperty:
    """A field of the message."""

    cdef Field* field

    cdef inline Record record_of(self, instance):
        if unlikely(self.field == NULL or <PyObject*>Py_TYPE(instance) != self.field.owner.cls
                    or (<Record>instance).schema != self.field.owner):  # differs if __class__ was reassigned
            raise TypeError(f"this field does not belong to {type(instance).__name__}")
        return <Record>instance

    def __get__(self, instance, cls):
        if instance is None:
            return self
        return get_field(self.record_of(instance), self.field)

    def __set__(self, instance, value):
        cdef Record record = self.record_of(instance)
        if self.field.gathers:
            raise AttributeError(
                f'Assignment not allowed to {"repeated" if self.field.repeated else "message"} field '
                f'"{<str>self.field.name}" in protocol message object.'
            )
        set_scalar(record, self.field, value)

    def __delete__(self, instance):
        raise AttributeError("Cannot delete field attribute; use ClearField")


def bind_class(str name, type cls):
    """Make a new subclass of Message, with empty __slots__, the class of one message type."""
    cdef Schema* schema = schema_named(name)
    cdef FieldProperty accessor
    cdef int index
    manage_instances(cls)
    register_class(name, cls)
    for index in range(schema.count):
        accessor = FieldProperty.__new__(FieldProperty)
        accessor.field = &schema.fields[index]
        setattr(cls, <str>accessor.field.name, accessor)
