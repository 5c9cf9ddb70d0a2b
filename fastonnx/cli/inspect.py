"""`fastonnx inspect`: versions, inputs and outputs, operators and weights."""

from __future__ import annotations

import argparse
from collections import Counter

import fastonnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")


def run(options: argparse.Namespace) -> int:
    model = fastonnx.load(options.model, load_external_data=False)
    print(repr(model))
    for op_type, count in Counter(node.op_type for node in fastonnx.iter_nodes(model)).most_common():
        print(f"{count:8} {op_type!r}")
    return 0
