"""Follows the items of a list of messages through its edits.

Each item has a *row*: a number from 1 up that stays with it while others come and go around it. Rows have *ranks* that
rise along the list, so an item's position is found by a search, and no edit has to renumber the items behind it.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from libc.stdint cimport INT32_MAX

from fastonnx._core.message.tree cimport WATCHED
from fastonnx._core.message.vector cimport Entry, item_at, load
from fastonnx._core.system.threads cimport prefer_huge_pages, prepare_to_fill
from fastonnx._core.wire.cursor cimport unlikely

cdef int64_t STEP = 1 << 28  # between the ranks of neighbours, where there is room
cdef int64_t MIDDLE = <int64_t>1 << 61  # the first rank: as many items fit before it as after it


@cython.no_gc
cdef class RowTracker(Watcher):
    """Keeps the rows, and notes which have changed: those that were edited, inserted or erased."""

    def __dealloc__(self):
        PyMem_Free(self.rows)

    cdef int watch(self, Vector vector) except -1:
        self.vector, self.lost, vector.watcher = vector, True, <PyObject*>self
        vector.flags |= WATCHED
        return 0

    cdef void stop_watching(self) noexcept:
        if self.vector is not None:
            self.vector.watcher = NULL
            self.vector.flags &= ~WATCHED

    cdef int restart(self) except -1:
        """Number the items from 1 in their order. None counts as changed."""
        cdef int64_t index
        load(self.vector)
        if not reserve(self, self.vector.count + 1):
            raise MemoryError
        prepare_to_fill(self.rows, self.vector.count * sizeof(Row))
        self.count, self.shift, self.changed, self.lost = self.vector.count + 1, -1, 0, False
        for index in range(self.vector.count):
            (<Entry*>item_at(self.vector, index)).row = index + 1
            self.rows[index + 1] = Row(MIDDLE + index * STEP, 0, 0)
        return 0

    cdef uint32_t take_changed(self) noexcept:
        """One changed row, which is then no longer so; or 0."""
        cdef uint32_t row = 0 if self.lost else self.changed
        if row:
            self.changed = 0 if self.rows[row].next_changed == row else self.rows[row].next_changed
            self.rows[row].next_changed = 0
        return row

    cdef int64_t position_of(self, uint32_t row) except -1:
        """Search outwards from where the last search suggests, so that a pass along the list takes linear time."""
        if unlikely(self.lost or row >= self.count or self.rows[row].rank == 0):
            raise RuntimeError("the graph changed while it was being searched")
        cdef int64_t rank = self.rows[row].rank, last = self.vector.count - 1, reach = 1
        cdef int64_t low = max(0, min(row + self.shift, last)), middle
        cdef int64_t high = low
        while row_at(self, low).rank > rank:
            low, high, reach = max(0, low - reach), low, 2 * reach
        while row_at(self, high).rank < rank:
            low, high, reach = high, min(last, high + reach), 2 * reach
        while low < high:
            middle = (low + high) // 2
            if row_at(self, middle).rank < rank:
                low = middle + 1
            else:
                high = middle
        self.shift = low - row
        return low

    cdef void edited(self, uint32_t row) noexcept:
        if not self.lost and self.rows[row].next_changed == 0:
            self.rows[row].next_changed, self.changed = self.changed or row, row  # the last one points to itself

    cdef void erased(self, uint32_t row) noexcept:
        if not self.lost:
            self.rows[row].rank = 0
            self.edited(row)

    cdef void inserted(self, int64_t index, int64_t count) noexcept:
        cdef int64_t position
        # Once most rows have left, starting again costs no more than the edits have.
        self.lost = self.lost or self.count > 4 * self.vector.count + 64 or not reserve(self, self.count + count)
        if self.lost:
            return
        for position in range(index, index + count):
            (<Entry*>item_at(self.vector, position)).row = self.count
            self.rows[self.count] = Row(0, 0, 0)
            self.edited(self.count)
            self.count += 1
        give_ranks(self, index, index + count)

    cdef void reordered(self) noexcept:
        self.lost = True


cdef inline Row* row_at(RowTracker tracker, int64_t position) noexcept:
    return tracker.rows + (<Entry*>item_at(tracker.vector, position)).row


cdef bint reserve(RowTracker tracker, int64_t count) noexcept:
    if count <= tracker.capacity:
        return True
    cdef int64_t capacity = count + count // 2
    cdef Row* rows = <Row*>PyMem_Realloc(tracker.rows, capacity * sizeof(Row)) if capacity < INT32_MAX else NULL
    if rows != NULL:
        prefer_huge_pages(rows, capacity * sizeof(Row))
        tracker.rows, tracker.capacity = rows, capacity
    return rows != NULL


cdef void give_ranks(RowTracker tracker, int64_t start, int64_t end) noexcept:
    """Rank the items in a range. Where ranks are crowded, the range is doubled until there is room to spare."""
    cdef int64_t count = tracker.vector.count, step = STEP, rank = MIDDLE, index
    while start > 0 and end < count:
        step = (row_at(tracker, end).rank - row_at(tracker, start - 1).rank) // (end - start + 1)
        if step >= end - start:
            break
        start, end, step = max(0, start - (end - start + 1) // 2), min(count, end + (end - start + 1) // 2), STEP
    if start > 0:
        rank = row_at(tracker, start - 1).rank + step
    elif end < count:
        rank = row_at(tracker, end).rank - end * step
    for index in range(start, end):
        row_at(tracker, index).rank = rank + (index - start) * step
