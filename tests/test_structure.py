"""The package's public names, its layers, and what importing it costs."""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import fastonnx
from fastonnx._messages import __all__ as SCHEMA_NAMES

ROOT = Path(__file__).parent.parent


def test_every_public_name_exists_and_is_in_the_manual():
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert all(getattr(fastonnx, name) is not None for name in fastonnx.__all__)
    assert [name for name in fastonnx.__all__ if name not in SCHEMA_NAMES and f"`{name}" not in manual] == []


def imports():
    """{module or subpackage: those that it imports}"""
    found = defaultdict(set)
    for path in [*ROOT.glob("fastonnx/**/*.py"), *ROOT.glob("src/fastonnx/*.p[xy][xd]")]:
        parts = path.relative_to(ROOT).parts
        name = parts[parts.index("fastonnx") + 1].partition(".")[0]
        found[name] |= set(re.findall(r"from fastonnx(?:\.| import )(\w+)", path.read_text(encoding="utf-8"))) - {name}
    return found


def test_imports_point_one_way():
    graph = imports()
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle
    assert [name for name, used in graph.items() if "cli" in used] == ["__main__"]
    compiled = {path.stem for path in ROOT.glob("src/fastonnx/*")}
    assert set().union(*(graph[name] for name in compiled)) - compiled == {"errors", "_definitions", "_dtypes"}


def test_the_main_job_imports_no_other_library(tmp_path):
    program = f"""
import sys, fastonnx
model = fastonnx.load({str(ROOT / "examples" / "sample.onnx")!r})
fastonnx.checker.check_model(model)
dict(fastonnx.weights(model))
fastonnx.save(model, "saved.onnx", save_as_external_data=True)
print(*{{"onnx", "google.protobuf", "ml_dtypes", "rich", "fsspec"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split() == []


def test_a_type_checker_sees_the_fields(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    program = "import fastonnx; node = fastonnx.load('m').graph.node[0]; reveal_type(node.input[0]); node.op_typo"
    report = api.run(["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}", "-c", program])[0]
    assert re.search(r'Revealed type is "(builtins\.)?str"', report)
    assert '"NodeProto" has no attribute "op_typo"' in report
