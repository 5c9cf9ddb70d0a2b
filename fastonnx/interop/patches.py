"""The functions of onnx that `install()` replaces: those for model files are here, and `apply` lists them all.

Each takes the quick way where that gives onnx's result, and leaves all else, errors included, to the original.
"""

from __future__ import annotations

import importlib
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from fastonnx._graph.skeleton import for_checker
from fastonnx._load import loading
from fastonnx._save.transfer import write_payloads
from fastonnx._schema.definitions import MAX_MESSAGE_SIZE
from fastonnx._schema.messages import ModelProto
from fastonnx._tensor.references import external_tensors
from fastonnx.errors import DecodeError
from fastonnx.interop import bridge, data_patches
from fastonnx.interop.bridge import Function, is_worth_a_skeleton, replace

onnx: Any = None  # set by apply()
_binary_serializer: Any = None  # onnx's own: a program may register another in its place


def _path_of(f: Any) -> str | None:
    if isinstance(f, str | os.PathLike):
        return os.path.abspath(f)
    return os.path.abspath(f.name) if hasattr(f, "name") else None


def _is_binary(format: str | None, f: Any) -> bool:
    registry = onnx.serialization.registry
    if format is None:
        format = registry.get_format_from_file_extension(os.path.splitext(_path_of(f) or "")[1]) or "protobuf"
    return registry.get(format) is _binary_serializer


def _read_model(file: Any) -> ModelProto:
    try:
        return loading.load_model(file, "protobuf", load_external_data=False)
    except DecodeError as error:
        if error.offset == error.actual == 0:  # to onnx, an empty file is an empty model
            return ModelProto()
        raise


def load_model(original: Function, f: Any, format: str | None = None, load_external_data: bool = True) -> Any:
    if not _is_binary(format, f):
        return original(f, format, load_external_data)
    if hasattr(f, "read"):
        model = _read_model(f)
    else:
        with open(f, "rb") as file:
            model = _read_model(file)
    if load_external_data and (path := _path_of(f)) and external_tensors(model):
        onnx.load_external_data_for_model(model, os.path.dirname(path))
    return model


def save_model(
    original: Function,
    proto: Any,
    f: Any,
    format: str | None = None,
    *,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = True,
    location: str | None = None,
    size_threshold: int = 1024,
    convert_attribute: bool = False,
) -> None:
    if isinstance(proto, bytes):
        proto = ModelProto.FromString(proto)
    if save_as_external_data:
        onnx.convert_model_to_external_data(proto, all_tensors_to_one_file, location, size_threshold, convert_attribute)
    if type(proto) is not ModelProto or not _is_binary(format, f):
        original(proto, f, format)
        return
    if (path := _path_of(f)) is not None and external_tensors(proto):
        onnx.write_external_data_tensors(proto, os.path.dirname(path))
    if (size := proto.ByteSize()) > MAX_MESSAGE_SIZE:
        raise sys.modules["google.protobuf.message"].EncodeError(
            f"Failed to serialize proto: its {size:,} bytes pass the 2 GiB limit. Use save_as_external_data=True."
        )
    pieces = proto._pieces()
    if hasattr(f, "write"):
        write_payloads(f, pieces)
    else:
        with open(f, "wb") as file:  # in place, as onnx does; a model that maps this file gets its own copy first
            write_payloads(file, pieces)


def _model_at(path: Any) -> ModelProto | None:
    """None for what only onnx's C++ code should read, or refuse."""
    if isinstance(path, str | os.PathLike) and os.path.isfile(path):  # a pipe can be read only once
        with suppress(OSError, DecodeError), open(path, "rb") as file:
            return _read_model(file)
    return None


def check_model(original: Function, model: Any, full_check: bool = False, *flags: Any, **options: Any) -> Any:
    """A model with references is checked by its path, which tells onnx their folder."""
    loaded = model if type(model) is ModelProto else _model_at(model)
    if loaded is not None and full_check:
        bridge.limit_expansion(loaded)
    if loaded is not None and (loaded is model or not external_tensors(loaded)) and is_worth_a_skeleton(loaded):
        model = for_checker(loaded)
    return original(model, full_check, *flags, **options)


def infer_shapes_path(original: Function, model_path: Any, output_path: Any = "", *flags: Any, **options: Any) -> None:
    model = _model_at(model_path) if isinstance(output_path, str | os.PathLike) else None
    if model is not None and (external_tensors(model) or is_worth_a_skeleton(model)):
        inferred = onnx.shape_inference.infer_shapes(model, *flags, **options)
        try:
            output = open(os.fspath(output_path) or model_path, "wb")  # noqa: SIM115
        except OSError:
            pass
        else:
            with output:
                return write_payloads(output, inferred._pieces())
    elif model is not None:
        bridge.limit_expansion(model)
    original(model_path, output_path, *flags, **options)


def apply(package: ModuleType) -> None:
    global onnx, _binary_serializer
    onnx, _binary_serializer = package, package.serialization.registry.get("protobuf")
    replace(onnx, load_model, "load_model", "load")
    replace(onnx, save_model, "save_model", "save")
    helper = onnx.external_data_helper
    replace(helper, data_patches.load_external_data_for_tensor, "load_external_data_for_tensor")
    replace(helper, data_patches.save_external_data, "save_external_data")
    replace(helper, data_patches.convert_model_to_external_data, "convert_model_to_external_data")
    onnx.convert_model_to_external_data = helper.convert_model_to_external_data
    replace(onnx.numpy_helper, data_patches.to_array, "to_array")
    replace(onnx.shape_inference, infer_shapes_path, "infer_shapes_path")
    replace(onnx.checker, check_model, "check_model")
    for part in "attribute", "function", "graph", "node", "sparse_tensor", "tensor":
        replace(onnx.checker, bridge.check, f"check_{part}")
    for module, crossings in bridge.CROSSINGS.items():
        for name, replacement in crossings.items():
            replace(importlib.import_module(f"onnx.{module}"), replacement, name)
