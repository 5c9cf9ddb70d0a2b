from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.message.tree cimport Record


cdef int64_t measure(Record record) except -1
cdef int encode_into(Record record, uint8_t* out, int64_t size) except -1
cdef bytes encode_bytes(Record record, bint once=*)
cdef list encode_pieces(Record record)
cdef bytes unknown_bytes(Record record)
