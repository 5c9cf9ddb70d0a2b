"""The steps that edits of a graph are made of, and the two commonest edits whole, where nothing complicates them."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from fastonnx._core.kernels.graph_index cimport ANNOTATION, NODE, VALUE_INFO, GraphIndex, Listing
from fastonnx._core.kernels.mentions cimport Mentions
from fastonnx._core.kernels.name_reader cimport IS, MAKES, NESTED, READS
from fastonnx._core.kernels.name_tables cimport Name, name_of
from fastonnx._core.message.copy cimport settle
from fastonnx._core.message.tree cimport Record
from fastonnx._core.message.vector cimport (
    Vector, child_vector, edit_items, entry_around, erase, item_at, load, move_item, reorder,
)
from fastonnx._core.wire.schema_table cimport MESSAGE, Field, field_of

cdef Field* INPUTS = field_of("NodeProto", "input")
cdef Field* OUTPUTS = field_of("NodeProto", "output")
cdef Field* DEVICE_CONFIGURATIONS = field_of("NodeProto", "device_configurations")
cdef Field* TRAINING_INFO = field_of("ModelProto", "training_info")


cdef int rename_strings(Vector names, dict new_names) except -1:
    cdef int64_t index = 0
    load(names)
    while index < names.count:
        if (new := new_names.get(<object>(<PyObject**>item_at(names, index))[0])) is not None:
            names[index] = new
        index += 1
    return 0


cdef int rename_in_item(Record item, dict new_names, bint outputs) except -1:
    kind = <str>item.schema.name
    if item.schema == INPUTS.owner:
        rename_strings(child_vector(item, INPUTS), new_names)
        if outputs:
            rename_strings(child_vector(item, OUTPUTS), new_names)
        if item.present & DEVICE_CONFIGURATIONS.bit:
            for configuration in item.device_configurations:
                for spec in configuration.sharding_spec:
                    rename_field(spec, "tensor_name", new_names)
    elif kind == "TensorAnnotation":
        rename_field(item, "tensor_name", new_names)
        for parameter in item.quant_parameter_tensor_names:
            rename_field(parameter, "value", new_names)
    else:
        rename_field(item.values if kind == "SparseTensorProto" else item, "name", new_names)
    return 0


cpdef int rename_field(message, str field, dict new_names) except -1:
    """Give a string field its new name, if it has one."""
    if (new := new_names.get(getattr(message, field))) is not None:
        setattr(message, field, new)
    return 0


cpdef int rename_at(Vector items, positions, dict new_names, bint outputs=True) except -1:
    """Change the names of values in some items of a graph's list, each of which is given once."""
    cdef int64_t position
    for position in positions:
        rename_in_item(items[position], new_names, outputs)
        if 0 <= position < items.count:
            settle(items, position)
    return 0


cpdef int erase_at(Vector items, list positions) except -1:
    """Remove items, given in rising order. The list's gap then moves one way, so this takes linear time."""
    cdef int64_t position, erased = 0
    for position in positions:
        edit_items(items)
        if not 0 <= position - erased < items.count:
            raise IndexError(position)
        erase(items, position - erased, 1)
        erased += 1
    return 0


def move_before(Vector messages not None, list positions not None, int64_t before):
    """Move messages, given in rising order, to stand before an earlier one."""
    if messages.field.kind != MESSAGE:
        raise TypeError("only messages can be moved")
    for moved, position in enumerate(positions):
        move_item(messages, position, before + moved)


def put_in_order(Vector items not None, list order not None):
    """Put the item at `order[i]` at `i`. If each is in its place already, nothing is edited."""
    cdef list unchanged = list(range(len(order)))
    if order != unchanged:
        if sorted(order) != unchanged:
            raise ValueError("the order does not list each position once")
        reorder(items, order)


cdef int erase_named(GraphIndex index, Listing listing, Name name, bint parameters) except -1:
    cdef Mentions mentions = index.mentions(listing)
    if mentions is not None:
        erase_at(mentions.vector, mentions.positions(name, READS if parameters else IS))
    return 0


cpdef int forget(GraphIndex index, text) except -1:
    """Drop the declared type and the quantization annotations of a name that no value has any more."""
    cdef Name name = name_of(text, 0)
    erase_named(index, VALUE_INFO, name, False)
    erase_named(index, ANNOTATION, name, False)
    return erase_named(index, ANNOTATION, name, True)


cpdef int erase_nodes(GraphIndex index, list positions) except -1:
    """Remove nodes, given in rising order, and what the graph says about their outputs."""
    cdef Mentions nodes = index.mentions(NODE)
    if nodes is None:
        return 0
    cdef list outputs = [name for position in positions for name in nodes.names_at(position, MAKES)]
    erase_at(nodes.vector, positions)
    return forget_undefined(index, outputs)


cdef int forget_undefined(GraphIndex index, list names) except -1:
    for name in names:
        if not index.defines(name):
            forget(index, name)
    return 0


def try_replace_uses(GraphIndex index not None, old, new):
    """Have the readers of `old` read `new`, if all are the scope's own nodes and `new` is there before the first."""
    cdef Name name = index.expected(old)
    index.expected(new)
    cdef Mentions nodes = index.mentions(NODE)
    if nodes is None or type(old) is not str or type(new) is not str or nodes.first_row(name, NESTED):
        return False
    cdef list readers = nodes.positions(name, READS)
    maker = index.maker(new)
    if not readers or not (index.defines(new) if maker is None else maker < readers[0]):
        return False
    rename_at(nodes.vector, readers, {old: new}, False)
    return True


def try_remove(GraphIndex index not None, node):
    """Remove one of the scope's own nodes, if its outputs stand nowhere that a value can be read."""
    cdef Mentions nodes = index.mentions(NODE)
    cdef PyObject* above = index.current_scope().parent
    cdef Name name
    if nodes is None or not isinstance(node, Record) or (<Record>node).parent != <PyObject*>nodes.vector:
        return False
    if above != NULL and isinstance(<object>above, Record) and (<Record>above).schema == TRAINING_INFO.owner:
        if (<Record>above).present & TRAINING_INFO.bit:
            return False
    cdef int64_t position = nodes.position_of(entry_around((<Record>node).cell).row)
    cdef list outputs = nodes.names_at(position, MAKES)
    for text in outputs:
        name = index.expected(text)
        if index.has(NODE, name, READS) or index.has(NODE, name, NESTED) or index.is_output(text):
            return False
    erase_at(nodes.vector, [position])
    forget_undefined(index, outputs)
    return True


cdef list sources_of(GraphIndex index, int64_t position, given, int64_t first):
    """The makers of what a node reads, last first."""
    cdef list found = []
    for name in reversed(index.reads(position)):
        if name not in given and (maker := index.maker(name)) is not None and maker >= first:
            found.append(maker)
    if len(found) > 1:
        found.sort(reverse=True)
    return found


def upstream(GraphIndex index not None, starts, given=frozenset(), int64_t first=0):
    """These nodes and all that they depend on, each after its sources; and the nodes of one cycle, if there is any.

    The search stops at the `given` values, and at nodes before position `first`.
    """
    cdef dict finished = {}  # False for the nodes on the path
    cdef list order = [], cycle = [], path = [], waiting = [list(starts)[::-1]], sources
    while waiting:
        sources = waiting[len(waiting) - 1]
        if not sources:
            waiting.pop()
            if path:
                position = path.pop()
                finished[position] = True
                order.append(position)
            continue
        position = sources.pop()
        state = finished.get(position)
        if state is None:
            PyErr_CheckSignals()
            finished[position] = False
            path.append(position)
            waiting.append(sources_of(index, position, given, first))
        elif not state and not cycle:
            cycle = path[path.index(position):][::-1]
    return order, cycle
