"""onnx's Python modules under fastonnx's name, such as `fastonnx.compose`.

Such a module is onnx's source file, run once more with an `import` that gives fastonnx wherever it says onnx. So it
works on our messages, checker and arrays with nothing to convert, and the real `onnx` stays as it is. The few modules
that cannot run twice are shown through `translation.py`.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import os
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

import onnx

from fastonnx._schema import messages
from fastonnx.interop import bridge, onnx_schema, translation
from fastonnx.interop.onnx_only import COUNTERPART

_COMPILED = "onnx_cpp2py_export"
_SHARED = ("defs", "serialization")  # they hold the registries of operators and formats, of which there is one each
_INTERNAL = ("reference.", "backend.test.")  # these need no wrappers: a public function has converted their arguments

onnx_schema.adopt(onnx_schema.novelties())


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if level == 0 and name.partition(".")[0] == "onnx":
        name = "fastonnx" + name.removeprefix("onnx")
    return builtins.__import__(name, globals, locals, fromlist, level)


def _name_in_onnx(name: str) -> str:
    return name.removeprefix("fastonnx.").removeprefix(COUNTERPART)


def _let_take_theirs(owner: Any, module: str) -> None:
    """Wrap the public functions and methods that a module defines. A deprecated one must see its caller, to warn it."""
    for name, value in list(vars(owner).items()):
        if getattr(value, "__module__", None) != module or (name.startswith("_") and name != "__init__"):
            continue
        if isinstance(value, type):
            _let_take_theirs(value, module)
        elif isinstance(value, FunctionType) and not hasattr(value, "__deprecated__"):
            setattr(owner, name, translation.taking_theirs(value))


def _check_container(original: bridge.Function, container: Any) -> None:
    """Only onnx's checker knows that a container's references lead to memory."""
    if container.model_proto is not None:
        bridge.check(counterpart("checker").check_model, container.model_proto)


class _Rerun(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        module.__builtins__ = {**vars(builtins), "__import__": _import}
        super().exec_module(module)
        name = _name_in_onnx(module.__name__)
        for function, crossing in bridge.CROSSINGS.get(name, {}).items():
            bridge.replace(module, crossing, function)
        if name == "model_container":
            bridge.replace(module.ModelContainer, _check_container, "check_model")
        if name == "reference.reference_evaluator" or not name.startswith(_INTERNAL):
            _let_take_theirs(module, module.__name__)


class _Shown(Loader):
    """The loader of a module that only shows onnx's."""

    def exec_module(self, module: Any) -> None:
        name = _name_in_onnx(module.__name__)
        real = importlib.import_module(f"onnx.{name}")
        public = {key: value for key, value in vars(real).items() if not key.startswith("_")}
        if name == _COMPILED:  # it takes and gives bytes
            parts = {f"{module.__name__}.{key}": value for key, value in public.items() if type(value) is ModuleType}
            sys.modules.update({module.__name__: real, **parts})
        elif name in _SHARED:
            vars(module).update({key: translation.shown(value) for key, value in public.items()})
        else:
            vars(module).update(public, **{key: getattr(messages, key) for key in messages.__all__ if key in public})


def find_spec(name: str) -> ModuleSpec | None:
    inner = _name_in_onnx(name)
    if inner in (_COMPILED, *_SHARED, *onnx_schema.GENERATED):
        return ModuleSpec(name, _Shown())
    stem = os.path.join(os.path.dirname(onnx.__file__), *inner.split("."))
    for path in os.path.join(stem, "__init__.py"), f"{stem}.py":
        if os.path.isfile(path):
            return importlib.util.spec_from_file_location(name, path, loader=_Rerun(name, path))
    return None


@functools.cache
def counterpart(module: str) -> Any:
    """onnx's module of the same name as one of ours, working on our messages."""
    return importlib.import_module(f"fastonnx.{COUNTERPART}{module}")


def attribute(module: str, name: str) -> Any:
    """What onnx's module, or the package itself, has under a name. Raises KeyError if it has nothing."""
    if module:
        return vars(counterpart(module))[name]
    if name in messages.__all__:  # a newer onnx's, which was added just now
        return getattr(messages, name)
    if name == "write_external_data_tensors":
        return attribute("external_data_helper", name)
    return {key: getattr(onnx, key) for key in getattr(onnx, "__all__", ())}[name]
