"""A list of messages in bulk: its string fields as columns, and its rows (messages) grouped by their signatures.

A row's signature is a byte string made from the fields that a `Signature` lists. Signatures are only compared, and
never parsed or stored. Each occurrence of a listed field, in the order of the wire, writes a one-byte mark:

    bits 7-2  the field's index in its schema
    bit 1     set if it is length-delimited
    bit 0     set if it is length-delimited and empty

What follows the mark depends on what the `Signature` keeps of the field:

    VALUE   a number as a varint; or a length as a varint, and then the bytes
    SIZE    if length-delimited, a varint: the count of packed varints, or else of bytes. Unpacked numbers add nothing,
            since their marks count them
    BLANKS  nothing: the marks count the strings and show which are empty
    FILLED  nothing, and a mark that repeats the one before it is left out, so the count is not kept
    NESTED  the signature of the nested message, and then END, which no mark equals
    NAME    unless it is empty, one byte: twice the number of distinct names that came before this one first did, plus
            1 if the scope sees it. Only `Signature.of` has a scope; elsewhere the row gets no signature
    NEVER   the row gets no signature

Equal signatures mean that two rows agree in all that is kept. The reverse need not hold: rows with their fields in
another order just fall into different groups. A row that is too large gets no signature, and is in a group by itself.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastonnx._core.kernels.name_tables cimport Column, Name, NameTable, append, make_name, name_of
from fastonnx._core.message.copy cimport flatten
from fastonnx._core.message.tree cimport EDITED, Record, is_owned, next_field, slots_of
from fastonnx._core.message.vector cimport Entry, Vector, child_vector, item_at, length, load
from fastonnx._core.storage.source cimport MIN_HOLE, Source
from fastonnx._core.wire.cursor cimport DELIMITED, OK, Cursor, Token, prefetch, read_field, unlikely, write_varint
from fastonnx._core.wire.schema_table cimport (
    MAX_FIELDS, MESSAGE, STRING, Field, Schema, field_for, field_named, is_varint, schema_of, take_field,
)
from fastonnx._core.wire.varints cimport count_varints


cpdef enum:  # what a Signature keeps of a field
    NOTHING
    VALUE
    SIZE  # how many bytes or numbers
    BLANKS  # how many strings, and which are empty
    FILLED  # whether the field is there, and whether it is empty
    NESTED
    NAME  # which other names of values it equals, and whether the scope sees it
    NEVER


cdef enum:
    MAX_SIZE = 2048  # bytes in a signature
    MAX_TOKENS = 512  # occurrences of fields in a row that gets a signature
    GIVEN_UP = -1  # in `Draft.tokens_left`: the row gets no signature
    MAX_NAMES = 128  # distinct ones in a signature
    END = 0xff


cdef struct Plan:
    Schema* schema
    int keep[MAX_FIELDS + 1]
    Plan* nested[MAX_FIELDS + 1]


cdef struct Numbering:
    PyObject* scope
    int count
    Name names[MAX_NAMES]  # `row` holds the byte that stands for the name


cdef struct Draft:
    Numbering* numbering  # NULL without a scope
    uint8_t* out  # the end of what is written in `text`
    int tokens_left
    uint8_t text[MAX_SIZE + 32]  # with room for one more field's number and length


@cython.final
cdef class Signature:
    """What to keep of a message's fields: VALUE, SIZE, BLANKS, FILLED, NAME, NEVER, or a nested Signature."""

    cdef Plan plan
    cdef readonly dict fields  # keeps the nested plans alive

    def __cinit__(self, cls, **fields):
        cdef Field* field
        self.plan.schema, self.fields = schema_of(cls), fields
        for name, keep in fields.items():
            field = field_named(self.plan.schema, name)
            if keep in (VALUE, SIZE, BLANKS, FILLED, NAME, NEVER):
                self.plan.keep[field.index] = keep
            elif isinstance(keep, Signature) and (<Signature>keep).plan.schema == field.child:
                self.plan.keep[field.index] = NESTED
                self.plan.nested[field.index] = &(<Signature>keep).plan
            else:
                raise TypeError(f"{keep!r} does not fit the field {name!r}")

    def of(self, Record message not None, NameTable scope not None):
        """The signature of one message that lies in a scope. None if it is edited or too large."""
        cdef Numbering numbering
        cdef Draft draft
        if message.schema != self.plan.schema:
            raise TypeError("the signature is for another kind of message")
        if message.flags & EDITED:
            return None
        numbering.scope, numbering.count = <PyObject*>scope, 0
        draft.numbering, draft.out, draft.tokens_left = &numbering, draft.text, MAX_TOKENS
        sign_nested(&draft, &self.plan, Cursor(message.source.data, message.start, message.end))
        if draft.tokens_left < 0:
            return None
        return PyBytes_FromStringAndSize(<const char*>draft.text, draft.out - draft.text)


cdef inline bint put_mark(Draft* draft, uint8_t mark) noexcept:
    """Append a mark or END. If the draft is full, give it up and return False."""
    if unlikely(draft.out > draft.text + MAX_SIZE):
        draft.tokens_left = GIVEN_UP
        return False
    draft.out[0] = mark
    draft.out += 1
    return True


cdef inline void sign_field(Draft* draft, Plan* plan, Field* field, Token* token, Cursor* cursor, int* last) noexcept:
    """Append one occurrence of a field. `last` is the previous mark of the same message."""
    cdef int keep = plan.keep[field.index]
    cdef bint delimited = token.tag & 7 == DELIMITED
    cdef uint64_t number = token.value  # the length, if delimited
    cdef int mark = field.index << 2 | delimited << 1 | (delimited and number == 0)
    draft.tokens_left -= 1
    if keep == NOTHING or (keep == FILLED and mark == last[0]) or not put_mark(draft, mark):
        return
    last[0] = mark
    if keep == NESTED:
        sign_nested(draft, plan.nested[field.index], Cursor(cursor.data, token.start, cursor.position))
    elif unlikely(keep > NESTED):
        if keep == NEVER or draft.numbering == NULL or not delimited or number >= MIN_HOLE:
            draft.tokens_left = GIVEN_UP
        elif number:
            sign_name(draft, make_name(cursor.data + token.start, number, 0))
    elif keep == VALUE or (keep == SIZE and delimited):
        if unlikely(delimited and (keep == VALUE or is_varint(field)) and is_too_long(draft, number)):
            draft.tokens_left = GIVEN_UP
            return
        if keep == SIZE and is_varint(field):
            number = count_varints(cursor.data + token.start, number)
        draft.out = write_varint(draft.out, number)
        if keep == VALUE and delimited:
            memcpy(draft.out, cursor.data + token.start, number)
            draft.out += number


cdef void sign_name(Draft* draft, Name name) noexcept:
    cdef Numbering* numbering = draft.numbering
    cdef Name* known
    cdef int index
    for index in range(numbering.count):
        known = numbering.names + index
        if known.hash == name.hash and known.size == name.size and memcmp(known.data, name.data, name.size) == 0:
            put_mark(draft, known.row)
            return
    if numbering.count == MAX_NAMES:
        draft.tokens_left = GIVEN_UP
        return
    name.row = numbering.count << 1 | (<NameTable>numbering.scope).sees_name(&name)
    numbering.names[numbering.count] = name
    numbering.count += 1
    put_mark(draft, name.row)


cdef inline bint is_too_long(Draft* draft, uint64_t size) noexcept:
    """Whether a field's bytes are too many to copy or count. From MIN_HOLE on, they may not even be in memory."""
    return size >= MIN_HOLE or size > <uint64_t>(draft.text + MAX_SIZE + 1 - draft.out)


cdef void sign_nested(Draft* draft, Plan* plan, Cursor cursor) noexcept:
    cdef Token token
    cdef int last = -1
    while cursor.position < cursor.end and draft.tokens_left >= 0:
        if unlikely(read_field(&cursor, &token) != OK):
            draft.tokens_left = GIVEN_UP
        else:
            sign_field(draft, plan, field_for(plan.schema, &token), &token, &cursor, &last)
    put_mark(draft, END)


cdef struct Link:
    int32_t kind  # the index of the row's signature in `Rows.signatures`, or -1 if it has none
    int32_t next  # the next row with that signature, or 0


@cython.final
cdef class Rows:
    """A snapshot of a repeated message field, with a Column for each of the string fields named."""

    cdef readonly tuple columns
    cdef PyObject* column_by_field[MAX_FIELDS + 1]
    cdef list owners
    cdef NameTable kinds  # the signatures, each with the last row that has it
    cdef list signatures
    cdef list first_rows
    cdef list loners  # the rows without a signature
    cdef Link* links
    cdef int64_t count

    def __cinit__(self, Vector messages not None, Signature signature not None, *names):
        cdef Plan* plan = &signature.plan
        cdef Field* field
        cdef Column column
        if messages.field.kind != MESSAGE or messages.field.child != plan.schema:
            raise TypeError("the signature is for another kind of message")
        load(messages)
        self.owners, self.kinds, self.signatures, self.first_rows, self.loners = [], NameTable(), [], [], []
        self.columns = tuple([Column() for _ in names])
        for name, column in zip(names, self.columns):
            field = field_named(plan.schema, name)
            if field.kind != STRING:
                raise TypeError(f"{name!r} is not a string field")
            column.owners = self.owners
            column.grow(messages.count * (1 + field.repeated) + 1)
            self.column_by_field[field.index] = <PyObject*>column
        cdef int64_t count = messages.count
        self.links = <Link*>PyMem_Malloc((count + 1) * sizeof(Link)) if count < INT32_MAX else NULL
        if self.links == NULL:
            raise MemoryError
        while self.count < min(count, messages.count):  # Python code that runs in add_row may shorten the list
            self.add_row(plan, <Entry*>item_at(messages, self.count))
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.links)

    cdef int add_row(self, Plan* plan, Entry* entry) except -1:
        cdef int64_t start = 0, end = 0
        if not is_owned(entry.cell):
            return self.add_span(plan, <Source>entry.source, entry.start, entry.end)
        cdef Record record = <Record><PyObject*>entry.cell
        cdef Source source = flatten(record, &start, &end)
        if source is not None:
            return self.add_span(plan, source, start, end)
        self.add_fields(record)
        return self.add_loner()

    cdef int add_span(self, Plan* plan, Source source, int64_t start, int64_t end) except -1:
        cdef Cursor cursor = Cursor(source.data, start, end)
        cdef Draft draft
        cdef Token token
        cdef Field* field
        cdef int last = -1
        if not self.owners or self.owners[len(self.owners) - 1] is not source:
            self.owners.append(source)
        prefetch(source.data + end + 512)
        draft.numbering, draft.out, draft.tokens_left = NULL, draft.text, MAX_TOKENS
        while next_field(source, &cursor, &token):
            field = field_for(plan.schema, &token)
            if self.column_by_field[field.index] != NULL:
                add_cell(<Column>self.column_by_field[field.index], field, cursor.data, &token, self.count)
            if draft.tokens_left >= 0:
                sign_field(&draft, plan, field, &token, &cursor, &last)
        return self.add_loner() if draft.tokens_left < 0 else self.add_alike(draft.text, draft.out - draft.text)

    cdef int add_fields(self, Record record) except -1:
        cdef int index
        cdef Field* field
        for index in range(record.schema.count):
            if self.column_by_field[index] != NULL:
                field = &record.schema.fields[index]
                value = getattr(record, <str>field.name)
                texts = [text for text in (value if field.repeated else [value]) if text]
                self.owners.append(texts)
                for text in texts:
                    append(<Column>self.column_by_field[index], name_of(text, self.count))
        return 0

    cdef int add_loner(self) except -1:
        self.links[self.count] = Link(-1, 0)
        self.loners.append(self.count)
        return 0

    cdef int add_alike(self, const uint8_t* text, int64_t size) except -1:
        cdef Name name = make_name(text, size, self.count)
        cdef Name* kind = self.kinds.find(&name)
        if kind != NULL:
            self.links[kind.row].next = self.count
            kind.row = self.count
            self.links[self.count] = Link(kind - self.kinds.names, 0)
            return 0
        signature = PyBytes_FromStringAndSize(<const char*>text, size)
        self.signatures.append(signature)
        self.first_rows.append(self.count)
        self.links[self.count] = Link(self.kinds.count, 0)
        name.data = <const uint8_t*>PyBytes_AS_STRING(signature)
        self.kinds.reserve(1)
        self.kinds.insert(&name)
        return 0

    cdef Link* link_of(self, int64_t row) except NULL:
        if not 0 <= row < self.count:
            raise IndexError(row)
        return self.links + row

    def firsts(self, set known not None):
        """The first row with each signature that is not `known`, and every row that has none."""
        return [row for row, signature in zip(self.first_rows, self.signatures) if signature not in known] + self.loners

    def signature(self, int64_t row):
        """Bytes that are equal only for rows that agree in what the Signature keeps. None for a very large row."""
        cdef int32_t kind = self.link_of(row).kind
        return None if kind < 0 else self.signatures[kind]

    def next_alike(self, int64_t row):
        """The next row with the same signature, or None."""
        return self.link_of(row).next or None


cdef inline int add_cell(Column column, Field* field, const uint8_t* data, Token* token, int64_t row) except -1:
    if not field.repeated and column.count and column.names[column.count - 1].row == row:
        column.count -= 1  # the last occurrence wins
    return append(column, make_name(data + token.start, token.value, row)) if token.value else 0


def filled_fields(Record message not None, among):
    """The names `among` those given that `ListFields` would list, without reading their values."""
    cdef Field* field
    cdef list names = []
    slots_of(message)
    cdef uint32_t bits = message.present & ~message.schema.fields[message.schema.count].bit
    while bits:
        field = take_field(message.schema, &bits)
        if <object>field.name in among and (not field.repeated or length(child_vector(message, field))):
            names.append(<object>field.name)
    return names
