"""Attributes as Python values. An attribute holds at most one value, of the kind its `type` names."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from fastonnx._core.kernels.builders import ATTRIBUTE_FIELDS
from fastonnx._core.kernels.columns import filled_fields
from fastonnx._schema import either
from fastonnx._schema.messages import AttributeProto, NodeProto, TensorProto
from fastonnx._tensor.arrays import to_array
from fastonnx.errors import (
    AttributeTextError,
    AttributeTypeError,
    ConflictingValuesError,
    MissingValueError,
    ValidationError,
)


class AttributeReference(NamedTuple):
    """Stands for the value that a function's caller gives to the attribute `name`."""

    name: str
    type: int


MAX_SHOWN = 300  # a name that many errors may repeat is cut to this many characters

VALUE_FIELDS = {field: kind for kind, field in ATTRIBUTE_FIELDS.items()}
LIST_FIELDS = {field.name for field in AttributeProto.DESCRIPTOR.fields if field.is_repeated}
_MESSAGE_FIELD_OF_TYPE = {VALUE_FIELDS[field]: field for field in ("t", "g", "sparse_tensor", "tp")}


def type_name(kind: int) -> str:
    return AttributeProto.AttributeType.Name(kind)


def filled_field(attribute: AttributeProto) -> str | None:
    """Name the one value field that is filled, if any. Raise if there are more, or it contradicts `type`."""
    filled = filled_fields(attribute, VALUE_FIELDS)
    if not filled:
        return None
    if len(filled) > 1:
        raise _conflict(attribute, filled)
    if attribute.type and attribute.type != VALUE_FIELDS[filled[0]]:
        raise contradiction(attribute, filled[0])
    return filled[0]


def contradiction(attribute: AttributeProto, field: str) -> AttributeTypeError:
    return AttributeTypeError(
        f"attribute {attribute.name!r} has type {type_name(attribute.type)}, but its value is in `{field}`, "
        f"which is for {type_name(VALUE_FIELDS[field])}",
        code="attribute-type-mismatch",
        names=(attribute.name, field),
    )


def _conflict(attribute: AttributeProto, fields: list[str]) -> ConflictingValuesError:
    return ConflictingValuesError(
        f"attribute {attribute.name!r} has values in {' and '.join(f'`{f}`' for f in fields)}, but may have only one",
        code="attribute-values-conflict",
        names=(attribute.name, *fields),
    )


def lacks_message(attribute: AttributeProto) -> bool:
    """Whether `type` calls for a tensor, graph or type that is absent. Unlike a zero, these have no default."""
    field = _MESSAGE_FIELD_OF_TYPE.get(attribute.type)
    return field is not None and not attribute.HasField(field)


def attributes(node: either.NodeProto, *, strings: Literal["str", "bytes"] = "str") -> dict[str, Any]:
    """Return a node's attributes by name, each as one Python value.

    Tensors become arrays and lists become lists. Graphs, sparse tensors and types stay messages, and a
    reference to a function's attribute is an `AttributeReference`. `strings="bytes"` leaves strings undecoded.
    """
    if strings not in ("str", "bytes"):
        raise ValueError(f"strings must be 'str' or 'bytes', not {strings!r}.")
    node = NodeProto._accept(node)
    values: dict[str, Any] = {}
    for index, attribute in enumerate(node.attribute):
        name = attribute.name
        try:
            if name in values:
                raise ValidationError(f"attribute {name!r} is given twice", code="node-schema-mismatch", names=(name,))
            values[name] = _value(attribute, strings == "str")
        except ValidationError as error:
            error.path = f"attribute[{index}]"
            error.args = (f"In {describe_node(node)}, {error}.",)
            raise
    return values


def describe_node(node: NodeProto) -> str:
    op_type, name = node.op_type[:MAX_SHOWN], node.name[:MAX_SHOWN]
    return f"the {op_type!r} node {name!r}" if name else f"an unnamed {op_type!r} node"


def _value(attribute: AttributeProto, decode: bool) -> Any:
    field = filled_field(attribute)
    if attribute.ref_attr_name:
        if field:
            raise _conflict(attribute, [field, "ref_attr_name"])
        return AttributeReference(attribute.ref_attr_name, attribute.type)
    if field is None:
        if not attribute.type or lacks_message(attribute):
            raise MissingValueError(
                f"attribute {attribute.name!r} has no value", code="attribute-value-missing", names=(attribute.name,)
            )
        field = ATTRIBUTE_FIELDS[attribute.type]
    value = getattr(attribute, field)
    try:
        if field in ("s", "strings") and decode:
            return value.decode() if field == "s" else [item.decode() for item in value]
        if field in ("t", "tensors"):
            return _array(value, decode) if field == "t" else [_array(tensor, decode) for tensor in value]
    except UnicodeDecodeError:
        raise AttributeTextError(
            f'attribute {attribute.name!r} is not UTF-8 text; read it with strings="bytes"',
            code="attribute-not-text",
            names=(attribute.name,),
        ) from None
    return list(value) if field in LIST_FIELDS else value


def _array(tensor: TensorProto, decode: bool) -> np.ndarray[Any, Any]:
    if tensor.data_type != TensorProto.STRING:
        return to_array(tensor)
    strings = list(tensor.string_data)
    # Blanks stand in for the strings, so that the shape is checked as for any tensor.
    array = to_array(
        TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, string_data=[b""] * len(strings))
    )
    array.reshape(-1)[:] = [string.decode() for string in strings] if decode else strings
    return array
