"""`fastonnx inspect`: prints a model's summary."""

from __future__ import annotations

import argparse

from fastonnx._reports.facts import facts_of
from fastonnx._reports.summary import Summary
from fastonnx.cli._arguments import add_json, add_model, load_options, open_structure, shown_name
from fastonnx.cli._errors import describe
from fastonnx.cli._printing import print_blocks, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--all", action="store_true", help="fold nothing, and cut no list or value short")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    model, name = open_structure(options.model, options), shown_name(options.model)
    facts = facts_of(model, options.model, load_options(options), describe)
    if options.json:
        print_json({"model": name, **facts})
    else:
        print_blocks(Summary(facts, "standard input" if options.model == "-" else name, all=options.all)._blocks())
    return 0
