"""`fastonnx graph`: a model's modules on one screen, or the nodes that are asked for."""

from __future__ import annotations

import argparse
import math
import shutil
import sys
from collections.abc import Iterable

import fastonnx
from fastonnx._reports.architecture import Architecture
from fastonnx._reports.blocks import LINE_WIDTH, Line
from fastonnx._reports.drawing import draw_modules, draw_nodes
from fastonnx._reports.modules import module_of
from fastonnx._reports.nodes import Nodes, node_blocks
from fastonnx._reports.text import count_text, matcher, operator_text
from fastonnx._schema.messages import ModelProto, NodeProto
from fastonnx.cli._arguments import add_model, open_structure, shown_name
from fastonnx.cli._errors import CommandError
from fastonnx.cli._printing import print_blocks, print_json, print_line

MAX_NODES = 20


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--depth", type=_positive, metavar="N", help="levels of modules (default: what fits a screen)")
    parser.add_argument("--all", action="store_true", help=f"show every module, or more than {MAX_NODES} nodes")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--dot", action="store_true", help="write a drawing for Graphviz: ... --dot | dot -Tsvg")
    form.add_argument("--json", action="store_true", help="report as JSON")
    group = parser.add_argument_group("listing nodes")
    group.add_argument(
        "pattern",
        metavar="PATTERN",
        nargs="?",
        help="part of the name of a node, of its module or of an output; * and ? are wildcards",
    )
    group.add_argument("--op", action="append", metavar="TYPE", help="nodes of this operator; may be repeated")
    group.add_argument("--around", metavar="VALUE", help="the nodes that make and read this value")
    group.add_argument("--steps", type=_positive, default=1, metavar="N", help="how far --around reaches")
    group.add_argument("--infer-shapes", action="store_true", help="add the shapes that onnx infers to those declared")


def _print_dot(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _show_modules(model: ModelProto, options: argparse.Namespace) -> None:
    depth = options.depth or (math.inf if options.all or options.json else None)
    architecture = Architecture(model, depth=depth, width=shutil.get_terminal_size((LINE_WIDTH, 0)).columns)
    if options.json:
        print_json({"model": shown_name(options.model), **architecture.to_dict()})
    elif options.dot:
        _print_dot(draw_modules(architecture))
    else:
        print_blocks(architecture._blocks())


def _chosen(nodes: Nodes, options: argparse.Namespace) -> list[NodeProto]:
    """Those that meet every condition, in the model's order."""
    chosen = list(nodes)
    if options.around is not None:
        if (near := nodes.around(options.around, options.steps)) is None:
            problem = f"The model has no value {options.around!r}"
            raise CommandError(f"{problem}. Give it as PATTERN to search the names of nodes and their outputs.")
        identities = set(map(id, near))
        chosen = [node for node in chosen if id(node) in identities]
    if options.op:
        types = {name.lower() for name in options.op}
        names = ([operator_text("", node.op_type), operator_text(node.domain, node.op_type)] for node in chosen)
        chosen = [node for node, own in zip(chosen, names, strict=True) if types & set(map(str.lower, own))]
    if options.pattern is not None:
        matches = matcher(options.pattern)
        chosen = [node for node in chosen if any(map(matches, [node.name, module_of(node), *node.output]))]
    return nodes.without_read_constants(chosen)


def _show_nodes(model: ModelProto, options: argparse.Namespace) -> None:
    nodes = Nodes(fastonnx.shape_inference.infer_shapes(model) if options.infer_shapes else model)
    if not (chosen := _chosen(nodes, options)):
        raise CommandError(f"None of the model's {count_text(len(list(nodes)), 'node')} matches.")
    if options.json:
        print_json({"model": shown_name(options.model), "nodes": list(map(nodes.facts, chosen))})
    elif options.dot:
        _print_dot(draw_nodes(nodes, chosen))
    else:
        listed = chosen if options.all else chosen[:MAX_NODES]
        for node in listed:
            print_blocks([*node_blocks(nodes.facts(node)), Line()])
        more = f"; {len(listed)} are shown (--all lists every one)" * (len(listed) < len(chosen))
        print_line(count_text(len(chosen), "node"), "bold", more)


def run(options: argparse.Namespace) -> int:
    lists_nodes = options.pattern is not None or options.op or options.around is not None
    (_show_nodes if lists_nodes else _show_modules)(open_structure(options.model, options), options)
    return 0
