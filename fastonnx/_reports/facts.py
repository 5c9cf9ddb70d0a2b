"""The facts that `inspect` reports, as plain values. None of them needs a payload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from fastonnx._core.kernels.bulk_fields import strings_of
from fastonnx._graph.holders import type_name
from fastonnx._graph.scopes import Scope, initializer_names
from fastonnx._reports.data_files import Describe, context_files, folder_beside, tensor_files
from fastonnx._reports.inventory import Weight, inventory
from fastonnx._reports.modules import starred
from fastonnx._reports.text import as_text, operator_text, shape_of, type_text
from fastonnx._schema.messages import GraphProto, ModelProto, ValueInfoProto
from fastonnx._weights.mapping import Weights

Facts = dict[str, Any]

MAX_PREFIX_DEPTH = 8
DOMINANT = 0.3  # a prefix with more of the bytes than this is shown by its parts


def _declared(values: Iterable[ValueInfoProto]) -> list[Facts]:
    return [
        {"name": value.name, "type": type_text(value.type, with_shape=False), "shape": shape_of(value.type)}
        for value in values
    ]


def _operators(scopes: list[Scope]) -> dict[str, int]:
    pairs: Counter[tuple[str, str]] = Counter()
    for scope in scopes:
        pairs.update(zip(strings_of(scope.node, "domain"), strings_of(scope.node, "op_type"), strict=True))
    counts: Counter[str] = Counter()
    for (domain, op_type), count in pairs.items():
        counts[operator_text(domain, op_type)] += count
    return dict(counts.most_common())


def _total(weights: list[Weight]) -> Facts:
    return {
        "count": len(weights),
        "parameters": sum([weight.parameters for weight in weights]),
        "bytes": sum([weight.bytes for weight in weights]),
    }


def _grouped(keys: Iterable[str], weights: list[Weight]) -> dict[str, list[Weight]]:
    groups: dict[str, list[Weight]] = {}
    for key, weight in zip(keys, weights, strict=True):
        groups.setdefault(key, []).append(weight)
    return groups


def _totals(groups: dict[str, list[Weight]]) -> dict[str, Facts]:
    totals = [(key, _total(weights)) for key, weights in groups.items()]
    return dict(sorted(totals, key=lambda item: -item[1]["bytes"]))


def _by_prefix(weights: list[Weight], large: float, depth: int = 1) -> dict[str, list[Weight]]:
    groups = _grouped([".".join(weight.group.split(".", depth)[:depth]) for weight in weights], weights)
    result = {}
    for prefix, members in groups.items():
        divisible = depth < MAX_PREFIX_DEPTH and any(weight.group != prefix for weight in members)
        if divisible and _total(members)["bytes"] > large:
            result.update(_by_prefix(members, large, depth + 1))
        else:
            result[prefix] = members
    return result


def _weight_facts(weights: list[Weight]) -> Facts:
    total, stars = _total(weights), {group: starred(group) for group in {weight.group for weight in weights}}
    operators = [weight.reader.op_type if weight.reader else "(unused)" for weight in weights]
    layers_as_one = [weight._replace(group=stars[weight.group]) for weight in weights]
    return {
        **total,
        "tied": sum([weight.tied for weight in weights]),
        "by_type": _totals(_grouped([type_name(weight.ref.data_type) for weight in weights], weights)),
        "by_operator": _totals(_grouped(operators, weights)),
        "by_prefix": _totals(_by_prefix(layers_as_one, DOMINANT * total["bytes"])),
    }


def facts_of(model: ModelProto, name: str | None, load_options: Mapping[str, Any], describe: Describe = str) -> Facts:
    """`name` is the path or URL that the model was loaded from, with these options.

    `describe` words a problem, since a command advises its options where the library advises keywords.
    """
    problems: list[str] = []
    graph, graphs = model.graph, model._find(GraphProto)
    operators, initialized = _operators([*graphs, *model.functions]), set(initializer_names(graph))
    weights = inventory(Weights(model), lambda error: problems.append(describe(error)))
    return {
        "size": model.ByteSize(),
        "ir_version": model.ir_version,
        "opsets": {as_text(opset.domain) or "ai.onnx": opset.version for opset in model.opset_import},
        "producer_name": model.producer_name,
        "producer_version": model.producer_version,
        "domain": model.domain,
        "model_version": model.model_version,
        "doc_string": model.doc_string,
        "metadata": {as_text(entry.key): entry.value for entry in model.metadata_props},
        "graph": graph.name,
        "inputs": _declared(value for value in graph.input if value.name not in initialized),
        "outputs": _declared(graph.output),
        "nodes": sum(operators.values()),
        "subgraphs": max(len(graphs) - 1, 0),
        "functions": len(model.functions),
        "operators": operators,
        "weights": _weight_facts(weights),
        "external_files": [
            *tensor_files(model, describe, problems),
            *context_files(model, describe, lambda: folder_beside(name, load_options)),
        ],
        "problems": problems,
    }
