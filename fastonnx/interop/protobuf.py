"""Our messages as onnx's."""

from __future__ import annotations

import copy
import functools
import re
from typing import Any

from fastonnx._extras import require
from fastonnx._message import Message
from fastonnx._messages import TensorProto
from fastonnx._walk import as_message

_MIN_SEPARATE_SIZE = 1 << 20


def _at(root: Any, path: str) -> Any:
    for name, index in re.findall(r"(\w+)(?:\[(\d+)\])?", path):
        root = getattr(root, name)[int(index)] if index else getattr(root, name)
    return root


def convert(message: Message, cls: Any) -> Any:
    """A message as one of protobuf's class `cls`. Weights cross one at a time, so their sum may pass 2 GiB."""
    pieces = message._pieces()
    if len(pieces) == 1 and pieces[0].size < 2**31:
        converted = cls.FromString(memoryview(pieces[0]))
        pieces[0].source.verify()
        return converted
    rest, weights = copy.copy(message), []
    for tensor in rest._find(TensorProto, min_size=_MIN_SEPARATE_SIZE):
        weights.append((tensor._path, copy.copy(tensor)))
        tensor.Clear()
    converted = cls.FromString(rest.SerializeToString())
    for path, tensor in weights:
        target, payload = _at(converted, path), tensor._payload("raw_data")
        if payload is not None:
            target.raw_data = tensor.raw_data
            payload.source.verify()
            tensor.ClearField("raw_data")
        target.MergeFromString(tensor.SerializeToString())
    return converted


def to_onnx(message: Message) -> Any:
    """A copy of any message, as the class that `onnx` has for it."""
    message = as_message(message)
    onnx = require("onnx", "onnx", "to_onnx")
    cls: Any = functools.reduce(getattr, type(message).__qualname__.split("."), onnx)
    return copy.copy(message) if cls is type(message) else convert(message, cls)  # the same class after install()
