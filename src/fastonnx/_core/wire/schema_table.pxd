from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from fastonnx._core.wire.cursor cimport Token, likely, lowest_bit, unlikely


cdef enum Kind:  # in an order that the is_* tests below rely on
    INT32
    INT64
    UINT64
    ENUM
    FLOAT
    DOUBLE
    STRING
    BYTES
    MESSAGE
    UNKNOWN


cdef enum:
    MAX_FIELDS = 31  # and one more for unknown fields: a bit each in a uint32_t
    MAX_SCHEMAS = 64  # a bit each in a uint64_t
    TAG_LIMIT = 512


cdef struct Field:
    Kind kind
    bint repeated
    bint packed
    bint gathers  # occurrences add up, rather than the last one winning
    bint signals_reference  # a value here means that the tensor may refer to external data
    int index
    uint32_t bit
    uint32_t rivals  # the bits of the other members of its oneof
    uint32_t tag  # of one unpacked value
    int item_size  # of one value in a container
    uint64_t enum_values  # a bit for each
    Schema* child
    Schema* owner
    PyObject* name
    PyObject* enum_numbers  # {name: number}


cdef struct Schema:
    int count  # fields[count] stands for the unknown fields
    uint64_t bit
    uint64_t reaches  # the bits of this schema and of all that can be nested in it
    uint32_t repeated  # field bits
    PyObject* name
    PyObject* cls
    PyObject* indexes  # {field name: index}
    PyObject* oneofs  # {oneof name: field bits}
    uint8_t index_by_tag[TAG_LIMIT]
    Field fields[MAX_FIELDS + 1]


cdef void note_use() noexcept
cdef Schema* schema_named(str name) except NULL
cdef Schema* schema_of(object cls) except NULL
cdef Field* field_named(Schema* schema, object name) except NULL
cdef Field* field_of(str message, str name) except NULL


cdef inline bint is_varint(const Field* field) noexcept nogil:
    return field.kind <= ENUM


cdef inline bint is_number(const Field* field) noexcept nogil:
    return field.kind <= DOUBLE


cdef inline bint is_text(const Field* field) noexcept nogil:
    return field.kind == STRING or field.kind == BYTES


cdef inline bint in_enum(const Field* field, uint64_t value) noexcept nogil:
    return <uint32_t>value < 64 and (field.enum_values >> <uint32_t>value) & 1


cdef inline uint64_t normalized(const Field* field, uint64_t value) noexcept nogil:
    """A number as it is held and written: 32-bit integers are sign-extended."""
    return <uint64_t><int32_t>value if field.kind == INT32 or field.kind == ENUM else value


cdef inline Field* take_field(Schema* schema, uint32_t* bits) noexcept nogil:
    """The first of the fields whose bits are set. Its bit is cleared."""
    cdef Field* field = &schema.fields[lowest_bit(bits[0])]
    bits[0] &= bits[0] - 1
    return field


cdef inline Field* field_for(Schema* schema, const Token* token) noexcept nogil:
    """The field that a token belongs to. A wrong wire type or enum value makes it an unknown one."""
    cdef int index = schema.index_by_tag[token.tag] if likely(token.tag < TAG_LIMIT) else schema.count
    cdef Field* field = &schema.fields[index]
    if unlikely(field.kind == ENUM) and not in_enum(field, token.value):
        return &schema.fields[schema.count]
    return field
