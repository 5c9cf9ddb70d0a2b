"""`fastonnx check`: every problem of each model. The status is 0 if all are valid, 1 if not, 2 if one is unreadable."""

from __future__ import annotations

import argparse
from typing import Any

from fastonnx._reports.text import count_text
from fastonnx.checker import UnreadableModelError, ValidationError, validate
from fastonnx.cli._arguments import MODEL_HELP, add_json, add_load_options, load_options, model_file, shown_name
from fastonnx.cli._errors import describe
from fastonnx.cli._printing import print_json, print_line
from fastonnx.errors import FastOnnxError

_STATUSES = {"valid": 0, "invalid": 1, "unreadable": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--full", action="store_true", help="also run strict shape inference (needs onnx)")
    parser.add_argument("--checksums", action="store_true", help="also verify the checksums of external files")
    add_json(parser)
    add_load_options(parser)


def run(options: argparse.Namespace) -> int:
    reports = []
    for model in options.models:
        reports.append(_report(model, options))
        if not options.json:
            _show(reports[-1])
    if options.json:
        print_json(reports)
    return max(_STATUSES[report["status"]] for report in reports)


def _report(model: str, options: argparse.Namespace) -> dict[str, Any]:
    problems: list[ValidationError]
    try:
        file = model_file(model)
        problems = validate(file, full_check=options.full, verify_checksums=options.checksums, **load_options(options))
    except (OSError, FastOnnxError) as error:
        problems = [UnreadableModelError(describe(error), code="model-unreadable", path="")]
    unreadable = any(isinstance(problem, UnreadableModelError) for problem in problems)
    return {
        "model": shown_name(model),
        "status": "unreadable" if unreadable else "invalid" if problems else "valid",
        "problems": [
            {"code": p.code, "path": p.path, "names": p.names, "message": describe(p).removeprefix(f"{p.path}: ")}
            for p in problems
        ],
    }


def _show(report: dict[str, Any]) -> None:
    status, count = report["status"], len(report["problems"])
    summary = count_text(count, "problem") if status == "invalid" else status
    print_line(f"{report['model']}: {summary}", "bold red" if count else "bold green")
    for problem in report["problems"]:
        place = f"{problem['path']}: " if problem["path"] and status == "invalid" else ""
        print_line(f"  {place}{problem['message']} [{problem['code']}]")
