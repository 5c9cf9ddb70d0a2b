cimport cython

from fastonnx._source cimport Source


@cython.final
@cython.no_gc
cdef class FileSource(Source):
    cdef readonly object path
    cdef readonly tuple identity
    cdef readonly bint mapped
