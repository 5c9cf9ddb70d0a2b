"""The arguments that commands share: which model, how to open it, and `--json`."""

from __future__ import annotations

import argparse
import sys
from typing import IO, Any

import fastonnx
from fastonnx._messages import ModelProto
from fastonnx.cli._errors import CommandError

FORMATS = ("protobuf", "textproto", "json", "onnxtxt")
MODEL_HELP = "a path, a URL, or - for standard input"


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


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="report as JSON")


def load_options(options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `load`, and for whatever else takes a model's path."""
    return {name: getattr(options, name) for name in ("format", "data_dir", "offset_unit", "mmap")}


def model_file(name: str) -> str | IO[bytes]:
    """What to pass to `load` for a model argument."""
    if name != "-":
        return name
    if sys.stdin.isatty():
        raise CommandError("`-` reads a model from standard input, which is a terminal: pipe a model in.")
    # Opened by number, it has no name to be mistaken for a path.
    return open(sys.stdin.fileno(), "rb", closefd=False)


def open_model(name: str, options: argparse.Namespace, *, load_external_data: bool = True) -> ModelProto:
    return fastonnx.load(model_file(name), load_external_data=load_external_data, **load_options(options))
