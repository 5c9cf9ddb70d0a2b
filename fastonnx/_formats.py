"""The text formats, through onnx's own parsers and printers."""

from __future__ import annotations

import os
from typing import Any

from fastonnx._extras import require
from fastonnx._message import Message
from fastonnx.errors import DecodeError

BINARY = "protobuf"
_EXTENSIONS = {
    **dict.fromkeys((".txtpb", ".textproto", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}
_TEXT_ENDINGS = tuple(_EXTENSIONS)


def format_of(name: str | None) -> str:
    if name is None or not name.endswith(_TEXT_ENDINGS):
        return BINARY
    return _EXTENSIONS.get(os.path.splitext(name)[1], BINARY)


def _serializer(format: str) -> Any:
    return require("onnx", "onnx", f"The {format!r} format").serialization.registry.get(format)


def _onnx_class(cls: type[Message]) -> Any:
    return getattr(require("onnx", "onnx", "A text format"), cls.__name__)


def text_to_binary(text: bytes | str, cls: type[Message], format: str, name: str | None) -> bytes:
    serializer = _serializer(format)
    try:
        decoded = text if isinstance(text, str) else text.decode("utf-8-sig")
        binary: bytes = serializer.deserialize_proto(decoded, _onnx_class(cls)()).SerializeToString()
    except Exception as error:  # each parser has errors of its own
        subject = "The text" if name is None else repr(name)
        raise DecodeError(f"{subject} is not a {cls.__name__} in {format} form: {str(error)!r}", file=name) from error
    return binary


def to_text(message: Message, format: str) -> bytes:
    serializer = _serializer(format)
    text: bytes = serializer.serialize_proto(_onnx_class(type(message)).FromString(message.SerializeToString()))
    return text
