"""The arguments that commands share: which model, how to open it, and `--json`."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import stat
import sys
from contextlib import nullcontext, suppress
from typing import IO, Any

import fastonnx
from fastonnx._load.lookalikes import refuse_other_message
from fastonnx._load.remote.urls import is_url, shown
from fastonnx._load.text_formats import BINARY, format_of
from fastonnx._schema.messages import ModelProto
from fastonnx._tensor.locate import references_in
from fastonnx._tensor.origins import folder_of, no_folder
from fastonnx.cli._errors import CommandError

FORMATS = ("protobuf", "textproto", "json", "onnxtxt")
MODEL_HELP = "a path, a URL, or - for standard input"
_PIECE_SIZE = 1 << 20


def _json_object(text: str) -> dict[str, Any]:
    import json

    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise argparse.ArgumentTypeError('expected a JSON object, such as {"anon": true}')  # the text may hold a secret


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 4096, 500MB or 2GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def add_model(parser: argparse.ArgumentParser, metavar: str = "MODEL") -> None:
    """`options.model`, and load's options."""
    parser.add_argument("model", metavar=metavar, help=MODEL_HELP)
    add_load_options(parser)


def add_load_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("opening a model")
    group.add_argument("--format", choices=FORMATS, help="the form it is in (default: by its extension)")
    group.add_argument("--data-dir", metavar="FOLDER", help="where its external data is (default: beside it)")
    group.add_argument("--offset-unit", choices=("bytes", "pages"), help="what its external offsets count")
    group.add_argument("--no-mmap", dest="mmap", action="store_false", help="read files instead of mapping them")
    group.add_argument("--storage-options", type=_json_object, metavar="JSON", help="for a URL's fsspec file system")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="report as JSON")


def load_options(options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `load`, and for whatever else takes a model's path."""
    return {name: getattr(options, name) for name in ("format", "data_dir", "offset_unit", "mmap", "storage_options")}


def shown_name(name: str) -> str:
    """A model argument for a report: a URL loses its credentials."""
    return shown(name) if is_url(name) else name


def _is_pipe(name: str) -> bool:
    with suppress(OSError, ValueError):  # load says what is wrong
        mode = os.stat(sys.stdin.fileno() if name == "-" else name).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return False


def _opened(name: str) -> IO[bytes]:
    """Standard input is opened by number, so that it has no name to be mistaken for a path."""
    return open(sys.stdin.fileno(), "rb", closefd=False) if name == "-" else open(name, "rb")


def _spooled(pipe: IO[bytes]) -> IO[bytes]:
    """A temporary file can be mapped, so that a model from a pipe takes no more memory than any other."""
    import tempfile

    with pipe, tempfile.TemporaryFile() as spool:
        shutil.copyfileobj(pipe, spool, _PIECE_SIZE)
        spool.seek(0)
        return open(os.dup(spool.fileno()), "rb")


def model_file(name: str) -> str | IO[bytes]:
    """What to pass to `load` for a model argument."""
    if name == "-" and sys.stdin.isatty():
        raise CommandError("`-` reads a model from standard input, which is a terminal: pipe a model in.")
    if _is_pipe(name) and format_of(name) == BINARY:
        return _spooled(_opened(name))
    return _opened(name) if name == "-" else name


def _load(name: str, options: argparse.Namespace, load_external_data: bool) -> ModelProto:
    file = model_file(name)
    with nullcontext() if isinstance(file, str) else file:
        return fastonnx.load(file, load_external_data=load_external_data, **load_options(options))


def open_model(name: str, options: argparse.Namespace, *, load_external_data: bool = True) -> ModelProto:
    """For a command that reads weights."""
    model = _load(name, options, load_external_data)
    for tensor in references_in(model):  # before any output is begun
        if folder_of(tensor) is None:
            raise no_folder(tensor)
    return model


def open_structure(name: str, options: argparse.Namespace) -> ModelProto:
    """For a command that reads none. External tensors stay references, and a pipe's payloads are dropped."""
    if _is_pipe(name) and (options.format or format_of(name)) == BINARY:
        from fastonnx._load.streaming import load_structure

        others = {key: value for key, value in load_options(options).items() if key not in ("format", "mmap")}
        with _opened(name) as pipe:
            model = load_structure(pipe, **others)
        refuse_other_message(model)
        return model
    return _load(name, options, load_external_data=False)
