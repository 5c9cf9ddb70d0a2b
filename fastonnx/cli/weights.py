"""`fastonnx weights`: list a model's weights, with their statistics, or export them."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator
from typing import Any

import fastonnx
from fastonnx._graph.holders import type_name
from fastonnx._load.progress import progress
from fastonnx._reports.blocks import Column, Table
from fastonnx._reports.inventory import Naming
from fastonnx._reports.modules import MAX_NAME
from fastonnx._reports.numbers import statistics
from fastonnx._reports.text import as_text, count_text, matcher, number_text, shape_text, size_text
from fastonnx._schema.messages import ModelProto
from fastonnx._tensor.folders import LocalFolder
from fastonnx._tensor.references import locations_in
from fastonnx._weights.owned import prefetch
from fastonnx._weights.portable import file_of
from fastonnx._weights.ref import WeightRef
from fastonnx._weights.source_names import Sources
from fastonnx.cli._arguments import add_json, add_model, byte_size, open_model, open_structure
from fastonnx.cli._errors import CommandError
from fastonnx.cli._printing import print_blocks, print_json, print_line
from fastonnx.errors import ExternalDataError

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "pattern",
        metavar="PATTERN",
        nargs="?",
        help="part of the name of a weight, of its source or module, or of a node that uses it; * and ? are wildcards",
    )
    parser.add_argument("--min-size", type=byte_size, metavar="SIZE", help="leave out smaller weights, such as 1kB")
    parser.add_argument("--sort", choices=("size", "name"), help="the largest first, or by (source) name")
    parser.add_argument("--stats", action="store_true", help="add min, max, mean, and the counts of NaN and Inf")
    parser.add_argument("-o", "--output", metavar="FILE", help="export to a .safetensors or .npz file")
    parser.add_argument("--source-names", action="store_true", help="export the source module's state dict")
    parser.add_argument("--skip-unsupported", action="store_true", help="leave out what that file cannot hold")
    add_json(parser)


def _chosen(weights: fastonnx.Weights, naming: Naming, options: argparse.Namespace) -> list[WeightRef]:
    refs, conditions = weights.refs(), []
    if options.pattern is not None:
        matches = matcher(options.pattern)
        refs = [ref for ref in refs if any(map(matches, _names(ref, naming)))]
        conditions.append(f"matches {options.pattern!r}")
    if options.min_size:
        refs = [ref for ref in refs if ref.stored_bytes >= options.min_size]
        conditions.append(f"has {size_text(options.min_size)} or more")
    if conditions and not refs:
        raise CommandError(f"None of the model's {count_text(len(weights), 'weight')} {' and '.join(conditions)}.")
    if options.sort == "size":
        refs.sort(key=lambda ref: -ref.stored_bytes)
    elif options.sort == "name":
        refs.sort(key=lambda ref: _in_natural_order(naming.source_name(ref) or ref.name))
    return refs


def _names(ref: WeightRef, naming: Naming) -> Iterator[str]:
    """Everything that a weight can be found by."""
    yield from (ref.name, naming.source_name(ref) or "", naming.group(ref, naming.reader(ref)))
    yield from (user.name[:MAX_NAME] for user in ref.users)


def _in_natural_order(name: str) -> list[str]:
    """So that `layers.2` comes before `layers.10`."""
    return [part.zfill(20) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def _row(ref: WeightRef, naming: Naming) -> Row:
    source = naming.sources.get(ref.name)
    try:
        (file, offset), available = ref._place(), True
    except ExternalDataError as error:
        file, offset, available = error.file, None, False
    return {
        "name": ref.name,
        "source_name": source and source.name,
        "transposed": bool(source and source.transposed),
        "type": type_name(ref.data_type),
        "shape": ref.shape,
        "bytes": ref.stored_bytes,
        "kind": ref.kind,
        "path": ref.path,
        "file": file,
        "offset": offset,
        "available": available,
        # One node's name can stand beside thousands of weights.
        "users": [{"op_type": op_type[:MAX_NAME], "name": name[:MAX_NAME]} for op_type, name in ref.users],
    }


def _place_text(row: Row, own_file: str | None) -> str:
    name = os.path.basename(row["file"] or "")
    if not row["available"]:
        return f"{name} (unavailable)".lstrip()
    if row["file"] not in (None, own_file):
        return name if row["offset"] is None else f"{name} @{row['offset']}"
    inside = "" if row["path"].count(".") == 1 and row["path"].startswith("graph.") else " (nested)"
    return f"{row['kind'].replace('_', ' ')}{inside}"


def _user_text(users: list[Row]) -> str:
    if not users:
        return "-"
    return f"{as_text(users[0]['op_type'])} {as_text(users[0]['name'])}".rstrip() + (", ..." if users[1:] else "")


def _source_text(row: Row) -> str:
    """Nothing where the exporter kept the name and the layout."""
    if row["transposed"]:
        return f"{row['source_name']}.T"
    return "" if row["source_name"] in (None, row["name"]) else str(row["source_name"])


def _print_rows(rows: list[Row], own_file: str | None, with_statistics: bool) -> None:
    columns = [Column("Name", "cyan", folds=True), Column("Type"), Column("Shape"), Column("Size", right=True)]
    cells = [[row["name"], row["type"], shape_text(row["shape"]), size_text(row["bytes"])] for row in rows]
    if any(sources := list(map(_source_text, rows))):
        columns.insert(1, Column("Source name", "cyan", folds=True))
        for line, source in zip(cells, sources, strict=True):
            line.insert(1, source)
    if with_statistics:
        columns += [Column(title, right=True) for title in ("Min", "Max", "Mean", "NaN", "Inf")]
        for line, row in zip(cells, rows, strict=True):
            line += map(number_text, row["stats"].values() if row["stats"] else [None] * 5)
    columns += [Column("Place", "dim"), Column("Used by", "dim", folds=True)]
    for line, row in zip(cells, rows, strict=True):
        line += _place_text(row, own_file), _user_text(row["users"])
    print_blocks([Table(columns, cells, stacks=True)])
    print_line(f"{count_text(len(rows), 'weight')}, {size_text(sum(row['bytes'] for row in rows))}", "bold")
    if flawed := sum(bool(stats["nan"] or stats["inf"]) for row in rows if (stats := row.get("stats"))):
        print_line(f"{count_text(flawed, 'weight')} with NaN or Inf", "bold red")


def _refuse_own_file(model: ModelProto, path: str) -> None:
    """Some models keep their external data in a .safetensors file."""
    folder = model._source.origin and model._source.origin.folder
    files = [os.path.join(folder.path, name) for name in locations_in(model)] if type(folder) is LocalFolder else []
    if os.path.realpath(path) in map(os.path.realpath, [*files, model._source.name or ""]):
        raise CommandError(f"{path!r} is one of the model's own files. Export to another.")


def _export(weights: fastonnx.Weights, refs: list[WeightRef], options: argparse.Namespace) -> Row:
    from fastonnx.cli._export import EXTENSIONS, Entry, can_hold, export, key_in, type_in

    path = options.output
    if not path.lower().endswith(EXTENSIONS):
        raise CommandError(f"--output takes a name that ends in {' or '.join(EXTENSIONS)}, not {path!r}.")
    _refuse_own_file(weights.model, path)
    if options.source_names:
        chosen = {ref.name: ref for ref in refs}
        entries = [Entry(chosen[use.key], name, use.transposed) for name, use in Sources(weights).to_read(chosen)]
    else:
        entries = [Entry(ref, ref.name) for ref in refs]
    skipped = {entry.ref.name: entry.ref for entry in entries if not can_hold(path, entry)}
    for ref in skipped.values():
        if not options.skip_unsupported:
            problem = f"{path!r} cannot hold the {type_name(ref.data_type)} weight {ref.name[:200]!r}"
            raise CommandError(f"{problem}. Pass --skip-unsupported to export the others.")
    entries = [entry for entry in entries if entry.ref.name not in skipped]
    prefetch(entry.ref for entry in entries)
    export(entries, path)
    return {
        "file": path,
        "weights": len(entries),
        "bytes": os.path.getsize(path),
        "source_names": {ref.name: name for ref, name, _ in entries if name != ref.name},
        "transposed": [entry.name for entry in entries if entry.transposed],
        "renamed": {name: key for _, name, _ in entries if (key := key_in(path, name)) != name},
        "widened": {name: dtype.name for ref, name, _ in entries if (dtype := type_in(path, ref)) != ref.dtype},
        "skipped": list(skipped),
    }


def _print_export(report: Row) -> None:
    print_line(f"Wrote {count_text(report['weights'], 'weight')} to {report['file']} ({size_text(report['bytes'])})")
    changes = {"source_names": "under a source name", "renamed": "under an escaped name", "widened": "in a wider type"}
    for key, what in changes.items():
        if report[key]:
            name, changed = next(iter(report[key].items()))
            print_line(f"{len(report[key]):,} {what}, such as {name} as {changed}", "dim")
    if report["transposed"]:
        print_line(f"{len(report['transposed']):,} transposed, as the source has them", "dim")
    if report["skipped"]:
        print_line(f"Left out: {', '.join(report['skipped'])}", "yellow")


def run(options: argparse.Namespace) -> int:
    if options.source_names and options.output is None:
        raise CommandError("--source-names goes with --output. The list shows source names anyway.")
    if options.stats or options.output is not None:
        model = open_model(options.model, options, load_external_data=False)  # other weights' files may be missing
    else:
        model = open_structure(options.model, options)
    weights = fastonnx.weights(model)
    naming = Naming(weights)
    refs = _chosen(weights, naming, options)
    shows_rows = options.json or options.stats or options.output is None
    rows = [_row(ref, naming) for ref in refs] if shows_rows else []
    if options.stats:
        prefetch(refs)
        with progress("Reading weights", sum(ref.nbytes for ref in refs)) as advance:
            for ref, row in zip(refs, rows, strict=True):
                found = statistics(ref, advance)
                row["stats"] = found and found._asdict()
    exported = None if options.output is None else _export(weights, refs, options)
    if options.json:
        print_json({"weights": rows, "export": exported})
        return 0
    if shows_rows:
        _print_rows(rows, file_of(model._source), options.stats)
    if exported:
        _print_export(exported)
    return 0
