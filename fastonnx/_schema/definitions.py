"""The schema of onnx 1.24 as data. A new ONNX field is a new row here; nothing else knows field numbers.

A row is (number, name, type, *marks). A type is a protobuf scalar, a message or an enum. The marks:
REPEATED; PACKED (repeated, and written as one run); `oneof(name)`; and SIGNALS_REFERENCE, a field that the scan
reports when it is not zero or empty, so that a model without external tensors is never searched for them.
"""

from fastonnx._core.wire.schema_table import ONEOF, PACKED, REPEATED, SIGNALS_REFERENCE

Row = tuple[int, str, str, *tuple[str, ...]]


def oneof(name: str) -> str:
    return ONEOF + name


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split())}


MAX_MESSAGE_SIZE = 2**31 - 1  # the most that protobuf parses
NEWEST_OPSET = 29  # of the default domain
_VALUE_KINDS = _numbered("UNDEFINED TENSOR SPARSE_TENSOR SEQUENCE MAP OPTIONAL")

ENUMS: dict[str, dict[str, int]] = {
    "Version": _numbered(
        "_START_VERSION IR_VERSION_2017_10_10 IR_VERSION_2017_10_30 IR_VERSION_2017_11_3 IR_VERSION_2019_1_22 "
        "IR_VERSION_2019_3_18 IR_VERSION_2019_9_19 IR_VERSION_2020_5_8 IR_VERSION_2021_7_30 IR_VERSION_2023_5_5 "
        "IR_VERSION_2024_3_25 IR_VERSION_2025_05_12 IR_VERSION_2025_08_26 IR_VERSION_2025_11_06 IR_VERSION"
    ),
    "OperatorStatus": _numbered("EXPERIMENTAL STABLE"),
    "AttributeProto.AttributeType": {
        **_numbered("UNDEFINED FLOAT INT STRING TENSOR GRAPH"),
        "SPARSE_TENSOR": 11,
        "TYPE_PROTO": 13,
        "FLOATS": 6,
        "INTS": 7,
        "STRINGS": 8,
        "TENSORS": 9,
        "GRAPHS": 10,
        "SPARSE_TENSORS": 12,
        "TYPE_PROTOS": 14,
    },
    "TensorProto.DataType": _numbered(
        "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64 COMPLEX64 "
        "COMPLEX128 BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ UINT4 INT4 FLOAT4E2M1 "
        "FLOAT8E8M0 UINT2 INT2 FLOAT6E2M3 FLOAT6E3M2"
    ),
    "TensorProto.DataLocation": _numbered("DEFAULT EXTERNAL"),
    "SequenceProto.DataType": _VALUE_KINDS,
    "OptionalProto.DataType": _VALUE_KINDS,
}

# Rows are in field-number order, which is the order they are written in.
MESSAGES: dict[str, tuple[Row, ...]] = {
    "AttributeProto": (
        (1, "name", "string"),
        (2, "f", "float"),
        (3, "i", "int64"),
        (4, "s", "bytes"),
        (5, "t", "TensorProto"),
        (6, "g", "GraphProto"),
        (7, "floats", "float", REPEATED),
        (8, "ints", "int64", REPEATED),
        (9, "strings", "bytes", REPEATED),
        (10, "tensors", "TensorProto", REPEATED),
        (11, "graphs", "GraphProto", REPEATED),
        (13, "doc_string", "string"),
        (14, "tp", "TypeProto"),
        (15, "type_protos", "TypeProto", REPEATED),
        (20, "type", "AttributeProto.AttributeType"),
        (21, "ref_attr_name", "string"),
        (22, "sparse_tensor", "SparseTensorProto"),
        (23, "sparse_tensors", "SparseTensorProto", REPEATED),
    ),
    "ValueInfoProto": (
        (1, "name", "string"),
        (2, "type", "TypeProto"),
        (3, "doc_string", "string"),
        (4, "metadata_props", "StringStringEntryProto", REPEATED),
    ),
    "NodeProto": (
        (1, "input", "string", REPEATED),
        (2, "output", "string", REPEATED),
        (3, "name", "string"),
        (4, "op_type", "string"),
        (5, "attribute", "AttributeProto", REPEATED),
        (6, "doc_string", "string"),
        (7, "domain", "string"),
        (8, "overload", "string"),
        (9, "metadata_props", "StringStringEntryProto", REPEATED),
        (10, "device_configurations", "NodeDeviceConfigurationProto", REPEATED),
    ),
    "IntIntListEntryProto": (
        (1, "key", "int64"),
        (2, "value", "int64", REPEATED),
    ),
    "NodeDeviceConfigurationProto": (
        (1, "configuration_id", "string"),
        (2, "sharding_spec", "ShardingSpecProto", REPEATED),
        (3, "pipeline_stage", "int32"),
    ),
    "ShardingSpecProto": (
        (1, "tensor_name", "string"),
        (2, "device", "int64", REPEATED),
        (3, "index_to_device_group_map", "IntIntListEntryProto", REPEATED),
        (4, "sharded_dim", "ShardedDimProto", REPEATED),
    ),
    "ShardedDimProto": (
        (1, "axis", "int64"),
        (2, "simple_sharding", "SimpleShardedDimProto", REPEATED),
    ),
    "SimpleShardedDimProto": (
        (1, "dim_value", "int64", oneof("dim")),
        (2, "dim_param", "string", oneof("dim")),
        (3, "num_shards", "int64"),
    ),
    "TrainingInfoProto": (
        (1, "initialization", "GraphProto"),
        (2, "algorithm", "GraphProto"),
        (3, "initialization_binding", "StringStringEntryProto", REPEATED),
        (4, "update_binding", "StringStringEntryProto", REPEATED),
    ),
    "ModelProto": (
        (1, "ir_version", "int64"),
        (2, "producer_name", "string"),
        (3, "producer_version", "string"),
        (4, "domain", "string"),
        (5, "model_version", "int64"),
        (6, "doc_string", "string"),
        (7, "graph", "GraphProto"),
        (8, "opset_import", "OperatorSetIdProto", REPEATED),
        (14, "metadata_props", "StringStringEntryProto", REPEATED),
        (20, "training_info", "TrainingInfoProto", REPEATED),
        (25, "functions", "FunctionProto", REPEATED),
        (26, "configuration", "DeviceConfigurationProto", REPEATED),
    ),
    "DeviceConfigurationProto": (
        (1, "name", "string"),
        (2, "num_devices", "int32"),
        (3, "device", "string", REPEATED),
    ),
    "StringStringEntryProto": (
        (1, "key", "string"),
        (2, "value", "string"),
    ),
    "TensorAnnotation": (
        (1, "tensor_name", "string"),
        (2, "quant_parameter_tensor_names", "StringStringEntryProto", REPEATED),
    ),
    "GraphProto": (
        (1, "node", "NodeProto", REPEATED),
        (2, "name", "string"),
        (5, "initializer", "TensorProto", REPEATED),
        (10, "doc_string", "string"),
        (11, "input", "ValueInfoProto", REPEATED),
        (12, "output", "ValueInfoProto", REPEATED),
        (13, "value_info", "ValueInfoProto", REPEATED),
        (14, "quantization_annotation", "TensorAnnotation", REPEATED),
        (15, "sparse_initializer", "SparseTensorProto", REPEATED),
        (16, "metadata_props", "StringStringEntryProto", REPEATED),
    ),
    "TensorProto": (
        (1, "dims", "int64", REPEATED),
        (2, "data_type", "int32"),
        (3, "segment", "TensorProto.Segment"),
        (4, "float_data", "float", PACKED),
        (5, "int32_data", "int32", PACKED),
        (6, "string_data", "bytes", REPEATED),
        (7, "int64_data", "int64", PACKED),
        (8, "name", "string"),
        (9, "raw_data", "bytes"),
        (10, "double_data", "double", PACKED),
        (11, "uint64_data", "uint64", PACKED),
        (12, "doc_string", "string"),
        (13, "external_data", "StringStringEntryProto", REPEATED, SIGNALS_REFERENCE),
        (14, "data_location", "TensorProto.DataLocation", SIGNALS_REFERENCE),
        (16, "metadata_props", "StringStringEntryProto", REPEATED),
    ),
    "TensorProto.Segment": (
        (1, "begin", "int64"),
        (2, "end", "int64"),
    ),
    "SparseTensorProto": (
        (1, "values", "TensorProto"),
        (2, "indices", "TensorProto"),
        (3, "dims", "int64", REPEATED),
    ),
    "TensorShapeProto": ((1, "dim", "TensorShapeProto.Dimension", REPEATED),),
    "TensorShapeProto.Dimension": (
        (1, "dim_value", "int64", oneof("value")),
        (2, "dim_param", "string", oneof("value")),
        (3, "denotation", "string"),
    ),
    "TypeProto": (
        (1, "tensor_type", "TypeProto.Tensor", oneof("value")),
        (4, "sequence_type", "TypeProto.Sequence", oneof("value")),
        (5, "map_type", "TypeProto.Map", oneof("value")),
        (6, "denotation", "string"),
        (7, "opaque_type", "TypeProto.Opaque", oneof("value")),
        (8, "sparse_tensor_type", "TypeProto.SparseTensor", oneof("value")),
        (9, "optional_type", "TypeProto.Optional", oneof("value")),
    ),
    "TypeProto.Tensor": (
        (1, "elem_type", "int32"),
        (2, "shape", "TensorShapeProto"),
    ),
    "TypeProto.Sequence": ((1, "elem_type", "TypeProto"),),
    "TypeProto.Map": (
        (1, "key_type", "int32"),
        (2, "value_type", "TypeProto"),
    ),
    "TypeProto.Optional": ((1, "elem_type", "TypeProto"),),
    "TypeProto.SparseTensor": (
        (1, "elem_type", "int32"),
        (2, "shape", "TensorShapeProto"),
    ),
    "TypeProto.Opaque": (
        (1, "domain", "string"),
        (2, "name", "string"),
    ),
    "OperatorSetIdProto": (
        (1, "domain", "string"),
        (2, "version", "int64"),
    ),
    "FunctionProto": (
        (1, "name", "string"),
        (4, "input", "string", REPEATED),
        (5, "output", "string", REPEATED),
        (6, "attribute", "string", REPEATED),
        (7, "node", "NodeProto", REPEATED),
        (8, "doc_string", "string"),
        (9, "opset_import", "OperatorSetIdProto", REPEATED),
        (10, "domain", "string"),
        (11, "attribute_proto", "AttributeProto", REPEATED),
        (12, "value_info", "ValueInfoProto", REPEATED),
        (13, "overload", "string"),
        (14, "metadata_props", "StringStringEntryProto", REPEATED),
    ),
    "SequenceProto": (
        (1, "name", "string"),
        (2, "elem_type", "int32"),
        (3, "tensor_values", "TensorProto", REPEATED),
        (4, "sparse_tensor_values", "SparseTensorProto", REPEATED),
        (5, "sequence_values", "SequenceProto", REPEATED),
        (6, "map_values", "MapProto", REPEATED),
        (7, "optional_values", "OptionalProto", REPEATED),
    ),
    "MapProto": (
        (1, "name", "string"),
        (2, "key_type", "int32"),
        (3, "keys", "int64", REPEATED),
        (4, "string_keys", "bytes", REPEATED),
        (5, "values", "SequenceProto"),
    ),
    "OptionalProto": (
        (1, "name", "string"),
        (2, "elem_type", "int32"),
        (3, "tensor_value", "TensorProto"),
        (4, "sparse_tensor_value", "SparseTensorProto"),
        (5, "sequence_value", "SequenceProto"),
        (6, "map_value", "MapProto"),
        (7, "optional_value", "OptionalProto"),
    ),
    "OperatorProto": (
        (1, "op_type", "string"),
        (2, "since_version", "int64"),
        (3, "status", "OperatorStatus"),
        (10, "doc_string", "string"),
    ),
    "OperatorSetProto": (
        (1, "magic", "string"),
        (2, "ir_version", "int64"),
        (3, "ir_version_prerelease", "string"),
        (4, "domain", "string"),
        (5, "opset_version", "int64"),
        (6, "doc_string", "string"),
        (7, "ir_build_metadata", "string"),
        (8, "operator", "OperatorProto", REPEATED),
        (9, "functions", "FunctionProto", REPEATED),
    ),
}
