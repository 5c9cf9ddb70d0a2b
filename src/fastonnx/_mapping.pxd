cimport cython

from fastonnx._guard cimport Mapping
from fastonnx._source cimport Source
from fastonnx._syscalls cimport Identity


@cython.final
@cython.no_gc
cdef class FileSource(Source):
    cdef readonly object path
    cdef Identity opened
    cdef Mapping* mapping  # or NULL, if the file was read
