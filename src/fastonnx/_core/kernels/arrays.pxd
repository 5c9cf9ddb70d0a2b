from fastonnx._core.message.tree cimport Record, Slot


cdef Slot* require_tensor(Record tensor) except NULL
