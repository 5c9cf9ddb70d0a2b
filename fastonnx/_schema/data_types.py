"""The ONNX data types: their width, the field that holds them when they are not raw, and their numpy type."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastonnx._core.kernels.arrays import register_data_types
from fastonnx._schema.definitions import ENUMS


class DataType:
    __slots__ = ("bits", "field", "min_ir_version", "name", "number", "numpy_name")

    def __init__(self, name: str, bits: int, field: str, numpy_name: str, min_ir_version: int = 0) -> None:
        self.name = name
        self.number = ENUMS["TensorProto.DataType"][name]
        self.bits = bits  # 0 for strings
        self.field = field
        self.numpy_name = numpy_name
        self.min_ir_version = min_ir_version

    @property
    def numpy(self) -> np.dtype[Any]:
        if not self.min_ir_version:  # the types that ONNX began with are numpy's own
            return np.dtype(self.numpy_name)
        import ml_dtypes  # slow to import, and most models never need it

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.numpy_name))
        return dtype

    def byte_count(self, elements: int) -> int:
        """The size of that many elements as raw data."""
        return (elements * self.bits + 7) // 8

    def entry_count(self, elements: int) -> int:
        """The length of `field` for that many elements. With 2 or 4 bits, each entry is one packed byte."""
        if self.bits in (2, 4):
            return self.byte_count(elements)
        return 2 * elements if self.name.startswith("COMPLEX") else elements


DATA_TYPES: dict[int, DataType] = {
    data_type.number: data_type
    for data_type in (
        DataType("FLOAT", 32, "float_data", "float32"),
        DataType("UINT8", 8, "int32_data", "uint8"),
        DataType("INT8", 8, "int32_data", "int8"),
        DataType("UINT16", 16, "int32_data", "uint16"),
        DataType("INT16", 16, "int32_data", "int16"),
        DataType("INT32", 32, "int32_data", "int32"),
        DataType("INT64", 64, "int64_data", "int64"),
        DataType("STRING", 0, "string_data", "object"),
        DataType("BOOL", 8, "int32_data", "bool"),
        DataType("FLOAT16", 16, "int32_data", "float16"),
        DataType("DOUBLE", 64, "double_data", "float64"),
        DataType("UINT32", 32, "uint64_data", "uint32"),
        DataType("UINT64", 64, "uint64_data", "uint64"),
        DataType("COMPLEX64", 64, "float_data", "complex64"),
        DataType("COMPLEX128", 128, "double_data", "complex128"),
        DataType("BFLOAT16", 16, "int32_data", "bfloat16", 4),
        DataType("FLOAT8E4M3FN", 8, "int32_data", "float8_e4m3fn", 9),
        DataType("FLOAT8E4M3FNUZ", 8, "int32_data", "float8_e4m3fnuz", 9),
        DataType("FLOAT8E5M2", 8, "int32_data", "float8_e5m2", 9),
        DataType("FLOAT8E5M2FNUZ", 8, "int32_data", "float8_e5m2fnuz", 9),
        DataType("UINT4", 4, "int32_data", "uint4", 10),
        DataType("INT4", 4, "int32_data", "int4", 10),
        DataType("FLOAT4E2M1", 4, "int32_data", "float4_e2m1fn", 11),
        DataType("FLOAT8E8M0", 8, "int32_data", "float8_e8m0fnu", 12),
        DataType("UINT2", 2, "int32_data", "uint2", 13),
        DataType("INT2", 2, "int32_data", "int2", 13),
        DataType("FLOAT6E2M3", 6, "int32_data", "float6_e2m3fn", 14),
        DataType("FLOAT6E3M2", 6, "int32_data", "float6_e3m2fn", 14),
    )
}
DATA_FIELDS = {"raw_data", *(data_type.field for data_type in DATA_TYPES.values())}
register_data_types(DATA_TYPES)
