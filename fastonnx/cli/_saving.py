"""How `convert` and `extract` write a model: the options for its layout, the progress bar, and the report."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from contextlib import ExitStack
from typing import IO, Any

from fastonnx._core.storage.source import Source
from fastonnx._graph.context_binaries import context_binaries
from fastonnx._load.progress import Advance, progress
from fastonnx._reports.data_files import folder_beside
from fastonnx._reports.text import count_text, size_text
from fastonnx._save import save_message
from fastonnx._save.plan import Options
from fastonnx._schema.messages import ModelProto, TensorProto
from fastonnx._tensor.bulk import read_ahead
from fastonnx._tensor.folders import open_data_file
from fastonnx.cli._arguments import FORMATS, add_json, byte_size
from fastonnx.cli._errors import CommandError
from fastonnx.cli._printing import print_json, print_line
from fastonnx.errors import ExternalDataError

MAX_FILES_LISTED = 8


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="a path, or - for standard output")
    add_json(parser)
    group = parser.add_argument_group("writing the model (by default inline, unless that would pass 2 GiB)")
    layout = group.add_mutually_exclusive_group()
    layout.add_argument("--inline", action="store_true", help="one file, whatever its size")
    layout.add_argument("--external", action="store_true", help="weights in one data file")
    layout.add_argument("--shard-size", type=byte_size, metavar="SIZE", help="weights in files of at most this size")
    layout.add_argument("--file-per-tensor", action="store_true", help="each weight in a file of its own")
    group.add_argument("--location", metavar="NAME", help="the data file's name (default: OUT.data)")
    group.add_argument("--min-size", type=byte_size, default=1024, metavar="SIZE", help="smaller tensors stay inline")
    group.add_argument("--align", action="store_true", help="put inline weights on the alignment of their elements")
    group.add_argument("--to", choices=FORMATS, help="the form to write (default: by the extension)")


def _companions(model: ModelProto, options: argparse.Namespace) -> dict[str, Source]:
    """The EPContext binaries that go along. The rule on which files a model may name holds for them too."""
    found = {}
    for location in context_binaries(model):
        folder = folder_beside(options.model, vars(options))
        try:
            if folder is not None and options.output != "-":
                found[location] = open_data_file(folder, location, TensorProto(name="ep_cache_context"))
        except ExternalDataError as error:
            if error.code != "external-data-file-missing":
                raise
        if location not in found:
            warnings.warn(
                f"The model needs the EPContext binary {location!r} beside it, which was not copied.", stacklevel=1
            )
    return found


def _save_options(model: ModelProto, options: argparse.Namespace) -> Options:
    if options.location and (options.inline or options.file_per_tensor):
        raise CommandError("--location goes with --external or --shard-size.")
    external = options.external or options.file_per_tensor or options.shard_size is not None or options.location
    return Options(
        save_as_external_data=True if external else False if options.inline else None,
        all_tensors_to_one_file=not options.file_per_tensor,
        location=options.location,
        size_threshold=options.min_size,
        convert_attribute=True,  # some exporters keep every weight in a Constant
        align=options.align,
        max_shard_size=options.shard_size,
        companions=_companions(model, options),
    )


def _standard_output(options: argparse.Namespace) -> IO[bytes]:
    if options.json:
        raise CommandError("--json and the model cannot both go to standard output.")
    if sys.stdout.isatty():  # even the text forms pass control characters on
        raise CommandError("`-` writes the model to standard output, which is a terminal: redirect or pipe it.")
    return open(sys.stdout.fileno(), "wb", closefd=False)


def _write(model: ModelProto, options: argparse.Namespace) -> list[str]:
    with ExitStack() as stack:
        label = f"Writing {os.path.basename(options.output)!r}"
        target = stack.enter_context(_standard_output(options)) if options.output == "-" else options.output

        def begin(total: int) -> Advance:
            advance = stack.enter_context(progress(label, total))
            read_ahead(model._pieces())
            return advance

        plan = save_message(model, target, options.to, _save_options(model, options), begin)
    return [file.path for file in plan.files]


def save_and_report(model: ModelProto, options: argparse.Namespace, summary: str = "", **facts: Any) -> None:
    data_files = _write(model, options)
    if options.output == "-" or not os.path.isfile(options.output) or options.output.startswith("/dev/"):
        return  # the model itself may be what is on standard output
    folder = os.path.dirname(options.output)
    locations = [os.path.relpath(path, os.path.realpath(folder)) for path in data_files]
    paths = [options.output, *(os.path.join(folder, location) for location in locations)]
    files = [(path, os.path.getsize(path)) for path in paths]
    if options.json:
        print_json({**facts, "files": [{"path": path, "bytes": size} for path, size in files]})
        return
    if summary:
        print_line(summary)
    for path, size in files[:MAX_FILES_LISTED]:
        print_line(f"Wrote {path} ({size_text(size)})")
    if rest := files[MAX_FILES_LISTED:]:
        print_line(f"and {count_text(len(rest), 'more data file')} ({size_text(sum(size for _, size in rest))})")
