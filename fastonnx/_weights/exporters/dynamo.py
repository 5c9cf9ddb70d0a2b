"""The dynamo exporter records the module's parameters, the call behind each node, and what each constant is made of.

A *placeholder* is a parameter's name in those calls, such as `p_head_weight` for `head.weight`.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable

from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._graph.declarations import declare
from fastonnx._schema.messages import GraphProto, NodeProto, StringStringEntryProto, TensorProto
from fastonnx._weights.exporters import Use

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_PLACEHOLDER = "pkg.torch.onnx.original_node_name"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_REWRITTEN_BY = "pkg.onnxscript.rewriter.rule_name"
_CALL = "pkg.torch.onnx.fx_node"
_MODULES = "pkg.torch.onnx.name_scopes"

_STATE = re.compile(r"^(\w+): (?:PARAMETER target='(.*)'|BUFFER target='(.*)' persistent=True)$", re.MULTILINE)
_OPERATION = re.compile(r"target=torch\.ops\.aten\.(\w+)\.\w+\]\(args = \(")
_QUOTED = re.compile(r"'([^']*)'")
_TRANSPOSE = re.compile(r"(t|transpose|permute)(_\d+)?")  # a folded value is named after the call that made it
_MAX_MERGED = 1024  # elements: the exporter merges equal constants up to this size
_MAX_INPUTS = 64  # of a node that is matched with its call, which takes quadratic time

Source = tuple[str, bool]  # a parameter, and whether it is transposed


def _text(entries: Iterable[StringStringEntryProto]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries if isinstance(entry.value, str)}


def is_export(main: GraphProto) -> bool:
    return any(entry.key == _SIGNATURE for entry in main.metadata_props)


def _state_of(main: GraphProto) -> dict[str, str]:
    """The names in the module's state dict, by placeholder."""
    signature = _text(main.metadata_props).get(_SIGNATURE, "")
    return {placeholder: parameter or buffer for placeholder, parameter, buffer in _STATE.findall(signature)}


def _call(node: NodeProto) -> tuple[str, list[str]]:
    """The torch operation that a node is part of, and the values among its arguments."""
    call = _text(node.metadata_props).get(_CALL, "")
    found = _OPERATION.search(call)
    return (found[1], re.findall(r"%(\w+)", call[found.end() :])) if found else ("", [])


def _module(node: NodeProto) -> str | None:
    modules = _QUOTED.findall(_text(node.metadata_props).get(_MODULES, ""))
    return modules[-2] if len(modules) > 1 else None


class Export:
    """What the exporter says about each initializer."""

    def __init__(self, main: GraphProto, index: GraphIndex, initializers: dict[str, TensorProto]) -> None:
        self._index, self._initializers, self._state = index, initializers, _state_of(main)
        self._names = set(self._state.values())
        declared = {value.name: value for value in (*main.value_info, *main.input) if value.name in initializers}
        self._facts = {
            key: _text([*tensor.metadata_props, *(declared[key].metadata_props if key in declared else ())])
            for key, tensor in initializers.items()
        }
        self._parts = {key: _QUOTED.findall(facts.get(_FOLDED_FROM, "")) for key, facts in self._facts.items()}
        self._sources = {key: source for key in initializers if (source := self._source_of(key))}
        self._stored = {name for name, _ in self._sources.values()}.union(*self._parts.values())
        self._has_kinds = any(_KIND in facts for facts in self._facts.values())

    def _source_of(self, key: str) -> Source | None:
        if _KIND in self._facts[key]:
            name = self._state.get(self._facts[key].get(_PLACEHOLDER, ""))
            return None if name is None else (name, False)
        parts = self._parts[key]
        if len(parts) != 1 or parts[0] not in self._names or len(self._initializers[key].dims) != 2:
            return None
        # The record names the parameter but not the operation, so a transpose has to be told from, say, `exp`.
        readers = (self._in_linear(node, 1) for node in self._index.readers(key) if node.input[1:2] == [key])
        return (parts[0], True) if _TRANSPOSE.fullmatch(key) or (parts[0], True) in readers else None

    def _in_linear(self, node: NodeProto, index: int) -> Source | None:
        operation, arguments = _call(node)
        position = {"Transpose": 1, "MatMul": index, "Gemm": index, "Add": 2}.get(node.op_type, 0)
        if operation != "linear" or not 0 < position < len(arguments) or arguments[position] not in self._state:
            return None
        return self._state[arguments[position]], node.op_type == "MatMul"

    def _read_as(self, key: str, node: NodeProto, index: int) -> Source | None:
        """The parameter that one input stands for, which is not the weight's own if equal ones were merged."""
        own, (operation, arguments) = self._sources[key], _call(node)
        if operation == "linear":
            found = self._in_linear(node, index)
            return found if found and (not found[1] or len(self._initializers[key].dims) == 2) else None
        names = [self._state[argument] for argument in arguments if argument in self._state]
        places = [place for place, name in enumerate(node.input) if name in self._sources]
        if own[0] in names and node.input[:].count(key) == 1 and not own[1]:
            return own
        if len(names) != len(places):
            return None
        return names[:: -1 if operation == "addmm" else 1][places.index(index)], False

    def _tied_name(self, node: NodeProto, name: str) -> str:
        """The name that the node's module has for a parameter. Of tied parameters, every call names the same one."""
        module = _module(node)
        if not module or _call(node)[0] not in ("linear", "embedding"):
            return name
        own = f"{module}.{name.rpartition('.')[2]}"
        return own if own in self._names and own not in self._stored else name

    def _uses_of(self, key: str) -> list[Use]:
        own, nodes = self._sources[key], self._index.readers(key)
        places = [(node, index) for node in nodes for index, name in enumerate(node.input) if name == key]
        may_be_merged = len(places) > 1 and math.prod(self._initializers[key].dims) <= _MAX_MERGED
        groups: dict[tuple[str | None, bool, str | None], list[tuple[NodeProto, int]]] = defaultdict(list)
        for node, index in places:
            source: Source | None = own
            if may_be_merged:
                source = self._read_as(key, node, index) if len(node.input) <= _MAX_INPUTS else None
            if source is None and _module(node) == own[0].rpartition(".")[0]:
                source = own
            if source is None:
                groups[None, False, None].append((node, index))
            else:
                groups[self._tied_name(node, source[0]), source[1], source[0]].append((node, index))
        uses = [Use(key, name, flip, tuple(inputs), tied_to=tie) for (name, flip, tie), inputs in groups.items()]
        uses.sort(key=lambda use: (use.name is None, use.name != own[0]))
        if uses and uses[0].name is None:  # all pass through calls that were optimized away
            return [Use(key, *own), *(uses if len({_module(node) for node, _ in places}) > 1 else ())]
        return uses or [Use(key, *own)]

    def uses(self) -> list[Use]:
        return [use for key in self._sources for use in self._uses_of(key)]

    def is_folded(self, key: str) -> bool | None:
        """Whether a weight without a source is made of parameters; None if the file does not say."""
        if self._state and self._facts.get(key, {}).keys() & {_KIND, _FOLDED_FROM}:
            return not self._names.isdisjoint(self._parts[key])
        return True if key in self._names else None

    def is_misnamed(self, key: str) -> bool:
        """Whether a weight has a parameter's name and other values, as when a batch norm is fused into it."""
        if key not in self._names or key not in self._initializers:
            return False
        return self._has_kinds or any(_REWRITTEN_BY in _text(each.metadata_props) for each in self._index.readers(key))


def record_source(main: GraphProto, tensor: TensorProto, use: Use) -> None:
    """Say of a new initializer what the exporter would have."""
    declared = main.value_info.add(name=tensor.name)
    declare(declared.type.tensor_type, tensor.data_type, tuple(tensor.dims))
    if use.transposed:
        declared.metadata_props.add(key=_FOLDED_FROM, value=repr([use.tied_to]))
        return
    placeholder = next(placeholder for placeholder, name in _state_of(main).items() if name == use.name)
    declared.metadata_props.add(key=_KIND, value="BUFFER" if placeholder.startswith("b_") else "PARAMETER")
    declared.metadata_props.add(key=_PLACEHOLDER, value=placeholder)
