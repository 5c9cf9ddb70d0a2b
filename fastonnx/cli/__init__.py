"""The `fastonnx` command. Each subcommand is a module with `add_arguments(parser)` and `run(options) -> status`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from fastonnx.errors import FastOnnxError

COMMANDS = {
    "inspect": "summarise a model",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="fastonnx", description="Open ONNX models quickly and safely.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments and arguments[0] == name:  # import only the command that runs
            command = importlib.import_module(f"fastonnx.cli.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
    except (FastOnnxError, OSError) as error:
        print(f"fastonnx: {error}", file=sys.stderr)
        return 2
    return status
