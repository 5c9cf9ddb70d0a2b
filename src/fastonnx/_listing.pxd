from libc.stdint cimport int64_t

from fastonnx._schema cimport Field
from fastonnx._vector cimport Vector


cdef object string_at(Vector messages, int64_t index, Field* field)
