"""Blocks as HTML for a notebook. Every text goes through `escaped`, so that a name from a file stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable

from fastonnx._reports.blocks import Block, Column, Items, Line, Table
from fastonnx._reports.text import safe

# Styles are inline, since some viewers drop style sheets. The colours read on light and on dark pages.
_STYLES = {
    "bold": "font-weight:600",
    "dim": "opacity:.65",
    "cyan": "color:#1b8ab3",
    "green": "color:#2e9b4f",
    "yellow": "color:#b5820a",
    "red": "color:#d9483b",
}
_PAGE = "font:12px/1.45 ui-monospace,Menlo,Consolas,monospace;overflow-x:auto"
_TABLE = "border-collapse:collapse;margin:0;font:inherit;color:inherit;table-layout:auto;width:auto"
_CELL = "padding:0 1.2em 0 0;border:0;vertical-align:top;max-width:none"
_BAR = "display:inline-block;height:.7em;background:#2e9b4f"
BAR_EMS = 10


def escaped(text: str | bytes) -> str:
    """Text as HTML. Each `$` and backslash gets its own element, or a notebook would read mathematics between two."""
    return html.escape(safe(text)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def _css(style: str) -> str:
    return ";".join(_STYLES[word] for word in style.split())


def _cell(tag: str, column: Column, style: str, text: str) -> str:
    layout = f"text-align:{'right' if column.right else 'left'};white-space:{'pre-wrap' if column.folds else 'pre'}"
    return f'<{tag} style="{_CELL};{layout};{_css(style)}">{escaped(text)}</{tag}>'


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    rows = [
        "".join([_cell("td", column, column.style, text) for column, text in zip(table.columns, row, strict=True)])
        for row in table.rows
    ]
    for index, share in enumerate(table.shares):
        bar = f'<span style="{_BAR};width:{share * BAR_EMS:.2f}em"></span>'
        rows[index] += f'<td style="{_CELL};text-align:left;vertical-align:middle">{bar}</td>'
    if table.titles:
        rows.insert(0, "".join([_cell("th", column, "bold", column.title) for column in table.columns]))
    body = "".join([f'<tr style="background:none">{row}</tr>' for row in rows])
    return f'<table style="{_TABLE}">{body}</table>'


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Items):
        items = [f'<span style="white-space:pre">{escaped(item)}</span>' for item in block.items]
        return f'<div style="max-width:100ch">{", ".join(items)}</div>'
    if block == Line():
        return '<div style="height:.8em"></div>'
    styled = f'<span style="{_css(block.style)}">{escaped(block.text)}</span>'
    return f'<div style="white-space:pre-wrap">{styled}{escaped(block.unstyled)}</div>'


def as_html(blocks: Iterable[Block]) -> str:
    return f'<div style="{_PAGE}">{"".join(map(_block, blocks))}</div>'
