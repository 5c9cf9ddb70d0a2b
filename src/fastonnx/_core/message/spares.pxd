# A loop over messages frees each one just before it makes the next. Keeping a few blocks saves both allocator calls.

from cpython.mem cimport PyMem_Malloc
from cpython.object cimport PyObject, PyObject_Malloc
from libc.string cimport memcpy


cdef extern from "Python.h":
    """
    #define fo_set_free(cls, function) (((PyTypeObject*)(cls))->tp_free = (function))
    #define fo_init_object(block, cls) PyObject_Init((PyObject*)(block), (PyTypeObject*)(cls))
    """
    void set_free "fo_set_free"(PyObject* cls, void (*function)(void*) noexcept)
    object init_object "fo_init_object"(void* block, PyObject* cls)


cdef enum:
    MAX_SPARES = 7


cdef struct Spares:  # blocks of one size, from one allocator
    Py_ssize_t count
    void* blocks[MAX_SPARES]


cdef inline void* allocate(size_t size) except NULL:
    cdef void* block = PyMem_Malloc(size)
    if block == NULL:
        raise MemoryError
    return block


cdef inline void* take_spare(Spares* spares) noexcept:
    """A block, or NULL."""
    if spares.count == 0:
        return NULL
    spares.count -= 1
    return spares.blocks[spares.count]


cdef inline bint keep_spare(Spares* spares, void* block) noexcept:
    """False if there are enough. The caller then frees the block."""
    if spares.count == MAX_SPARES:
        return False
    spares.blocks[spares.count] = block
    spares.count += 1
    return True


cdef inline object copy_of(PyObject* blank, PyObject* cls, size_t size, Spares* spares):
    """A new object with the bytes of a blank one, far sooner than each base class would set up its share.

    The caller takes a reference to every object that the blank holds.
    """
    cdef void* block = take_spare(spares)
    if block == NULL:
        block = PyObject_Malloc(size)
        if block == NULL:
            raise MemoryError
    memcpy(block, blank, size)
    return init_object(block, cls)
