"""Our messages as onnx's."""

from __future__ import annotations

import copy
import functools
import re
from typing import Any

from fastonnx._core.message.api import Message
from fastonnx._load.extras import require
from fastonnx._schema import either
from fastonnx._schema.definitions import MAX_MESSAGE_SIZE
from fastonnx._schema.foreign import as_message
from fastonnx._schema.messages import TensorProto
from fastonnx.interop.copies import download, to_bytes

_MIN_SEPARATE_SIZE = 1 << 20


def _at(root: Any, path: str) -> Any:
    for name, index in re.findall(r"(\w+)(?:\[(\d+)\])?", path):
        root = getattr(root, name)[int(index)] if index else getattr(root, name)
    return root


def _merge(message: Message, target: Any) -> None:
    """A message that is one range of its source is parsed where it lies."""
    pieces = message._pieces()
    if len(pieces) == 1 and pieces[0].size <= MAX_MESSAGE_SIZE:
        with pieces[0] as whole:
            target.MergeFromString(memoryview(whole))
    elif type(message) is TensorProto:
        if payload := message._payload("raw_data"):
            target.raw_data = to_bytes(payload)
            message = copy.copy(message)
            message.ClearField("raw_data")
        target.MergeFromString(message.SerializeToString())
    else:
        rest, weights = copy.copy(message), []
        download(rest)
        for tensor in rest._find(TensorProto, min_size=_MIN_SEPARATE_SIZE):
            weights.append((tensor._path, copy.copy(tensor)))
            tensor.Clear()
        target.MergeFromString(rest.SerializeToString())
        for path, tensor in weights:
            _merge(tensor, _at(target, path))


def convert(message: Message, cls: Any) -> Any:
    """A message as one of protobuf's class `cls`. Weights cross one at a time, so their sum may pass 2 GiB."""
    converted = cls()
    _merge(message, converted)
    return converted


def to_onnx(message: either.Message) -> Any:
    """A copy of any message, as the class that `onnx` has for it."""
    message = as_message(message)
    onnx = require("onnx", "onnx", "to_onnx")
    cls: Any = functools.reduce(getattr, type(message).__qualname__.split("."), onnx)
    return copy.copy(message) if cls is type(message) else convert(message, cls)  # the same class after install()
