"""What a tensor's `external_data` entries say. Compiled, because a load reads them for every weight."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from fastonnx._core.kernels.arrays cimport require_tensor
from fastonnx._core.kernels.bulk_fields cimport string_at
from fastonnx._core.message.copy cimport insert_record
from fastonnx._core.message.scalars cimport text_bytes
from fastonnx._core.message.tree cimport NOTHING, Record, clear_fields, edit, new_record, set_number, set_object
from fastonnx._core.message.vector cimport Vector, child_vector, length, load
from fastonnx._core.storage.source cimport Payload, Source, make_payload
from fastonnx._core.wire.schema_table cimport Field, field_of

from fastonnx._core.kernels.arrays import raw_byte_count, tensor_error
from fastonnx.errors import ExternalDataError, TensorError

MAX_OFFSET = INT64_MAX
FILE_CONSTANT = "FileConstant"

cdef Field* RAW_DATA = field_of("TensorProto", "raw_data")
cdef Field* EXTERNAL_DATA = field_of("TensorProto", "external_data")
cdef Field* DATA_LOCATION = field_of("TensorProto", "data_location")
cdef Field* KEY = field_of("StringStringEntryProto", "key")
cdef Field* VALUE = field_of("StringStringEntryProto", "value")
cdef Field* ATTRIBUTE_TENSOR = field_of("AttributeProto", "t")

cdef uint32_t DATA_BITS = RAW_DATA.bit
cdef str kind
for kind in ("float", "double", "int32", "int64", "uint64", "string"):
    DATA_BITS |= field_of("TensorProto", f"{kind}_data").bit


def failure(tensor, problem, code, **facts):
    return tensor_error(ExternalDataError, tensor, problem, code=code, **facts)


cpdef bint is_file_constant(Record tensor) except -1:
    """Whether this is the value of one of Huawei Ascend's FileConstant nodes."""
    require_tensor(tensor)
    if tensor.field != ATTRIBUTE_TENSOR or tensor.parent == NULL:
        return False
    attribute = <object>tensor.parent
    return attribute.name == "value" and getattr(attribute._parent, "op_type", None) == FILE_CONSTANT


def is_reference(Record tensor):
    """Whether the tensor's data is in a file. A FileConstant's is, whatever its data_location."""
    require_tensor(tensor)
    if tensor.present & DATA_LOCATION.bit and tensor.slots[DATA_LOCATION.index].start:
        return True
    return is_file_constant(tensor) and length(child_vector(tensor, EXTERNAL_DATA)) > 0


def came_with_raw_data(Record tensor):
    """Whether a reference had this `raw_data` in the bytes that it was loaded from, rather than by an edit."""
    require_tensor(tensor)
    if not tensor.present & RAW_DATA.bit or tensor.slots[RAW_DATA.index].cell:
        return False
    return tensor.slots[DATA_LOCATION.index].end != 0 or is_file_constant(tensor)


cpdef int64_t parse_count(tensor, str key, text) except -1:
    """An `offset` or `length` entry."""
    cdef Py_ssize_t size = 0, index
    cdef int64_t count = 0, digit
    cdef bint overflows = False
    cdef const unsigned char* digits = text_bytes(text, &size)
    if size and not (48 <= digits[0] <= 57 and 48 <= digits[size - 1] <= 57):
        stripped = text.strip()
        digits = text_bytes(stripped, &size)
    for index in range(max(size, 1)):
        digit = digits[index] - 48
        if not 0 <= digit <= 9:
            problem = f"has the external data {key} {text[:40]!r}, which is not a non-negative whole number."
            raise failure(tensor, problem, "external-data-entry-invalid")
        overflows |= index >= 18 and count > (INT64_MAX - digit) // 10
        count = 0 if overflows else count * 10 + digit
    if overflows:
        problem = f"has the external data {key} {text[:40]!r}, which overflows 64 bits."
        raise failure(tensor, problem, "external-data-out-of-range")
    return count


cpdef dict entries_of(Record tensor):
    """The `external_data` entries. If a key repeats, the last one counts."""
    require_tensor(tensor)
    cdef Vector vector = child_vector(tensor, EXTERNAL_DATA)
    cdef dict entries = {}
    cdef int64_t index = 0
    load(vector)
    while index < vector.count:
        entries[string_at(vector, index, KEY)] = string_at(vector, index, VALUE)
        index += 1
    return entries


def out_of_range(tensor, start, size, file_name, file_size):
    """The error for a tensor that ends past the end of its file."""
    problem = (
        f"needs {size:,} bytes at offset {start:,} of {file_name!r}, which has only {file_size:,} "
        f"of the {start + size:,} bytes needed: the file is truncated, or belongs to another model."
    )
    facts = {"file": file_name, "offset": start, "expected": start + size, "actual": file_size}
    return failure(tensor, problem, "external-data-out-of-range", **facts)


@cython.final
@cython.no_gc
cdef class Reference:
    """A tensor's entries. `offset` is as written, so it may count pages; `length` is None for "the rest"."""

    cdef readonly dict entries
    cdef readonly object location
    cdef readonly int64_t offset
    cdef readonly object length
    cdef readonly bint is_constant

    def __cinit__(self, Record tensor):
        self.is_constant = is_file_constant(tensor)
        self.entries = entries_of(tensor)
        self.location = self.entries.get("location")
        if self.location is None:
            raise failure(tensor, "is stored externally, but has no `location` entry.", "external-data-entry-invalid")
        if type(self.location) is not str:
            problem = f"has the external data location {self.location!r}, which is not UTF-8."
            raise failure(tensor, problem, "external-data-location-invalid")
        self.offset = parse_count(tensor, "offset", self.entries.get("offset", "0"))
        try:
            self.length = parse_count(tensor, "length", self.entries.get("length", "0")) or raw_byte_count(tensor)
        except TensorError:  # the model still loads, so that it can be repaired
            self.length = None

    def payload(self, tensor, Source file not None, int64_t unit):
        """The tensor's bytes in its file, where an offset counts `unit` bytes."""
        if self.offset > INT64_MAX // max(unit, 1):
            problem = f"has the external data offset {self.offset}, which as pages overflows 64 bits."
            raise failure(tensor, problem, "external-data-out-of-range", file=file.name)
        cdef int64_t start = self.offset * max(unit, 1)
        cdef int64_t size = max(file.size - start, 0) if self.length is None else self.length
        if size > file.size - start:
            raise out_of_range(tensor, start, size, file.name, file.size)
        cdef Payload payload = make_payload(file, start, start + size)
        payload.reference = self
        return payload


def are_in_a_row(list references not None):
    """Whether each range starts after the one before has ended, and none is a FileConstant's. Most files are so."""
    cdef Reference reference
    cdef int64_t start = 0, size = 0
    for reference in references:
        if reference is None or reference.is_constant or reference.offset - start < size:
            return False
        start, size = reference.offset, reference.length or 0
    return True


def attach(Record tensor, Payload payload not None):
    """Leave a tensor as onnx's loader does, but with its data still in the file."""
    require_tensor(tensor)
    set_object(tensor, RAW_DATA, payload)
    set_number(tensor, DATA_LOCATION, 0)
    clear_fields(tensor, EXTERNAL_DATA.bit)


def refer(Record tensor, dict entries not None):
    """Take a tensor's data out of it, and leave a reference with these entries in its place."""
    cdef Record entry
    require_tensor(tensor)
    edit(tensor)
    clear_fields(tensor, DATA_BITS | EXTERNAL_DATA.bit)
    set_number(tensor, DATA_LOCATION, 1)
    cdef Vector vector = child_vector(tensor, EXTERNAL_DATA)
    for key, value in entries.items():
        entry = new_record(KEY.owner, tensor.depth + 1, NOTHING, 0, 0)
        set_object(entry, KEY, key)
        set_object(entry, VALUE, value)
        insert_record(vector, INT64_MAX, entry)
