"""`fastonnx.diff`: what differs between two models, as a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastonnx._load.loading import File, as_model
from fastonnx._load.progress import Advance
from fastonnx._reports.blocks import Block, Line, Report
from fastonnx._reports.changes import SECTIONS, Change, Comparison
from fastonnx._reports.text import count_text, number_text
from fastonnx._schema import either
from fastonnx._schema.messages import ModelProto

MAX_LINES = 20  # of a section
_MARKS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}
_COUNTED = ("renames", "exporter_metadata")


class Difference(Report):
    """What differs between two models. It is false if nothing does.

    Attributes:
        changes: what is listed, each with its `section`, `change`, `scope`, `name` and `detail`.
        renames: how many values and nodes differ only in their names.
        exporter_metadata: how many differ in the notes that an exporter leaves on them.
    """

    def __init__(self, old: ModelProto, new: ModelProto, everything: bool, advance: Advance) -> None:
        comparison = Comparison(advance)
        comparison.compare_models(old, new)
        # The weights that moved most come first.
        found = sorted(comparison.changes, key=lambda item: (SECTIONS.index(item.section), -(item.max_abs_diff or 0)))
        counts = Counter[str](change.section for change in found)
        self.changes = [change for change in found if everything or change.section not in _COUNTED]
        self.renames, self.exporter_metadata = counts["renames"], counts["exporter_metadata"]
        self._everything = everything

    def __bool__(self) -> bool:
        return bool(self.changes or self.renames or self.exporter_metadata)

    def _blocks(self) -> Iterator[Block]:
        if not self:
            yield Line("The models are the same.", "bold green")
        for section in SECTIONS:
            if own := [change for change in self.changes if change.section == section]:
                yield from self._section(section.replace("_", " ").capitalize(), own)
        counted = [count_text(self.renames, "rename")] if self.renames else []
        if self.exporter_metadata:
            counted.append(f"{count_text(self.exporter_metadata, 'difference')} in exporter metadata")
        if counted and not self._everything:
            yield Line(f"{'Also' if self.changes else 'Only'} {' and '.join(counted)} (--all lists them)", "dim")

    def _section(self, title: str, changes: list[Change]) -> Iterator[Block]:
        counts = Counter[str](change.change for change in changes)
        heading = f"{title}: " + ", ".join(f"{counts[kind]:,} {kind}" for kind in _MARKS if counts[kind])
        if gaps := [change.max_abs_diff for change in changes if change.max_abs_diff]:
            heading += f"; the largest difference is {number_text(max(gaps))}"
        yield Line(heading, "bold")
        shown = changes if self._everything else changes[:MAX_LINES]
        for change in shown:
            mark, style = _MARKS[change.change]
            place = f" (in {change.scope})" if change.scope else ""
            yield Line(f"  {mark} {change.name}{place}", style, f"  {change.detail}".rstrip())
        if len(shown) < len(changes):
            yield Line(f"  and {len(changes) - len(shown):,} more (--all lists them)", "dim")


def diff(
    a: either.ModelProto | File | bytes, b: either.ModelProto | File | bytes, *, all: bool = False, **load_options: Any
) -> Difference:
    """What differs between two models, matched by structure and content. The result is false if nothing does.

    Args:
        a, b: models, their bytes, or whatever `load` opens, with `load_options`.
        all: list every change, with renames and exporter metadata, which are otherwise only counted.
    """
    return Difference(as_model(a, **load_options), as_model(b, **load_options), all, lambda count: None)
