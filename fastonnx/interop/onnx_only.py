"""Noticing that code reaches for a name that only `onnx` has. Only then are `forwarding.py` and `onnx` imported."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_FORWARDING = "fastonnx.interop.forwarding"
_ADVICE = "comes from the 'onnx' package: install fastonnx with its 'onnx' extra."
COUNTERPART = "_onnx_"  # fastonnx._onnx_helper is onnx's own helper, since fastonnx.helper is ours


def onnx_folder() -> str | None:
    import importlib.util

    spec = importlib.util.find_spec("onnx")
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def has_module(folder: str, name: str, suffix: str = ".py") -> bool:
    return any(os.path.isfile(os.path.join(folder, path + suffix)) for path in (name, f"{name}/__init__"))


def _is_onnx_module(name: str) -> bool:
    if has_module(_PACKAGE, name):
        return False
    if has_module(_PACKAGE, name, ".pyi") and not onnx_folder():
        raise ModuleNotFoundError(f"fastonnx.{name} {_ADVICE}", name="onnx")
    folder = onnx_folder()
    return folder is not None and (has_module(folder, name.removeprefix(COUNTERPART)) or name == "onnx_cpp2py_export")


def _may_be_in_onnx(module: str, name: str) -> bool:
    """Tools probe modules for private names, and `from fastonnx import x` probes for x: neither should import onnx."""
    if name.startswith("_"):
        return module != "fastonnx" and not name.startswith("__") and _FORWARDING in sys.modules
    return module != "fastonnx" or name[:1].isupper() or name == "write_external_data_tensors"


def forward(module: str, name: str) -> Any:
    """What onnx has under a name that one of our modules lacks. Only that module's `__getattr__` may call this."""
    message = f"module {module!r} has no attribute {name!r}"
    try:
        if module == "fastonnx" and name.isidentifier() and not name.startswith("_") and _is_onnx_module(name):
            return importlib.import_module(f"fastonnx.{name}")
        if not _may_be_in_onnx(module, name):
            raise AttributeError(message)
        if onnx_folder():
            try:
                value = importlib.import_module(_FORWARDING).attribute(module.partition(".")[2], name)
            except LookupError:
                raise AttributeError(message) from None
            setattr(sys.modules[module], name, value)
            return value
        message += f". If onnx has that name, it {_ADVICE}"
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        message = str(error)
    import opcode

    # `from module import name` would replace an AttributeError, and the advice with it.
    frame = sys._getframe(1).f_back
    if frame is not None and frame.f_code.co_code[frame.f_lasti] == opcode.opmap["IMPORT_FROM"]:
        raise ImportError(message, name=module)
    raise AttributeError(message)


def forwarder(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that shares its name with one of onnx's."""
    return lambda name: forward(module, name)


class OnnxModules:
    """Finds `fastonnx.compose` and its like. It comes first, or a folder of stubs would pass for a package."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        package, _, inner = name.partition(".")
        if package == "fastonnx" and inner and _is_onnx_module(inner.partition(".")[0]):
            return importlib.import_module(_FORWARDING).find_spec(name)
        return None


sys.meta_path.insert(0, OnnxModules)
