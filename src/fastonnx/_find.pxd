from libc.stdint cimport int64_t

from fastonnx._schema cimport Schema
from fastonnx._tree cimport Record


cdef list find_records(Record root, Schema* wanted, bint watched, int64_t min_size)
