"""How many of the source model's parameters a quantized weight stands for.

Some operators pack several into each byte. Scales and zero points come from quantizing, so they do not count.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fastonnx._schema.domains import DEFAULT_DOMAINS
from fastonnx._schema.messages import NodeProto, TensorProto

_ONNXRUNTIME = "com.microsoft"


class _Inputs(NamedTuple):
    """Positions among an operator's inputs."""

    overhead: tuple[int, ...]
    packed: dict[int, tuple[str, ...]] | None = None  # each with the attributes that give its bits, the strongest first


_STANDARD = {
    "DequantizeLinear": _Inputs((1, 2)),
    "QuantizeLinear": _Inputs((1, 2)),
    "MatMulInteger": _Inputs((2, 3)),
    "ConvInteger": _Inputs((2, 3)),
    "QLinearMatMul": _Inputs((1, 2, 4, 5, 6, 7)),
    "QLinearConv": _Inputs((1, 2, 4, 5, 6, 7)),
}
_CONTRIBUTED = {
    "DequantizeLinear": _STANDARD["DequantizeLinear"],
    "QuantizeLinear": _STANDARD["QuantizeLinear"],
    "MatMulNBits": _Inputs((2, 3, 4), {1: ("bits",)}),
    "MatMulBnb4": _Inputs((2,), {1: ()}),
    "GatherBlockQuantized": _Inputs((2, 3), {0: ("bits",)}),
    "QMoE": _Inputs(
        (3, 6, 9, 11, 12, 13),
        {3 * layer - 1: (f"fc{layer}_expert_weight_bits", "expert_weight_bits") for layer in (1, 2, 3)},
    ),
}
_DEFAULT_BITS = 4


def _unpacked(size: int, node: NodeProto, bits_attributes: Sequence[str]) -> int:
    numbers = {attribute.name: attribute.i for attribute in node.attribute}
    bits = next((numbers[name] for name in bits_attributes if name in numbers), _DEFAULT_BITS)
    room = size * 8 // bits if 0 < bits <= 8 else size
    rows, columns = numbers.get("K", 0), numbers.get("N", 0)
    return min(rows * columns, room) if rows > 0 and columns > 0 else room  # a last block may be padded


def parameters_in(name: str, data_type: int, size: int, reader: NodeProto) -> int:
    """For a weight of `size` elements, which `reader` has as its input `name`."""
    operators = _STANDARD if reader.domain in DEFAULT_DOMAINS else _CONTRIBUTED if reader.domain == _ONNXRUNTIME else {}
    inputs = operators.get(reader.op_type)
    if inputs is None:
        return size
    count = len(reader.input)
    for position, bits_attributes in (inputs.packed or {}).items():
        if position < count and reader.input[position] == name and data_type == TensorProto.UINT8:
            return _unpacked(size, reader, bits_attributes)
    return 0 if any(position < count and reader.input[position] == name for position in inputs.overhead) else size
