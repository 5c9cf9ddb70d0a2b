from libc.stdint cimport int64_t

from fastonnx._core.message.tree cimport Record
from fastonnx._core.message.vector cimport Vector
from fastonnx._core.storage.source cimport Source
from fastonnx._core.wire.schema_table cimport Schema


cdef Record parse(Schema* schema, Source source)
cdef Record as_record(object value, Schema* schema)
cdef Record require_record(object value, Schema* schema)
cdef Source flatten(Record record, int64_t* start, int64_t* end, bint is_one_of_many=*)
cdef Record clone(Record original, int depth)
cdef int insert_copy(Vector vector, int64_t index, Record original) except -1
cdef int insert_record(Vector vector, int64_t index, Record child) except -1
cdef int settle(Vector vector, int64_t index) except -1
cdef int append_items(Vector staged, Vector original) except -1
cdef int replace_content(Record record, Record fresh) except -1
cdef int merge(Record record, Record other) except -1
cdef int merge_bytes(Record record, Source source, int64_t start, int64_t end) except -1
