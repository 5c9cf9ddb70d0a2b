"""Reads the names of values out of one item of a graph's lists, edited or not, without making an object."""

from libc.stdint cimport uint8_t

from fastonnx._core.kernels.name_tables cimport append, make_name, name_of
from fastonnx._core.message.tree cimport EDITED, Record, Slot, is_edited, is_owned
from fastonnx._core.message.vector cimport Vector, item_at
from fastonnx._core.storage.source cimport Source
from fastonnx._core.wire.cursor cimport MAX_DEPTH, OK, Cursor, Token, lowest_bit, prefetch, read_field, unlikely
from fastonnx._core.wire.schema_table cimport MAX_FIELDS, MAX_SCHEMAS, MESSAGE, field_of, take_field


cdef enum:  # what to do with a field, besides noting it in a Role
    SKIP = 0
    NODE_NAME = 4
    ENTER
    SUBGRAPH


cdef uint8_t ACTIONS[MAX_SCHEMAS][MAX_FIELDS + 1]


cdef int plan(int action, str message, str names) except -1:
    cdef Field* field
    for name in names.split():
        field = field_of(message, name)
        ACTIONS[lowest_bit(field.owner.bit)][field.index] = action
    return 0


plan(ENTER, "GraphProto", "node input output initializer sparse_initializer value_info quantization_annotation")
plan(READS, "NodeProto", "input")
plan(MAKES, "NodeProto", "output")
plan(NODE_NAME, "NodeProto", "name")
plan(ENTER, "NodeProto", "attribute")
plan(SUBGRAPH, "AttributeProto", "g graphs")
plan(IS, "ValueInfoProto", "name")
plan(IS, "TensorProto", "name")
plan(ENTER, "SparseTensorProto", "values")
plan(IS, "TensorAnnotation", "tensor_name")
plan(ENTER, "TensorAnnotation", "quant_parameter_tensor_names")
plan(READS, "StringStringEntryProto", "value")


cdef bint holds_names(Field* field) noexcept:
    return ACTIONS[lowest_bit(field.owner.bit)][field.index] != SKIP


cdef inline int note(Reader* reader, Name name, int action, bint nested) except -1:
    cdef Role role = NESTED if nested else IS if action == NODE_NAME else <Role>action
    if role == IS:
        if unlikely(reader.own_name >= 0):  # the last occurrence wins
            (<Column>reader.column).names[reader.own_name] = with_role(name, role)
            return 0
        reader.own_name = (<Column>reader.column).count
    elif name.size == 0:
        return 0
    return append(<Column>reader.column, with_role(name, role))


cdef inline int hold(Reader* reader, object owner) except -1:
    """Keep alive what names point into."""
    cdef list owners = (<Column>reader.column).owners
    if not owners or owners[len(owners) - 1] is not owner:
        owners.append(owner)
    return 0


cdef int read_span(
    Reader* reader, Schema* schema, Source source, int64_t start, int64_t end, Field* only, int depth, bint nested
) except -1:
    """Read encoded fields: all of them, or `only` one."""
    cdef Cursor cursor = Cursor(source.data, start, end)
    cdef Token token
    cdef uint8_t* actions = ACTIONS[lowest_bit(schema.bit)]
    cdef int index, action
    while cursor.position < end:
        if unlikely(read_field(&cursor, &token) != OK or depth > 2 * MAX_DEPTH):
            source.corrupt(token.head)
        index = schema.index_by_tag[token.tag] if token.tag < sizeof(schema.index_by_tag) else schema.count
        action = actions[index]
        if action == SKIP or (action == NODE_NAME and not reader.node_names) or (only != NULL and only.index != index):
            continue
        if action < ENTER:
            note(reader, make_name(cursor.data + token.start, token.value, reader.row), action, nested)
            continue
        reader.met_graph |= action == SUBGRAPH
        if action == ENTER or reader.enters_graphs:
            read_span(
                reader, schema.fields[index].child, source, token.start, cursor.position, NULL, depth + 1,
                nested or action == SUBGRAPH,
            )
    return 0


cdef int read_text(Reader* reader, object text, int action) except -1:
    hold(reader, text)
    return note(reader, name_of(text, reader.row), action, False)


cdef int read_vector(Reader* reader, Vector vector, int action) except -1:
    cdef int64_t index
    for index in range(vector.count):
        if action == ENTER:
            read_entry(reader, vector.field.child, <Entry*>item_at(vector, index))
        else:
            read_text(reader, <object>(<PyObject**>item_at(vector, index))[0], action)
    return 0


cdef int read_record(Reader* reader, Record record) except -1:
    cdef uint32_t bits = record.present
    cdef Field* field
    cdef Slot* slot
    cdef int action
    if not record.flags & EDITED:
        hold(reader, record.source)
        return read_span(reader, record.schema, record.source, record.start, record.end, NULL, 0, False)
    while bits:
        field = take_field(record.schema, &bits)
        slot, action = record.slots + field.index, ACTIONS[lowest_bit(record.schema.bit)][field.index]
        if action == SKIP or (action == NODE_NAME and not reader.node_names):
            continue
        if action == SUBGRAPH:
            reader.met_graph = True
        elif field.repeated and is_edited(slot.cell):
            read_vector(reader, <Vector><PyObject*>slot.cell, action)
        elif field.kind == MESSAGE and not field.repeated and is_owned(slot.cell):
            read_record(reader, <Record><PyObject*>slot.cell)
        elif field.gathers:
            hold(reader, record.source)
            read_span(reader, record.schema, record.source, slot.start, slot.end, field, 0, False)
        elif slot.cell:
            read_text(reader, <object><PyObject*>slot.cell, action)
        else:
            hold(reader, record.source)
            note(reader, make_name(record.source.data + slot.start, slot.end - slot.start, reader.row), action, False)
    return 0


cdef inline int read_entry(Reader* reader, Schema* schema, Entry* entry) except -1:
    if is_owned(entry.cell):
        return read_record(reader, <Record><PyObject*>entry.cell)
    hold(reader, <object>entry.source)
    prefetch((<Source>entry.source).data + entry.end + 1024)
    return read_span(reader, schema, <Source>entry.source, entry.start, entry.end, NULL, 0, False)


cdef int read_item(Reader* reader, Schema* schema, Entry* entry) except -1:
    """Append an item's names to the column. This runs no Python code.

    An edited node's subgraphs are left to the caller, who can tell what has changed in them.
    """
    reader.row, reader.own_name, reader.met_graph = entry.row, -1, False
    reader.enters_graphs = not is_edited(entry.cell)
    return read_entry(reader, schema, entry)
