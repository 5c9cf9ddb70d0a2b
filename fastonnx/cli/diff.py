"""`fastonnx diff`: what changed between two models. The status is 0 if nothing did, and 1 otherwise."""

from __future__ import annotations

import argparse
import math

from fastonnx._load.progress import progress
from fastonnx._reports.difference import Difference
from fastonnx.cli._arguments import MODEL_HELP, add_json, add_load_options, open_model
from fastonnx.cli._errors import CommandError
from fastonnx.cli._printing import print_blocks, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="A", help=MODEL_HELP)
    parser.add_argument("new", metavar="B", help="the model to compare it with")
    parser.add_argument("--all", action="store_true", help="list every change, with renames and exporter metadata")
    add_json(parser)
    add_load_options(parser)


def _json_number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those become "nan", "inf" and "-inf"."""
    return value if value is None or math.isfinite(value) else str(value)


def run(options: argparse.Namespace) -> int:
    if options.old == options.new == "-":
        raise CommandError("Only one of the models can come from standard input.")
    old, new = open_model(options.old, options), open_model(options.new, options)
    with progress("Comparing weights", old.ByteSize()) as advance:
        difference = Difference(old, new, options.all, advance)
    if options.json:
        rows = [
            {**change._asdict(), "max_abs_diff": _json_number(change.max_abs_diff)} for change in difference.changes
        ]
        counted = {"renames": difference.renames, "exporter_metadata": difference.exporter_metadata}
        print_json({"equal": not difference, "changes": rows, **counted})
    else:
        print_blocks(difference._blocks())
    return 1 if difference else 0
