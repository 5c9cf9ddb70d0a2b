# A list of four-byte numbers, cut into blocks so that an insertion or removal anywhere moves only a few of them.

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memmove


cdef enum:
    BLOCK_SIZE = 2048
    HALF_BLOCK = 1024


cdef struct Order:
    int64_t blocks
    uint32_t* starts  # by block: the index of its first number; and after the last block, the count
    uint32_t* homes  # by block: where in `numbers` it lies
    uint32_t* numbers


cdef inline int64_t most_blocks(int64_t capacity) noexcept:
    """A block starts half full, so each half block of numbers that were ever put in makes at most one."""
    return capacity // HALF_BLOCK + 1


cdef inline int64_t order_size(int64_t capacity) noexcept:
    """The bytes for an order into which at most `capacity` numbers are put, the first ones included."""
    return sizeof(Order) + 4 * (most_blocks(capacity) * (BLOCK_SIZE + 2) + 1)


cdef inline void start_order(Order* order, int64_t count, int64_t capacity) noexcept:
    """Fill `order_size(capacity)` bytes with the numbers from 0 up to `count`."""
    cdef int64_t index
    order.blocks = count // HALF_BLOCK + 1
    order.starts = <uint32_t*>(order + 1)
    order.homes = order.starts + most_blocks(capacity) + 1
    order.numbers = order.homes + most_blocks(capacity)
    for index in range(order.blocks):
        order.starts[index], order.homes[index] = index * HALF_BLOCK, index
    order.starts[order.blocks] = count
    for index in range(count):
        order.numbers[index // HALF_BLOCK * BLOCK_SIZE + index % HALF_BLOCK] = index


cdef inline int64_t block_of(Order* order, int64_t index) noexcept:
    """The last block that starts at or before an index. Empty blocks are thereby passed over."""
    cdef int64_t first = 0, count = order.blocks, half
    while count > 1:
        half = count // 2
        first += half if order.starts[first + half] <= index else 0
        count -= half
    return first


cdef inline uint32_t* place_in(Order* order, int64_t block, int64_t index) noexcept:
    return order.numbers + <int64_t>order.homes[block] * BLOCK_SIZE + (index - order.starts[block])


cdef inline uint32_t ordered(Order* order, int64_t index) noexcept:
    return place_in(order, block_of(order, index), index)[0]


cdef inline void shift_after(Order* order, int64_t block, int change) noexcept:
    cdef uint32_t* starts = order.starts
    cdef int64_t later
    for later in range(block + 1, order.blocks + 1):
        starts[later] += change


cdef inline void split_block(Order* order, int64_t block) noexcept:
    cdef int64_t middle = order.starts[block] + HALF_BLOCK
    memmove(order.starts + block + 2, order.starts + block + 1, 4 * (order.blocks - block))
    memmove(order.homes + block + 2, order.homes + block + 1, 4 * (order.blocks - block - 1))
    order.starts[block + 1], order.homes[block + 1] = middle, order.blocks
    order.blocks += 1
    memcpy(place_in(order, block + 1, middle), place_in(order, block, middle), 4 * HALF_BLOCK)


cdef inline void insert_number(Order* order, int64_t index, uint32_t number) noexcept:
    cdef int64_t block = block_of(order, index)
    if order.starts[block + 1] - order.starts[block] == BLOCK_SIZE:
        split_block(order, block)
        block = block_of(order, index)
    cdef uint32_t* place = place_in(order, block, index)
    memmove(place + 1, place, 4 * (order.starts[block + 1] - index))
    place[0] = number
    shift_after(order, block, 1)


cdef inline void remove_number(Order* order, int64_t index) noexcept:
    cdef int64_t block = block_of(order, index)
    cdef uint32_t* place = place_in(order, block, index)
    memmove(place, place + 1, 4 * (order.starts[block + 1] - index - 1))
    shift_after(order, block, -1)
