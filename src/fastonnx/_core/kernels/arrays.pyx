"""A tensor as a numpy array: a view where the bytes already are the array, and one pass otherwise."""

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memcpy

from fastonnx._core.kernels.bit_packing cimport unpack
from fastonnx._core.message.tree cimport slots_of
from fastonnx._core.message.vector cimport Vector, child_vector, length, read_field_numbers, read_numbers, sole_run
from fastonnx._core.storage.source cimport MIN_HOLE, BufferSource, Payload, Source
from fastonnx._core.wire.schema_table cimport Field, field_named, field_of, is_varint

from fastonnx.errors import TensorError


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.dtype dtype, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, void* prototype,
    )
    PyTypeObject PyArray_Type


cnp.import_array()


cdef enum:
    MAX_RANK = 64  # numpy's
    MAX_TYPES = 64
    FEW_BYTES = 32

cdef Field* DIMS = field_of("TensorProto", "dims")
cdef Field* DATA_TYPE = field_of("TensorProto", "data_type")
cdef Field* SEGMENT = field_of("TensorProto", "segment")
cdef Field* RAW_DATA = field_of("TensorProto", "raw_data")
cdef Field* EXTERNAL_DATA = field_of("TensorProto", "external_data")
cdef Field* DATA_LOCATION = field_of("TensorProto", "data_location")


cdef struct Type:
    int bits  # 0 for strings
    Field* field
    PyObject* dtype  # NULL until first needed


cdef struct Layout:
    Type* type
    int rank
    int64_t count
    cnp.npy_intp shape[MAX_RANK]


@cython.final
@cython.internal
cdef class FewBytes:
    """The values of a scalar or a shape, of which a model has thousands. numpy's own allocator takes far longer."""

    cdef uint8_t data[FEW_BYTES]


cdef Type types[MAX_TYPES]
cdef dict DATA_TYPES = {}


def register_data_types(dict data_types):
    """Takes the rows of `fastonnx._schema.data_types`, by number."""
    DATA_TYPES.update(data_types)
    for number, data_type in data_types.items():
        types[<int>number] = Type(data_type.bits, field_named(DIMS.owner, data_type.field), NULL)


def tensor_error(cls, tensor, problem, **facts):
    """An error that says which tensor has the problem."""
    path = tensor._path or None
    subject = f"Tensor {tensor.name!r}" if tensor.name or not path else f"The tensor at {path}"
    return cls(f"{subject} {problem}", path=path, names=(tensor.name,), **facts)


cdef object failure(Record tensor, str problem, expected=None, actual=None):
    return tensor_error(TensorError, tensor, f"{problem}.", file=tensor.source.name, expected=expected, actual=actual)


cdef object mismatch(Record tensor, str field, str unit, int64_t expected, int64_t actual):
    data_type = DATA_TYPES[tensor.data_type]
    elsewhere = sorted({
        other.field for other in DATA_TYPES.values() if other.field != field and len(getattr(tensor, other.field))
    })
    if field != "raw_data" and tensor.HasField("raw_data"):
        elsewhere.append("raw_data")
    return failure(
        tensor,
        f"of type {data_type.name} and shape {list(tensor.dims)} needs {expected} {unit} of {field}, but has {actual}"
        + (f"; it has data in {' and '.join(elsewhere)} instead" if elsewhere and not actual else ""),
        expected, actual,
    )


cdef Slot* require_tensor(Record tensor) except NULL:
    """Make sure that this is a tensor, and that it has its slots."""
    if tensor is None or tensor.schema != DIMS.owner:
        raise TypeError(f"Expected a TensorProto, got {type(tensor).__name__}.")
    return slots_of(tensor)


cdef int read_layout(Record tensor, Layout* layout) except -1:
    cdef Slot* slots = require_tensor(tensor)
    cdef int64_t number = slots[DATA_TYPE.index].start if tensor.present & DATA_TYPE.bit else 0
    cdef int64_t dims[MAX_RANK]
    cdef int64_t span = 16, dim  # the widest element, so that no size in bytes can overflow
    cdef int index
    if not 0 < number < MAX_TYPES or types[number].field == NULL:
        raise failure(tensor, f"has the undefined data type {number}", None, number)
    layout.type, layout.count = &types[number], 1
    layout.rank = read_field_numbers(tensor, DIMS, <char*>dims, MAX_RANK, 8)
    if layout.rank < 0:
        rank = len(tensor.dims[:])
        raise failure(tensor, f"has {rank} dimensions, and numpy allows {<int>MAX_RANK}", MAX_RANK, rank)
    for index in range(layout.rank):
        dim = layout.shape[index] = dims[index]
        if dim < 0:
            raise failure(tensor, f"has the negative dimension {dim} in its shape {list(tensor.dims)}", 0, dim)
        if (dim | span) >> 31 and dim and span > INT64_MAX // dim:
            raise failure(tensor, f"has the shape {list(tensor.dims)}, whose size overflows 64 bits")
        span *= max(dim, 1)
        layout.count *= dim
    return 0


cdef inline int64_t raw_size(Layout* layout) noexcept:
    return layout.count // 8 * layout.type.bits + (layout.count % 8 * layout.type.bits + 7) // 8


cdef cnp.ndarray new_array(Layout* layout, const uint8_t* data):
    """Read-only over `data`, or with NULL, new."""
    if layout.type.dtype == NULL:
        dtype = DATA_TYPES[layout.type - types].numpy
        Py_INCREF(dtype)
        layout.type.dtype = <PyObject*>dtype
    Py_INCREF(<object>layout.type.dtype)  # the array takes this reference
    return PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>layout.type.dtype, layout.rank, layout.shape, NULL, <void*>data, 0, NULL
    )


cdef cnp.ndarray from_bytes(Layout* layout, Source source, int64_t start, int64_t end):
    """The range is resident and has been checked."""
    cdef cnp.ndarray array
    cdef const uint8_t* data = NULL
    cdef FewBytes few
    if layout.type.bits < 8 and end > start:
        array = new_array(layout, NULL)
        with nogil:
            unpack(source.data + start, <uint8_t*>cnp.PyArray_DATA(array), layout.count, layout.type.bits)
        if end - start >= MIN_HOLE:
            source.check_payloads()
        return array
    owner = source.lend(start, end, &data) if end > start else None
    if owner is not None:
        array = new_array(layout, data)
        cnp.set_array_base(array, owner)
        return array
    if 0 < end - start <= FEW_BYTES:
        few = FewBytes.__new__(FewBytes)
        memcpy(few.data, source.data + start, end - start)
        array = new_array(layout, few.data)
        cnp.set_array_base(array, few)
        return array
    array = new_array(layout, NULL)
    if end - start >= MIN_HOLE:
        source.copy_out(cnp.PyArray_DATA(array), start, end, False)
    elif end > start:
        memcpy(cnp.PyArray_DATA(array), source.data + start, end - start)
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef cnp.ndarray from_range(Layout* layout, Source source, int64_t start, int64_t end):
    if end - start >= MIN_HOLE:
        source = source.resident(&start, &end)
    else:
        source.check_structure()
    return from_bytes(layout, source, start, end)


cdef str text_of(bytes value):
    cdef const char* data = value
    cdef Py_ssize_t size = len(value)
    while size and data[size - 1] == 0:  # onnx drops these too
        size -= 1
    return data[:size].decode()


cdef cnp.ndarray from_strings(Record tensor, Layout* layout):
    cdef Vector values = child_vector(tensor, layout.type.field)
    if length(values) != layout.count:
        raise mismatch(tensor, <str>layout.type.field.name, "entries", layout.count, length(values))
    cdef cnp.ndarray array = new_array(layout, NULL)
    try:
        array.reshape(-1)[:] = [text_of(value) for value in values]
    except UnicodeDecodeError as error:
        raise failure(tensor, "holds a string that is not UTF-8; read its string_data instead") from error
    return array


cdef cnp.ndarray from_numbers(Record tensor, Layout* layout):
    cdef Vector values = child_vector(tensor, layout.type.field)
    cdef int bits = layout.type.bits
    cdef bint in_bytes = bits == 2 or bits == 4  # an entry holds a packed byte
    cdef int width = max(bits // 8, 1) if is_varint(values.field) else values.item_size
    cdef int64_t expected = layout.count if bits == 6 else raw_size(layout) // width, start = 0, end = 0, index
    cdef cnp.ndarray array = None
    cdef uint8_t* out
    if sole_run(values, &start, &end):
        if end - start == expected * width:
            return from_range(layout, values.source, start, end)
    elif expected <= (values.count if values.loaded else values.end - values.start):  # before dims size anything
        array = cnp.PyArray_EMPTY(1, [expected], cnp.NPY_UINT8, 0) if in_bytes else new_array(layout, NULL)
        out = <uint8_t*>cnp.PyArray_DATA(array)
        if read_numbers(values, <char*>out, expected, width) == expected:
            if values.end - values.start >= MIN_HOLE and not values.loaded:
                values.source.check_payloads()
            if bits == 6:
                for index in range(expected):
                    out[index] &= 63
            return from_bytes(layout, BufferSource(array), 0, expected) if in_bytes else array
    if length(values) == expected:
        values.source.corrupt(values.start)
    raise mismatch(tensor, <str>values.field.name, "entries", expected, length(values))


def raw_byte_count(Record tensor):
    """How many bytes of raw or external data the shape and type call for."""
    cdef Layout layout
    read_layout(tensor, &layout)
    return raw_size(&layout)


cpdef bint may_be_external(Record tensor) except -1:
    """A quick test that rules out nearly every inline tensor."""
    cdef Slot* location = require_tensor(tensor) + DATA_LOCATION.index
    return tensor.present & EXTERNAL_DATA.bit != 0 or (tensor.present & DATA_LOCATION.bit != 0 and location.start != 0)


@cython.always_allow_keywords(False)
def inline_array(value):
    """The values of a tensor that plainly holds its own, as nearly all do. None for anything else."""
    if <PyObject*>Py_TYPE(value) != DIMS.owner.cls or may_be_external(<Record>value):
        return None
    return read_array(<Record>value, None)


cpdef read_array(Record tensor, Payload raw_bytes=None):
    """The values in `raw_bytes`, or else in the tensor's own fields. The tensor gives their type and shape."""
    cdef Layout layout
    cdef Payload payload = raw_bytes
    read_layout(tensor, &layout)
    cdef Slot* slots = slots_of(tensor)
    cdef Slot* raw = slots + RAW_DATA.index
    if tensor.present & SEGMENT.bit:
        raise failure(tensor, "is a segment of a larger tensor, and cannot be read by itself")
    if layout.type.bits == 0:
        return from_strings(tensor, &layout)
    if payload is None:
        if tensor.present & RAW_DATA.bit and raw.cell == 0 and raw.end - raw.start == raw_size(&layout):
            return from_range(&layout, tensor.source, raw.start, raw.end)
        if not tensor.present & RAW_DATA.bit:
            return from_numbers(tensor, &layout)
        payload = tensor._payload("raw_data")
    if payload.size != raw_size(&layout):
        field = "raw_data" if payload.reference is None or raw_bytes is None else "external data"
        raise mismatch(tensor, field, "bytes", raw_size(&layout), payload.size)
    payload = payload.resident()
    return from_bytes(&layout, payload.source, payload.offset, payload.offset + payload.size)
