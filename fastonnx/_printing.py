"""`str` (protobuf's text format) and a `repr` that stays short at any size."""

from __future__ import annotations

import codecs
import reprlib
from typing import Any

import numpy as np

from fastonnx._descriptors import FieldDescriptor
from fastonnx._message import Message

_NAMED = {ord("\n"): r"\n", ord("\r"): r"\r", ord("\t"): r"\t", ord('"'): r"\"", ord("'"): r"\'", ord("\\"): r"\\"}
_CONTROLS = {code: f"\\{code:03o}" for code in (*range(0x20), 0x7F)} | _NAMED
_BYTE_ESCAPES = _CONTROLS | {code: f"\\{code:03o}" for code in range(0x80, 0x100)}
# Bytes that are not UTF-8 arrive as surrogates. C1 controls are escaped too, since terminals obey them.
_TEXT_ESCAPES = (
    _CONTROLS
    | {0xDC00 + code: f"\\{code:03o}" for code in range(0x80, 0x100)}
    | {code: f"\\302\\{code:03o}" for code in range(0x80, 0xA0)}
)
_SHOWN_ITEMS = 6


def _real(value: float, single: bool) -> str:
    short = f"{value:.{6 if single else 15}g}"
    with np.errstate(over="ignore"):
        exact = float(np.float32(short)) == value if single else float(short) == value
    return short if exact else f"{value:.{9 if single else 17}g}"


def _scalar(field: FieldDescriptor, value: Any) -> str:
    if field.type == field.TYPE_BYTES:
        return f'"{codecs.latin_1_decode(value)[0].translate(_BYTE_ESCAPES)}"'
    if field.type == field.TYPE_STRING:
        text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
        return f'"{text.translate(_TEXT_ESCAPES)}"'
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    if isinstance(value, float):
        return _real(value, single=field.type == field.TYPE_FLOAT)
    return str(value)


def _add_lines(message: Message, indent: str, lines: list[str]) -> None:
    for field, value in message.ListFields():
        for item in value if field.is_repeated else (value,):
            if field.type == field.TYPE_MESSAGE:
                lines.append(f"{indent}{field.name} {{\n")
                _add_lines(item, indent + "  ", lines)
                lines.append(f"{indent}}}\n")
            else:
                lines.append(f"{indent}{field.name}: {_scalar(field, item)}\n")


def text_format(message: Message) -> str:
    lines: list[str] = []
    _add_lines(message, "", lines)
    return "".join(lines)


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def _summary(message: Message, field: FieldDescriptor, depth: int) -> str | None:
    if not field.is_repeated and not message.HasField(field.name):
        return None
    if field.type == field.TYPE_BYTES and not field.is_repeated:
        size = len(message._payload(field.name) or b"")
        if size > 32:
            return f"<{size:,} bytes>"
    value = getattr(message, field.name)
    if field.is_repeated:
        if field.type in (field.TYPE_MESSAGE, field.TYPE_BYTES) or len(value) > _SHOWN_ITEMS:
            return f"<{len(value):,} items>" if value else None
        return _brief.repr(value[:]) if value else None
    if field.type == field.TYPE_MESSAGE:
        return short_repr(value, depth - 1) if depth else f"{type(value).__qualname__}(...)"
    return _scalar(field, value) if field.enum_type else _brief.repr(value)


def short_repr(message: Message, depth: int = 3) -> str:
    summaries = ((field.name, _summary(message, field, depth)) for field in message.DESCRIPTOR.fields)
    return f"{type(message).__qualname__}({', '.join(f'{name}={text}' for name, text in summaries if text)})"
