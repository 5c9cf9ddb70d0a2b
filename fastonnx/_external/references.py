"""What a tensor's `external_data` entries say."""

from __future__ import annotations

from fastonnx._messages import AttributeProto, NodeProto, TensorProto
from fastonnx._tensors import raw_byte_count
from fastonnx.errors import ExternalDataError, TensorError

MAX_OFFSET = 2**63 - 1
FILE_CONSTANT = "FileConstant"


def failure(
    tensor: TensorProto,
    problem: str,
    code: str,
    *,
    file: str | None = None,
    offset: int | None = None,
    expected: int | None = None,
    actual: int | None = None,
) -> ExternalDataError:
    path = tensor._path or None
    subject = f"Tensor {tensor.name!r}" if tensor.name or not path else f"The tensor at {path}"
    return ExternalDataError(
        f"{subject} {problem}",
        file=file,
        offset=offset,
        path=path,
        code=code,
        names=(tensor.name,),
        expected=expected,
        actual=actual,
    )


def is_file_constant(tensor: TensorProto) -> bool:
    """Whether this is the value of one of Huawei Ascend's FileConstant nodes."""
    attribute = tensor._parent
    if type(attribute) is not AttributeProto or attribute.name != "value":
        return False
    node = attribute._parent
    return type(node) is NodeProto and node.op_type == FILE_CONSTANT


def file_constant_value(node: NodeProto) -> TensorProto:
    for attribute in node.attribute:
        if attribute.name == "value" and attribute.HasField("t"):
            return attribute.t
    raise ExternalDataError(
        f"The {FILE_CONSTANT} node {node.name!r} has no `value` attribute with a tensor, so its data cannot be found.",
        path=node._path or None,
        code="external-data-entry-invalid",
        names=(node.name,),
    )


def is_reference(tensor: TensorProto) -> bool:
    """Whether the tensor's data is in a file. A FileConstant's is, whatever its data_location."""
    return tensor.data_location == TensorProto.EXTERNAL or (bool(tensor.external_data) and is_file_constant(tensor))


def parse_count(tensor: TensorProto, key: str, text: str | bytes) -> int:
    """An `offset` or `length` entry."""
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit()):
        problem = f"has the external data {key} {text[:40]!r}, which is not a non-negative whole number."
        raise failure(tensor, problem, "external-data-entry-invalid")
    if len(digits) < 19 or (len(digits) < 100 and int(digits) <= MAX_OFFSET):
        return int(digits)
    problem = f"has the external data {key} {text[:40]!r}, which overflows 64 bits."
    raise failure(tensor, problem, "external-data-out-of-range")


class Reference:
    """A tensor's entries. `offset` is as written, so it may count pages; `length` is None for "the rest"."""

    __slots__ = ("entries", "length", "location", "offset")

    def __init__(self, tensor: TensorProto) -> None:
        self.entries = entries = {entry.key: entry.value for entry in tensor.external_data}
        if "location" not in entries:
            raise failure(tensor, "is stored externally, but has no `location` entry.", "external-data-entry-invalid")
        self.location = location = entries["location"]
        if type(location) is not str:
            problem = f"has the external data location {location!r}, which is not UTF-8."
            raise failure(tensor, problem, "external-data-location-invalid")
        self.offset = parse_count(tensor, "offset", entries["offset"]) if "offset" in entries else 0
        length = parse_count(tensor, "length", entries["length"]) if "length" in entries else 0
        self.length = length or _implied_length(tensor)


def _implied_length(tensor: TensorProto) -> int | None:
    try:
        return raw_byte_count(tensor)
    except TensorError:  # the model still loads, so that it can be repaired
        return None
