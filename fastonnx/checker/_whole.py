"""Checking a whole model: to its first problem, or for all of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fastonnx._load.loading import File, as_model, is_file
from fastonnx._schema import either
from fastonnx._schema.foreign import as_message
from fastonnx._schema.messages import ModelProto
from fastonnx.checker import _model
from fastonnx.checker._context import CheckerContext
from fastonnx.checker._external import check_checksums
from fastonnx.checker._problems import UNREADABLE, Problems, UnreadableModelError, errors
from fastonnx.checker._run import Run
from fastonnx.checker._schemas import OperatorRegistry
from fastonnx.errors import DecodeError, ValidationError


def check_model(
    model: either.ModelProto | File | bytes,
    full_check: bool = False,
    skip_opset_compatibility_check: bool = False,
    check_custom_domain: bool = False,
    check_external_data_files: bool = True,
    *,
    registry: OperatorRegistry | None = None,
    **load_options: Any,
) -> None:
    """Raise a ValidationError for the first rule that a model breaks.

    Args:
        model: a message, its bytes, or whatever `load` opens, with `load_options`.
        full_check: also run onnx's strict type and shape inference, which needs the `onnx` extra.
        skip_opset_compatibility_check: let functions import other opset versions than the model does.
        check_custom_domain: require a schema for the operators of every domain.
        check_external_data_files: if False, check references to external data without touching the files.
        registry: the operator schemas. By default, the standard ones.
    """
    options = CheckerContext(
        registry=registry or OperatorRegistry(),
        skip_opset_compatibility_check=skip_opset_compatibility_check,
        check_custom_domain=check_custom_domain,
        check_external_data_files=check_external_data_files,
    )
    for error in _errors(model, options, full_check, False, load_options):
        raise error


def validate(
    model_or_path: either.ModelProto | File | bytes,
    *,
    full_check: bool = False,
    verify_checksums: bool = False,
    skip_opset_compatibility_check: bool = False,
    check_custom_domain: bool = False,
    check_external_data_files: bool = True,
    registry: OperatorRegistry | None = None,
    **load_options: Any,
) -> list[ValidationError]:
    """Return every problem of a model, one for each fault. The list is empty if the model is valid.

    `verify_checksums` reads the external files that have a `checksum`. The rest is as for `checker.check_model`.
    """
    if verify_checksums and not check_external_data_files:
        raise ValueError("verify_checksums reads the external files, so it needs check_external_data_files=True.")
    options = CheckerContext(
        registry=registry or OperatorRegistry(),
        skip_opset_compatibility_check=skip_opset_compatibility_check,
        check_custom_domain=check_custom_domain,
        check_external_data_files=check_external_data_files,
    )
    return list(_errors(model_or_path, options, full_check, verify_checksums, load_options))


def _errors(
    given: either.ModelProto | File | bytes,
    options: CheckerContext,
    full: bool,
    checksums: bool,
    load_options: dict[str, Any],
) -> Iterator[ValidationError]:
    if is_file(given):
        load_options["load_external_data"] = False
    else:
        options.model_dir = load_options.pop("data_dir", None)
        if not isinstance(given, bytes | bytearray | memoryview):
            given = ModelProto._accept(as_message(given))
    try:
        model = as_model(given, **load_options)
    except DecodeError as error:
        unreadable = UnreadableModelError(*error.args, **vars(error))
        is_empty = error.offset == error.actual == 0  # which onnx reads as a model with no fields
        unreadable.code, unreadable.path = "ir-version-missing" if is_empty else UNREADABLE, error.path or ""
        return iter([unreadable])
    return errors(_problems(model, Run.begin(options), full, checksums), model._source.name)


def _problems(model: ModelProto, run: Run, full: bool, checksums: bool) -> Problems:
    valid = True
    for problem in _model.check_model(model, run):
        valid = False
        yield problem
    run.warn(stacklevel=4)
    if checksums:
        yield from check_checksums(model, run)
    if full and valid:  # inference on a broken model would only repeat its faults
        from fastonnx.checker._inference import check_inference

        yield from check_inference(model, run.options)
