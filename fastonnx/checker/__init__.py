"""ONNX's validation rules, with the names of `onnx.checker`. docs/validation.md describes them."""

import importlib
from typing import TYPE_CHECKING, Any

from fastonnx._schema.definitions import MAX_MESSAGE_SIZE
from fastonnx.checker._context import CheckerContext, LexicalScopeContext
from fastonnx.checker._parts import (
    DEFAULT_CONTEXT,
    LEXICAL_SCOPE_CONTEXT,
    check_attribute,
    check_function,
    check_graph,
    check_is_experimental_op,
    check_map,
    check_model_local_functions,
    check_node,
    check_opset_compatibility,
    check_optional,
    check_sequence,
    check_sparse_tensor,
    check_tensor,
    check_value_info,
    resolve_external_data_location,
)
from fastonnx.checker._problems import UnreadableModelError
from fastonnx.checker._schemas import OperatorRegistry, OperatorSchema
from fastonnx.checker._whole import check_model, validate
from fastonnx.errors import (
    AttributeTextError,
    AttributeTypeError,
    ConflictingValuesError,
    MissingValueError,
    ValidationError,
)

MAXIMUM_PROTOBUF = MAX_MESSAGE_SIZE  # the largest model that other readers parse; no limit here

__all__ = [
    "DEFAULT_CONTEXT",
    "LEXICAL_SCOPE_CONTEXT",
    "MAXIMUM_PROTOBUF",
    "AttributeTextError",
    "AttributeTypeError",
    "CheckerContext",
    "ConflictingValuesError",
    "LexicalScopeContext",
    "MissingValueError",
    "OperatorRegistry",
    "OperatorSchema",
    "UnreadableModelError",
    "ValidationError",
    "check_attribute",
    "check_function",
    "check_graph",
    "check_is_experimental_op",
    "check_map",
    "check_model",
    "check_model_local_functions",
    "check_node",
    "check_opset_compatibility",
    "check_optional",
    "check_sequence",
    "check_sparse_tensor",
    "check_tensor",
    "check_value_info",
    "resolve_external_data_location",
    "validate",
]

if TYPE_CHECKING:
    C: Any
else:

    def __getattr__(name: str) -> Any:
        if name != "C":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("fastonnx.onnx_cpp2py_export").checker
