"""Passes over an encoding that lies in pieces, before it is written: its depth, and the alignment of its payloads.

The encoder never splits a field's tag from its length, and these passes read nothing else.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastonnx._core.storage.source cimport Payload, make_payload, source_over
from fastonnx._core.wire.cursor cimport (
    DELIMITED, GROUP_END, GROUP_START, MAX_DEPTH, OK, Cursor, Token, prefetch, read_head, unlikely, varint_size,
)
from fastonnx._core.wire.schema_table cimport MESSAGE, Field, Schema, field_for, field_of, is_number, schema_of
from fastonnx._core.wire.varints cimport MIN_RUN, skip_run

cdef Field* DATA_TYPE = field_of("TensorProto", "data_type")
cdef Field* RAW_DATA = field_of("TensorProto", "raw_data")
cdef Field* FLOAT_DATA = field_of("TensorProto", "float_data")
cdef Field* DOUBLE_DATA = field_of("TensorProto", "double_data")


cdef enum:
    WIDEST = 5  # bytes of a tag or length that every protobuf reader accepts


@cython.final
@cython.internal
cdef class Reader:
    """Reads fields forwards. Positions count from the start of the first piece."""

    cdef object pieces
    cdef Payload piece
    cdef int64_t start  # of `piece`
    cdef int64_t end
    cdef int64_t position

    def __cinit__(self, list pieces):
        self.pieces = iter(pieces)

    cdef int advance(self) except -1:
        while self.position >= self.end:
            self.piece = <Payload?>next(self.pieces)
            self.start, self.end = self.end, self.end + self.piece.size
        return 0

    cdef inline int read(self, Token* token, int64_t end) except -2:
        """Read the next field of a message that stops at `end`, and move past it. A group is entered instead.

        Return the change in the number of open groups: 1, -1 or 0.
        """
        if unlikely(self.position >= self.end):
            self.advance()
        cdef Cursor cursor = Cursor(
            self.piece.source.data + self.piece.offset, self.position - self.start, min(end, self.end) - self.start
        )
        cdef bint failed = read_head(&cursor, token) != OK
        cdef uint64_t content = token.value if token.tag & 7 == DELIMITED else 0
        if unlikely(failed or content > <uint64_t>(end - self.start - cursor.position)):
            self.piece.source.corrupt(self.piece.offset + token.head)
        prefetch(cursor.data + cursor.position + 2048)  # the hardware prefetcher cannot follow jumps over content
        token.head += self.start
        token.start += self.start
        self.position = self.start + cursor.position + content
        return (token.tag & 7 == GROUP_START) - (token.tag & 7 == GROUP_END)

    cdef inline void skip_repeats(self, Field* field, uint32_t tag, int64_t end) noexcept:
        """Move past the unpacked numbers that follow the one just read."""
        if not field.repeated or not is_number(field) or tag & 7 == DELIMITED:
            return
        cdef int64_t room = min(end, self.end) - self.position, count = 0
        cdef const uint8_t* data = self.piece.source.data + self.piece.offset + self.position - self.start
        if room >= MIN_RUN and data[0] == tag < 0x80:
            self.position += skip_run(data, room, tag, &count)


cdef bint fits(Reader reader, Schema* schema, int64_t end, int levels) except -1:
    """Whether at most `levels` messages and groups are nested in this one."""
    cdef Token token
    cdef Field* field
    cdef int groups = 0
    while end - reader.position > 2 * (levels - groups):  # a level takes two bytes, so a short rest is not read
        groups += reader.read(&token, end)
        if groups > levels:
            return False
        field = field_for(schema, &token)
        if groups:
            continue
        if field.kind == MESSAGE:
            if levels == 0:
                return False
            if <int64_t>token.value >= 2 * levels:
                reader.position = token.start
                if not fits(reader, field.child, token.start + token.value, levels - 1):
                    return False
        else:
            reader.skip_repeats(field, token.tag, end)
    reader.position = end
    return True


def is_too_deep(list pieces, cls):
    """Whether protobuf, and `load`, would refuse the encoding for its nesting."""
    return not fits(Reader(pieces), schema_of(cls), sum(map(len, pieces)), MAX_DEPTH)


cdef bytes padded(uint64_t value, int width):
    """A varint of `width` bytes, which is at least what it needs."""
    cdef uint8_t out[10]
    cdef int index
    for index in range(width):
        out[index] = value >> 7 * index & 0x7f | (0x80 if index < width - 1 else 0)
    return (<char*>out)[:width]


@cython.final
@cython.internal
cdef class Aligner:
    """Finds the varints to pad. The lengths of enclosing messages get a fixed width, so one pass is enough.

    Tags are never padded: protobuf's pure-Python parser matches their bytes, and would skip the field.
    """

    cdef Reader reader
    cdef dict alignments
    cdef list splices  # (start, end, the bytes to put there), in order
    cdef int64_t shift  # what the splices so far add

    cdef int enter(self, Schema* schema, int64_t end, int depth) except -1:
        cdef Token token
        cdef Field* field
        cdef int groups = 0
        while self.reader.position < end:
            groups += self.reader.read(&token, end)
            field = field_for(schema, &token)
            if groups == 0 and field.kind == MESSAGE and field.child.reaches & RAW_DATA.owner.bit:
                if depth == MAX_DEPTH:  # only if the bytes have changed since their depth was checked
                    self.reader.piece.source.corrupt(self.reader.piece.offset)
                self.widen(field, &token, depth + 1)
            elif groups == 0:
                self.reader.skip_repeats(field, token.tag, end)
        return 0

    cdef int widen(self, Field* field, Token* token, int depth) except -1:
        cdef int64_t before = self.shift, place = len(self.splices), end = self.reader.position
        cdef int tag_width = varint_size(token.tag), length_width = max(<int>WIDEST, varint_size(4 * token.value))
        cdef int64_t head_growth = tag_width + length_width - (token.start - token.head)
        self.splices.append(None)
        self.shift += head_growth
        self.reader.position = token.start
        if field.child == RAW_DATA.owner:
            self.pad_tensor(end)
        else:
            self.enter(field.child, end, depth)
        if len(self.splices) == place + 1:
            self.splices.pop()
            self.shift = before
            return 0
        length = padded(token.value + self.shift - before - head_growth, length_width)
        self.splices[place] = token.head, token.start, padded(token.tag, tag_width) + length
        return 0

    cdef int pad_tensor(self, int64_t end) except -1:
        """Move a tensor's payload to its alignment, by padding the value of `data_type` ahead of it."""
        cdef Token token
        cdef Token payload = Token(0, 0, 0, 0)
        cdef uint32_t data_type = 0
        cdef int64_t type_head = end, type_end = end
        cdef int groups = 0
        while self.reader.position < end:
            groups += self.reader.read(&token, end)
            if groups:
                continue
            if token.tag == DATA_TYPE.tag:
                data_type = <uint32_t>token.value
                type_head, type_end = token.head, self.reader.position
            elif token.tag == RAW_DATA.tag or (
                token.tag & 7 == DELIMITED and token.tag >> 3 in (FLOAT_DATA.tag >> 3, DOUBLE_DATA.tag >> 3)
                and payload.tag != RAW_DATA.tag
            ):
                payload = token
        cdef int64_t alignment = self.alignments.get(data_type, 1)
        if payload.value == 0 or alignment == 1:
            return 0
        if type_head > payload.head:  # The type comes too late to move the payload, so it is stated twice.
            type_head = type_end = payload.head
        head = padded(payload.tag, 1) + padded(payload.value, varint_size(payload.value))
        self.shift += 2 - (type_end - type_head) + len(head) - (payload.start - payload.head)
        cdef int padding = (alignment - (payload.start + self.shift) % alignment) % alignment
        self.shift += padding
        self.splices.append((type_head, type_end, padded(DATA_TYPE.tag, 1) + padded(data_type, 1 + padding)))
        self.splices.append((payload.head, payload.start, head))
        return 0


cdef list spliced(list pieces, list splices):
    cdef list result = []
    cdef Payload piece
    cdef int64_t start = 0, done, index = 0, first, last
    for piece in pieces:
        done = 0
        while index < len(splices) and splices[index][0] < start + piece.size:
            first, last, head = splices[index]
            if first - start > done:
                result.append(make_payload(piece.source, piece.offset + done, piece.offset + first - start))
            result.append(make_payload(source_over(head), 0, len(head)))
            done = last - start
            index += 1
        if done < piece.size:
            result.append(make_payload(piece.source, piece.offset + done, piece.offset + piece.size))
        start += piece.size
    return result


def aligned(list pieces, cls, dict alignments):
    """An equal encoding whose tensor payloads start on the alignment, of at most 8, given for their data type.

    The encoding must not be too deep.
    """
    cdef Aligner aligner = Aligner()
    aligner.reader, aligner.alignments, aligner.splices = Reader(pieces), alignments, []
    aligner.enter(schema_of(cls), sum(map(len, pieces)), 0)
    return spliced(pieces, aligner.splices)
