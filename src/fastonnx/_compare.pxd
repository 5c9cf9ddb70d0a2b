from libc.stdint cimport int64_t

from fastonnx._tree cimport Record
from fastonnx._vector cimport Vector


cdef bint equal_records(Record one, Record other) except -1
cdef bint equal_vectors(Vector one, Vector other) except -1
cdef int64_t find_record(Vector vector, Record wanted) except -2
