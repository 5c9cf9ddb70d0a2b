"""What differs between two models. How a weight is stored, and the order of nodes, make no difference.

Things are compared by name. The old model's values first get the names that `matching` finds for them in the new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from fastonnx._core.kernels.bulk_fields import strings_of
from fastonnx._core.kernels.columns import filled_fields
from fastonnx._core.message.api import Message
from fastonnx._graph.holders import Holder, keyed, weight_nodes
from fastonnx._graph.scopes import Scope, has_subgraphs
from fastonnx._load.progress import Advance
from fastonnx._reports.matching import Gone, new_names
from fastonnx._reports.numbers import distance
from fastonnx._reports.text import as_text, count_text, layout_text, number_text, operator_text, type_text
from fastonnx._schema.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TrainingInfoProto,
    TypeProto,
    ValueInfoProto,
)
from fastonnx._tensor.bulk import read_ahead
from fastonnx._tensor.references import external_tensors
from fastonnx._weights.ref import WeightRef, payloads_of

T = TypeVar("T")
Section = Literal[
    "metadata", "inputs", "outputs", "value_info", "functions", "nodes", "weights", "renames", "exporter_metadata"
]
Renames = dict[str, str]  # {old name: new name}
SECTIONS: tuple[Section, ...] = get_args(Section)

MAX_SHOWN = 8  # items of a list
MAX_TEXT = 80  # characters of a string
_STRUCTURE = frozenset({"graph", "functions", "training_info", "node", "initializer", "sparse_initializer"})
_COMPARED_APART = ("op_type", "domain", "attribute", "input", "output", "name")  # of a node
_RARE_FIELDS = {field.name for field in NodeProto.DESCRIPTOR.fields} - {*_COMPARED_APART, "metadata_props"}


class Change(NamedTuple):
    section: Section
    change: Literal["added", "removed", "changed"]
    scope: str  # the subgraph or function, or "" for the main graph
    name: str
    detail: str
    differing: int | None = None  # elements of a weight
    max_abs_diff: float | None = None


def _pairs(old: Mapping[str, T], new: Mapping[str, T]) -> Iterator[tuple[str, T | None, T | None]]:
    for key in {**old, **new}:
        yield key, old.get(key), new.get(key)


def _by_key(items: Iterable[tuple[str | bytes, T]]) -> dict[str, T]:
    """A dict of the items. A repeated key, which only an invalid model has, gets a suffix so that no item is lost."""
    found: dict[str, T] = {}
    for number, (name, item) in enumerate(items):
        key = as_text(name)
        while key in found:
            key += f"#{number}"
        found[key] = item
    return found


def _text(value: Any) -> str:
    if isinstance(value, str | bytes):
        return repr(as_text(value[:MAX_TEXT])) + ("..." if len(value) > MAX_TEXT else "")
    if isinstance(value, TypeProto):
        return type_text(value)
    if isinstance(value, Message):
        return f"<{type(value).__name__}>"
    if isinstance(value, float):
        return str(np.float32(value))  # the shortest text for it, since fields hold 32 bits
    if value is None or isinstance(value, int):
        return "none" if value is None else str(value)
    return f"[{', '.join(map(_text, value[:MAX_SHOWN]))}{', ...' if len(value) > MAX_SHOWN else ''}]"


def _arrow(old: Any, new: Any) -> str:
    before, after = _text(old), _text(new)
    return f"{before} -> {after}" if before != after else "differs"


def _is_exporters(key: str | bytes) -> bool:
    """torch's exporter and onnxscript note where each node came from, with line numbers and counters."""
    return as_text(key).startswith("pkg.") or key == "namespace"


def _exporter_notes(message: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in getattr(message, "metadata_props", ()) if _is_exporters(entry.key)}


def _has_remarks(message: NodeProto | ValueInfoProto) -> bool:
    """Whether it has a field that few messages do. This spares most of them the comparison field by field."""
    rare = filled_fields(message, _RARE_FIELDS)
    return bool(rare) or not all(map(_is_exporters, strings_of(message.metadata_props, "key")))


def _renamed(names: Iterable[str], renames: Renames) -> list[str]:
    return [renames.get(name, name) for name in names]


def _fields(message: Message, *left_out: str) -> dict[str, Any]:
    """The fields that are not at their defaults, with an entry of its own for each opset and metadata key."""
    items: list[tuple[str | bytes, Any]] = []
    for field, value in message.ListFields():
        if field.name in _STRUCTURE or field.name in left_out:
            continue
        if field.name == "opset_import":
            items += [(f"opset {as_text(opset.domain) or 'ai.onnx'}", opset.version) for opset in value]
        elif field.name == "metadata_props":
            items += [
                (f"metadata {as_text(entry.key)}", entry.value) for entry in value if not _is_exporters(entry.key)
            ]
        elif value:
            items.append((field.name, value))
    return _by_key(items)


def _field_details(old: Message, new: Message, *left_out: str) -> list[str]:
    pairs = _pairs(_fields(old, *left_out), _fields(new, *left_out))
    return [f"{name} {_arrow(before, after)}" for name, before, after in pairs if before != after]


def _node_text(node: NodeProto) -> str:
    return f"{operator_text(node.domain, node.op_type)}({', '.join(map(as_text, node.input))})"


def _nodes(scope: Scope, renames: Renames) -> dict[str, NodeProto]:
    """The nodes that are not weights, keyed by first output: unlike a node's name, that is always there and unique."""
    weights = weight_nodes(scope)
    skipped = set(map(id, weights))
    keys = ((next(filter(None, node.output), node.name), node) for node in scope.node if id(node) not in skipped)
    return _by_key((renames.get(key, key), node) for key, node in keys)


def _layout_text(ref: WeightRef) -> str:
    return layout_text(ref.data_type, ref.shape)


def _attribute_value(attribute: AttributeProto) -> Any:
    """For showing: the one field that has a value."""
    values = _fields(attribute, "name", "type", "doc_string").values()
    return next(iter(values), {AttributeProto.INT: 0, AttributeProto.FLOAT: 0.0}.get(attribute.type))


def _functions(model: ModelProto) -> dict[str, FunctionProto]:
    names = [(function.domain, function.name, function.overload) for function in model.functions]
    return _by_key(zip(["::".join(map(as_text, filter(None, parts))) for parts in names], model.functions, strict=True))


def _function_text(function: FunctionProto) -> str:
    return count_text(len(function.node), "node")


def _training(model: ModelProto) -> dict[str, TrainingInfoProto]:
    return {f"training_info[{index}]": info for index, info in enumerate(model.training_info)}


class Comparison:
    def __init__(self, advance: Advance) -> None:
        self.changes: list[Change] = []
        self._advance = advance

    def _in_both(
        self, section: Section, scope: str, old: Mapping[str, T], new: Mapping[str, T], text: Callable[[T], str]
    ) -> Iterator[tuple[str, T, T]]:
        """Record what only one model has as added or removed, and yield (name, old, new) for what both have."""
        for name, before in old.items():
            if name in new:
                yield name, before, new[name]
            else:
                self.changes.append(Change(section, "removed", scope, name, text(before)))
        self.changes += [Change(section, "added", scope, name, text(new[name])) for name in new if name not in old]

    def _note_details(self, section: Section, scope: str, name: str, details: list[str]) -> None:
        if details:
            self.changes.append(Change(section, "changed", scope, name, "; ".join(details)))

    def _note_rename(self, scope: str, old: str, new: str) -> None:
        if old != new:
            self.changes.append(Change("renames", "changed", scope, as_text(old), f"-> {as_text(new)}"))

    def _compare_notes(self, scope: str, name: str, old: Any, new: Any) -> None:
        if getattr(old, "metadata_props", None) != getattr(new, "metadata_props", None):
            pairs = _pairs(_exporter_notes(old), _exporter_notes(new))
            self._note_details("exporter_metadata", scope, name, [as_text(key) for key, a, b in pairs if a != b])

    def _compare_fields(self, scope: str, prefix: str, old: Message, new: Message, *left_out: str) -> None:
        self._compare_notes(scope, prefix.strip() or "model", old, new)
        olds, news = ({prefix + name: value for name, value in _fields(m, *left_out).items()} for m in (old, new))
        for name, before, after in self._in_both("metadata", scope, olds, news, _text):
            if before != after:
                self._note_details("metadata", scope, name, [_arrow(before, after)])

    def compare_models(self, old: ModelProto, new: ModelProto) -> None:
        self._compare_fields("", "", old, new)
        self._compare_scopes("", old.graph, new.graph)
        for name, before, after in self._in_both("functions", "", _functions(old), _functions(new), _function_text):
            self._compare_scopes(name, before, after)
        for name, first, second in self._in_both("metadata", "", _training(old), _training(new), _text):
            self._compare_fields(name, "", first, second, "initialization", "algorithm")
            self._compare_scopes(f"{name}.initialization", first.initialization, second.initialization)
            self._compare_scopes(f"{name}.algorithm", first.algorithm, second.algorithm)

    def _compare_scopes(self, scope: str, old: Scope, new: Scope, outer: Renames | None = None) -> None:
        """`outer` is given for a subgraph."""
        renames = new_names(old, new, outer or {}, is_subgraph=outer is not None)
        has_shifted = bool(renames or outer)
        if isinstance(old, GraphProto) and isinstance(new, GraphProto):
            is_counted = outer is not None and has_shifted  # the counters in names have shifted, so its own may have
            self._compare_fields(scope, "graph ", old, new, "input", "output", "value_info", *["name"] * is_counted)
            self._note_rename(scope, old.name, new.name if is_counted else old.name)
            self._compare_declared("inputs", scope, old.input, new.input, renames)
            self._compare_declared("outputs", scope, old.output, new.output, renames)
        elif isinstance(old, FunctionProto) and isinstance(new, FunctionProto):
            details = _field_details(old, new, "value_info", "attribute_proto")
            details += self._attribute_details(scope, old.attribute_proto, new.attribute_proto, {})
            self._note_details("functions", "", scope, details)
            self._compare_notes("", scope, old, new)
        self._compare_declared("value_info", scope, old.value_info, new.value_info, renames)
        self._compare_nodes(scope, old, new, renames, has_shifted)
        keys = {as_text(name): as_text(renamed) for name, renamed in renames.items()}
        self._compare_weights(scope, {keys.get(key, key): each for key, each in keyed([old]).items()}, keyed([new]))
        for name, renamed in renames.items():
            if not isinstance(renamed, Gone) and (outer or {}).get(name) != renamed:
                self._note_rename(scope, name, renamed)

    def _compare_declared(
        self,
        section: Section,
        scope: str,
        old: Iterable[ValueInfoProto],
        new: Iterable[ValueInfoProto],
        renames: Renames,
    ) -> None:
        if not renames and old == new:
            return
        olds = _by_key((renames.get(value.name, value.name), value) for value in old)
        news = _by_key((value.name, value) for value in new)
        for name, before, after in self._in_both(section, scope, olds, news, lambda value: type_text(value.type)):
            if before != after:
                self._compare_notes(scope, name, before, after)
                if before.type != after.type or _has_remarks(before) or _has_remarks(after):
                    self._note_details(section, scope, name, _field_details(before, after, "name"))
        orders = [name for name in olds if name in news], [name for name in news if name in olds]
        if section != "value_info" and orders[0] != orders[1]:
            self._note_details(section, scope, "(order)", [_arrow(*orders)])

    def _compare_nodes(self, scope: str, old: Scope, new: Scope, renames: Renames, has_shifted: bool) -> None:
        # Equal messages can still refer to files that differ, or to outer values that do.
        is_self_contained = not has_subgraphs(old) and not external_tensors(old)
        if is_self_contained and not renames and old.node == new.node:
            return
        befores, afters = _nodes(old, renames), _nodes(new, {})
        is_edit = not has_shifted and befores.keys() == afters.keys()  # then a node was renamed on purpose
        for name, before, after in self._in_both("nodes", scope, befores, afters, _node_text):
            details = []
            if before.op_type != after.op_type or before.domain != after.domain:
                operators = [operator_text(node.domain, node.op_type) for node in (before, after)]
                details += [" -> ".join(operators)] * (operators[0] != operators[1])
            for field, olds, news in (("input", before.input, after.input), ("output", before.output, after.output)):
                if _renamed(olds, renames) != news[:]:
                    details.append(f"{field} {_arrow(_renamed(olds, renames), news)}")
            if before != after:
                if is_edit and before.name != after.name:
                    details.append(f"name {_arrow(before.name or None, after.name or None)}")
                else:
                    self._note_rename(scope, before.name, after.name)
                self._compare_notes(scope, name, before, after)
                if _has_remarks(before) or _has_remarks(after):
                    details += _field_details(before, after, *_COMPARED_APART)
            if before.attribute != after.attribute or (not is_self_contained and before.attribute):
                inner = f"{scope} > {name}" if scope else name
                details += self._attribute_details(inner, before.attribute, after.attribute, renames)
            self._note_details("nodes", scope, name, details)

    def _attribute_details(
        self, owner: str, old: Iterable[AttributeProto], new: Iterable[AttributeProto], renames: Renames
    ) -> list[str]:
        details = []
        for name, before, after in _pairs(*[_by_key((item.name, item) for item in items) for items in (old, new)]):
            if before is None or after is None or not self._attributes_agree(f"{owner}.{name}", before, after, renames):
                details.append(f"{name} {_arrow(*[item and _attribute_value(item) for item in (before, after)])}")
        return details

    def _attributes_agree(self, label: str, old: AttributeProto, new: AttributeProto, renames: Renames) -> bool:
        """Compare all but the graphs and tensors, whose differences are recorded as changes of their own."""
        agree = True
        for field, before, after in _pairs(_fields(old), _fields(new)):
            if field not in ("g", "t", "sparse_tensor", "graphs", "tensors", "sparse_tensors"):
                # NaN differs from itself as a float, but not inside a message.
                agree &= before == after or AttributeProto(**{field: before}) == AttributeProto(**{field: after})
                continue
            is_list = field.endswith("s")
            olds, news = ([] if value is None else value if is_list else [value] for value in (before, after))
            agree &= len(olds) == len(news)
            for index, (first, second) in enumerate(zip(olds, news, strict=False)):
                name = f"{label}[{index}]" if is_list else label
                if isinstance(first, TensorProto | SparseTensorProto):
                    self._compare_weights("", {name: first}, {name: second})
                else:
                    self._compare_scopes(name, first, second, renames)
        return agree

    def _compare_weights(self, scope: str, old: Mapping[str, Holder], new: Mapping[str, Holder]) -> None:
        olds, news = ({name: WeightRef(name, holder, None) for name, holder in side.items()} for side in (old, new))
        compared = [name for name in olds if name in news and olds[name].shape == news[name].shape]
        read_ahead(payloads_of(side[name] for side in (olds, news) for name in compared))
        for name, before, after in self._in_both("weights", scope, olds, news, _layout_text):
            same_layout = (before.data_type, before.shape) == (after.data_type, after.shape)
            details = [] if same_layout else [f"{_layout_text(before)} -> {_layout_text(after)}"]
            differing, largest = distance(before, after, self._advance) if before.shape == after.shape else (None, None)
            if differing:
                amount = "" if largest is None else f", by at most {number_text(largest)}"
                details.append(f"{differing:,} of {before.size:,} values differ{amount}")
            if details:
                self.changes.append(Change("weights", "changed", scope, name, "; ".join(details), differing, largest))
