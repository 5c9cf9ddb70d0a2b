"""Where names stand in one of a graph's lists, such as its nodes or initializers.

A *mention* is a name, its role and its row. They are kept in the order in which they were read, and chained by hash.
An item that has changed is read again before the next search, and its earlier mentions then no longer count.

A node also mentions, as NESTED, every name that is or once was in its subgraphs. That only says where to look: each
list of a subgraph gets Mentions of its own when it is first searched or edited, and passes on what it reads from then.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.string cimport memcmp, memset

from fastonnx._core.kernels.name_reader cimport NESTED, Reader, holds_names, read_item, role_of, with_role
from fastonnx._core.kernels.name_tables cimport Bucket, append
from fastonnx._core.message.scalars cimport string_from
from fastonnx._core.message.tree cimport Record, slots_of
from fastonnx._core.message.vector cimport Entry, child_vector, entry_record, item_at
from fastonnx._core.system.threads cimport prepare_to_fill
from fastonnx._core.wire.cursor cimport prefetch, unlikely
from fastonnx._core.wire.schema_table cimport Field, field_of

cdef Field* OUTPUT = field_of("NodeProto", "output")


cdef enum:
    AHEAD = 16  # linking prefetches the bucket of the mention that is this far ahead


cdef Mentions mentions_in(Vector vector):
    """The list's one Mentions. They last while anything refers to them."""
    if vector.watcher != NULL:
        return <Mentions>vector.watcher
    cdef Mentions mentions = Mentions.__new__(Mentions)
    mentions.watch(vector)
    return mentions


@cython.final
@cython.no_gc
cdef class Mentions(RowTracker):
    """Call `refresh` before the other methods, and again after any edit."""

    def __dealloc__(self):
        self.stop_watching()  # first, since releasing the attributes can run code that edits the list
        PyMem_Free(self.buckets)
        PyMem_Free(self.links)

    cdef int refresh(self) except -1:
        cdef uint32_t row
        try:
            while self.lost or self.changed:
                row = self.take_changed()
                if row:
                    read_again(self, row)
                else:
                    read_all(self)
        except BaseException:
            self.lost = True
            raise
        return 0

    cdef int include_node_names(self) except -1:
        """Few callers need them, so they are left out until one does."""
        if not self.node_names:
            self.node_names = self.lost = True
        return self.refresh()

    cdef void expect(self, Name name) noexcept:
        """Start to fetch what a search for this name will need. It may be called at any time."""
        prefetch(self.buckets + home_of(self, name.hash))

    cdef uint32_t first_row(self, Name name, Role role) noexcept:
        """The row of the earliest item with this mention, or 0."""
        cdef uint32_t first = 0, row
        name = with_role(name, role)
        cdef uint32_t* link = next_match(self, &name, &bucket_for(self, name.hash).number)
        while link[0]:
            row = self.column.names[link[0] - 1].row
            if first == 0 or self.rows[row].rank < self.rows[first].rank:
                first = row
            link = next_match(self, &name, self.links + link[0] - 1)
        return first

    cdef list positions(self, Name name, Role role):
        """Those of the items with this mention: in order, and each once."""
        cdef list found = []
        cdef uint32_t row, previous = 0
        name = with_role(name, role)
        cdef uint32_t* link = next_match(self, &name, &bucket_for(self, name.hash).number)
        while link[0]:
            row = self.column.names[link[0] - 1].row
            if row == previous:  # a repeat, which later searches are spared
                link[0] = self.links[link[0] - 1]
            else:
                found.append(self.position_of(row))
                if len(found) == 1:
                    expect_neighbours(self, link[0] - 1, found[0])
                previous, link = row, self.links + link[0] - 1
            link = next_match(self, &name, link)
        return found if len(found) < 2 else sorted(set(found))

    cdef list names_at(self, int64_t position, Role role):
        """The names that one item mentions in a role other than NESTED."""
        cdef list found = []
        cdef int64_t row = row_at(self, position)
        cdef int64_t index = self.rows[row].first
        cdef Name* name
        while index < self.column.count and self.column.names[index].row == row:
            name = self.column.names + index
            if role_of(name) == role and name.size:
                found.append(string_from(name.data, name.size))
            index += 1
        return found

    cdef list subgraphs_at(self, int64_t position):
        """A node's subgraphs. The Mentions in them are kept from now on."""
        cdef uint32_t row = row_at(self, position)
        if not self.holders or row not in self.holders:
            return []
        return follow_subgraphs(self, row, False)


cdef inline uint32_t row_at(Mentions mentions, int64_t position) except 0:
    if unlikely(mentions.lost or not 0 <= position < mentions.vector.count):
        raise RuntimeError("the graph changed while it was being searched")
    return (<Entry*>item_at(mentions.vector, position)).row


cdef inline void expect_neighbours(Mentions mentions, int64_t mention, int64_t position) noexcept:
    """Searches mostly go along the list, in steps too uneven for the hardware. Start to fetch what follows a find."""
    cdef Name* name = mentions.column.names + mention
    cdef int line
    for line in range(64, 576, 64):
        prefetch(<char*>name + line)
        prefetch(<char*>(mentions.rows + name.row) + line // 2)
        prefetch(item_at(mentions.vector, position) + line)
        prefetch(name.data + 2 * line)


cdef inline uint32_t home_of(Mentions mentions, uint32_t hash) noexcept:
    return (hash ^ hash >> 30) & mentions.mask  # the roles of one name share a cache line


cdef inline Bucket* bucket_for(Mentions mentions, uint32_t hash) noexcept:
    """The bucket of a hash, or else the free one where it belongs."""
    cdef uint32_t place = home_of(mentions, hash)
    while mentions.buckets[place].hash and mentions.buckets[place].hash != hash | 1:
        place = (place + 1) & mentions.mask
    return mentions.buckets + place


cdef inline uint32_t* next_match(Mentions mentions, const Name* name, uint32_t* link) noexcept:
    """Follow a chain to the link that leads to this name, or to its end. Outdated mentions are dropped on the way."""
    cdef Name* other
    while link[0]:
        other = mentions.column.names + link[0] - 1
        if other.hash == name.hash:
            if mentions.rows[other.row].rank == 0 or (
                link[0] <= mentions.rows[other.row].first and role_of(other) != NESTED
            ):
                link[0] = mentions.links[link[0] - 1]
                continue
            if other.size == name.size != 0 and memcmp(other.data, name.data, name.size) == 0:
                break
        link = mentions.links + link[0] - 1
    return link


cdef void link_new(Mentions mentions) noexcept:
    """Put the latest mentions into their buckets. If there are too many, the list is due to be read anew."""
    cdef int64_t index, count = mentions.column.count
    cdef Name* names = mentions.column.names
    cdef Bucket* bucket
    mentions.lost |= count > mentions.limit
    if mentions.lost:
        return
    for index in range(mentions.linked, count):
        if index + AHEAD < count:
            prefetch(mentions.buckets + home_of(mentions, names[index + AHEAD].hash))
        bucket = bucket_for(mentions, names[index].hash)
        mentions.links[index] = bucket.number
        bucket[0] = Bucket(names[index].hash | 1, index + 1)
    mentions.linked = count


cdef int make_buckets(Mentions mentions) except -1:
    """Leave room for half as many mentions again, so that the edits that fill it pay for the next reading."""
    cdef int64_t size = 32, limit = mentions.column.count * 3 // 2 + 16
    while size < limit + limit // 4:
        size *= 2
    PyMem_Free(mentions.buckets)
    PyMem_Free(mentions.links)
    mentions.buckets = <Bucket*>PyMem_Malloc(size * sizeof(Bucket))
    mentions.links = <uint32_t*>PyMem_Malloc(limit * sizeof(uint32_t))
    if mentions.buckets == NULL or mentions.links == NULL:
        raise MemoryError
    prepare_to_fill(mentions.buckets, size * sizeof(Bucket))
    prepare_to_fill(mentions.links, mentions.column.count * sizeof(uint32_t))
    memset(mentions.buckets, 0, size * sizeof(Bucket))
    mentions.mask, mentions.linked, mentions.limit = size - 1, 0, limit
    return 0


cdef int read_all(Mentions mentions) except -1:
    cdef Column column = Column()
    cdef dict holders = {}
    cdef list edited_holders = []
    cdef Vector vector = mentions.vector
    cdef Reader reader = Reader(<PyObject*>column, mentions.node_names, 0, 0, False, False)
    cdef int64_t index
    released_last = mentions.column, mentions.holders
    mentions.restart()
    mentions.column, mentions.holders = column, holders
    column.grow(vector.count * (3 + mentions.node_names if vector.field.child == OUTPUT.owner else 1) + 1)
    prepare_to_fill(column.names, vector.count * sizeof(Name))
    for index in range(vector.count):
        mentions.rows[index + 1].first = column.count
        read_item(&reader, vector.field.child, <Entry*>item_at(vector, index))
        if reader.met_graph:
            holders[index + 1] = None
            if not reader.enters_graphs:
                edited_holders.append(index + 1)
    make_buckets(mentions)
    link_new(mentions)
    for row in edited_holders:
        follow_subgraphs(mentions, row, True)
    if edited_holders:
        make_buckets(mentions)
        link_new(mentions)
    del released_last
    return 0


cdef int read_again(Mentions mentions, uint32_t row) except -1:
    cdef Reader reader = Reader(<PyObject*>mentions.column, mentions.node_names, 0, 0, False, False)
    if mentions.rows[row].rank:
        mentions.rows[row].first = mentions.column.count
        read_item(&reader, mentions.vector.field.child, <Entry*>item_at(mentions.vector, mentions.position_of(row)))
        link_new(mentions)
    if reader.met_graph:
        mentions.holders.setdefault(row)
        if not reader.enters_graphs and not mentions.lost:
            follow_subgraphs(mentions, row, True)
            link_new(mentions)
    elif mentions.holders:
        mentions.holders.pop(row, None)
    return 0


cdef list follow_subgraphs(Mentions mentions, uint32_t row, bint edited):
    """A node's subgraphs. If it was edited, copy what the lists in them have read since the last time."""
    cdef Record graph, node = entry_record(mentions.vector, mentions.position_of(row))
    cdef Column column = mentions.column
    cdef dict before = mentions.holders.get(row) or {}, now = {}
    cdef list graphs = []
    cdef Mentions inner
    cdef Field* field
    cdef int index
    for attribute in node.attribute[:]:
        if attribute.HasField("g"):
            graphs.append(attribute.g)
        graphs += attribute.graphs[:]
    for graph in graphs:
        for index in range(graph.schema.count):
            field = &graph.schema.fields[index]
            slots_of(graph)
            if graph.present & field.bit and holds_names(field):
                inner = mentions_in(child_vector(graph, field))
                if mentions.node_names and field.child == OUTPUT.owner:
                    inner.include_node_names()
                inner.refresh()
                earlier, copied = before.get(inner, (None, 0))
                if edited:
                    copy_nested(column, inner.column, copied if earlier is inner.column else 0, row)
                now[inner] = inner.column, inner.column.count
    if mentions.column is column:  # another thread may have had the list read anew
        mentions.holders[row] = now
    return graphs


cdef int copy_nested(Column column, Column inner, int64_t start, uint32_t row) except -1:
    cdef int64_t index
    cdef Name name
    if start == 0:
        column.owners.append(inner.owners)
    for index in range(start, inner.count):
        name = with_role(inner.names[index], NESTED)
        name.row = row
        append(column, name)
    return 0
