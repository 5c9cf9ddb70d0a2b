"""`install()`: make `import onnx` hand out our messages. The functions that it replaces are in `patches.py`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from fastonnx._core.message.api import Message
from fastonnx._schema.definitions import ENUMS
from fastonnx._schema.messages import CLASSES
from fastonnx.errors import DecodeError, InstallError
from fastonnx.interop import onnx_schema

fastonnx = sys.modules["fastonnx"]  # for its version and enums; a lower layer may not import it
_lock = threading.Lock()
_installed = False


def _short_name(descriptor: Any) -> str:
    return str(descriptor.full_name).removeprefix("onnx.")


def _classes_in(owner: Any, descriptors: Any) -> Iterator[Any]:
    """protobuf's message classes in a module or a class, at any depth."""
    for descriptor in descriptors:
        cls = getattr(owner, descriptor.name)
        yield cls
        yield from _classes_in(cls, descriptor.nested_types)


def _extend_schema() -> None:
    extension = onnx_schema.novelties()
    if names := extension.unsupported():
        advice = "cannot hold. Upgrade fastonnx, or use the onnx of its 'onnx' extra."
    elif names := extension.too_late():
        advice = "can add only while it has made no message. Call fastonnx.install() first, or use `fastonnx run`."
    else:
        return onnx_schema.adopt(extension)
    text = f"The installed onnx has {', '.join(names)}, which fastonnx {fastonnx.__version__} {advice}"
    raise InstallError(text, names=tuple(names))


def _list_known_fields(message: Any) -> list[tuple[Any, Any]]:
    """`ListFields` where onnx's class is older than ours. The fields that it lacks are unknown ones."""
    try:
        return Message.ListFields(message)
    except KeyError:
        fields = sorted(message.DESCRIPTOR.fields, key=lambda field: field.number)
        values = [(field, getattr(message, field.name)) for field in fields]
        return [
            (field, value) for field, value in values if (value if hasattr(value, "extend") else field.name in message)
        ]


def _become(cls: Any, real: Any, base: type) -> None:
    """Give one of our classes the face of protobuf's."""
    from fastonnx.interop.protobuf import convert

    def text_format(message: Message) -> str:
        return str(convert(message, real))

    cls.__bases__ = (Message, base)
    cls.__module__ = real.__module__  # so a pickle loads wherever onnx does
    cls.__str__ = cls.__repr__ = text_format
    if cls.DESCRIPTOR.fields_by_name.keys() - set(real.DESCRIPTOR.fields_by_name):
        cls.ListFields = _list_known_fields
    cls.DESCRIPTOR = real.DESCRIPTOR
    for enum in real.DESCRIPTOR.enum_types:
        setattr(cls, enum.name, getattr(real, enum.name))
        for label in ENUMS[_short_name(enum)].keys() - set(enum.values_by_name):
            delattr(cls, label)  # programs ask hasattr(TensorProto, "INT2") to learn what their onnx can do


def _swap_classes(classes: list[Any], modules: list[ModuleType]) -> None:
    protobuf = importlib.import_module("google.protobuf.message")
    for real in classes:
        _become(CLASSES[_short_name(real.DESCRIPTOR)], real, protobuf.Message)
    for module in modules:
        for name in module.DESCRIPTOR.message_types_by_name:
            setattr(module, name, CLASSES[name])
        for name in module.DESCRIPTOR.enum_types_by_name:
            setattr(fastonnx, name, getattr(module, name))
    DecodeError.__bases__ += (protobuf.DecodeError,)


def _empty_onnx() -> ModuleType:
    spec = importlib.util.find_spec("onnx")
    if spec is None or spec.loader is None or spec.origin is None:
        raise ModuleNotFoundError(
            "install() needs the 'onnx' package: install fastonnx with its 'onnx' extra.", name="onnx"
        )
    onnx = sys.modules["onnx"] = importlib.util.module_from_spec(spec)
    return onnx


def _import_onnx(onnx: Any) -> None:
    """Import onnx's generated modules alone, put our classes into them, and then let the package import them."""
    try:
        modules = onnx_schema.generated_modules()
        classes = [cls for each in modules for cls in _classes_in(each, each.DESCRIPTOR.message_types_by_name.values())]
        _extend_schema()
        _swap_classes(classes, modules)
        onnx.__loader__.exec_module(onnx)
    except BaseException:
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnx"]:
            del sys.modules[name]
        raise


def _install(onnx: ModuleType) -> None:
    global _installed
    _import_onnx(onnx)
    from fastonnx.interop import ir_patches, patches  # only now: the schema can grow until a module makes a message

    patches.apply(onnx)
    ir_patches.apply()
    _installed = True


def install_into(onnx: Any) -> None:
    """`install()` for an import that is under way: `onnx` is the package before its code has run."""
    with _lock:
        if _installed:  # the program has dropped onnx from sys.modules, and imports it again
            onnx.__loader__.exec_module(onnx)
        else:
            _install(onnx)


def install() -> None:
    """From now on, `import onnx` gives fastonnx's messages, lazy loading and streaming saves. Safe to repeat.

    Raises InstallError, and changes nothing, if onnx is already imported or has fields that cannot be added.
    """
    with _lock:
        if _installed:
            return
        if sys.modules.get("onnx") is not None:
            raise InstallError(
                "onnx is already imported, so its classes are in use. Call fastonnx.install() before anything "
                "imports onnx, or start the program with `fastonnx run`."
            )
        _install(_empty_onnx())
