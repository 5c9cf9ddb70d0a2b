"""An exception as one line for a person at a terminal."""

from __future__ import annotations

import re

from fastonnx.errors import FastOnnxError

# The library's advice names its keyword arguments. Quoted text comes from the user or a file, and is left alone.
_KEYWORD = re.compile(
    r"""\b(format|data_dir|offset_unit|storage_options)=(?:'(\w+)')?|save_as_external_data=False"""
    r"""|(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
)


class CommandError(Exception):
    """The command cannot do what was asked. The message is the whole report."""


def _as_option(match: re.Match[str]) -> str:
    if match[0] == "save_as_external_data=False":
        return "--inline"
    return f"--{match[1].replace('_', '-')} {match[2] or ''}".rstrip() if match[1] else match[0]


def describe(error: Exception) -> str:
    if isinstance(error, FastOnnxError):
        return _KEYWORD.sub(_as_option, str(error))
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename is None else f"{error.filename!r}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    if isinstance(error, CommandError | OSError | ImportError | ValueError):
        return str(error)
    return f"{type(error).__name__}: {error} (set FASTONNX_TRACEBACK=1 to see where)"
