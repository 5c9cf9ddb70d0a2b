"""Operator signatures: the standard ones, from a generated table, and those that users add."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

OPTIONAL, VARIADIC = ("?",), ("*", "+")


@dataclass(frozen=True, slots=True)
class OperatorSchema:
    """The signature of one version of an operator.

    An input or output is its name, followed by `?` if it is optional. The last may instead end in
    `*` (any number) or `+` (at least one). `attributes` maps names to `AttributeProto` types.
    """

    name: str
    domain: str = ""
    since_version: int = 1
    _: KW_ONLY
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    attributes: Mapping[str, int] = field(default_factory=dict)
    required: Sequence[str] = ()
    output_counts: Sequence[int] = ()  # if not empty, the only numbers of outputs allowed
    any_attributes: bool = False
    deprecated: bool = False
    input_range: range = field(init=False, repr=False, compare=False)
    output_range: range = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if any(isinstance(names, str) for names in (self.inputs, self.outputs, self.required)):
            raise TypeError(f"The inputs, outputs and required attributes of {self.name!r} must be lists of names.")
        if undeclared := [name for name in self.required if name not in self.attributes]:
            raise ValueError(f"{self.name!r} requires {undeclared}, which must be in `attributes` too.")
        object.__setattr__(self, "input_range", _counts(self.inputs))
        object.__setattr__(self, "output_range", _counts(self.outputs))


def _counts(parameters: Sequence[str]) -> range:
    """How many names a node may list for these parameters."""
    least = 0
    for count, parameter in enumerate(parameters, 1):
        if parameter.endswith(VARIADIC):
            if count < len(parameters):
                raise ValueError(f"Only the last input or output may be variadic, not {parameter!r}.")
            return range(count - parameter.endswith("*"), sys.maxsize)
        if not parameter.endswith(OPTIONAL):
            least = count
    return range(least, len(parameters) + 1)


class OperatorRegistry:
    """The standard operators, and any that are added. Additions stay in this registry."""

    def __init__(self, schemas: Iterable[OperatorSchema] = ()) -> None:
        self._added: dict[tuple[str, str], list[OperatorSchema]] = {}
        for schema in schemas:
            self.add(schema)

    def add(self, schema: OperatorSchema) -> None:
        """Add a schema. It replaces one with the same domain, name and version."""
        others = self._versions(schema.domain, schema.name)
        self._added[schema.domain, schema.name] = sorted([schema, *others], key=lambda s: -s.since_version)

    def get(self, name: str, version: int, domain: str = "") -> OperatorSchema | None:
        """Return the schema that applies to a model that imports `version` of `domain`."""
        for schema in self._versions(domain, name):
            if schema.since_version <= version:
                return schema
        return None

    def _versions(self, domain: str, name: str) -> Sequence[OperatorSchema]:
        return self._added.get((domain, name)) or standard().operators.get((domain, name), ())


class Standard(NamedTuple):
    operators: dict[tuple[str, str], list[OperatorSchema]]  # by domain and name, newest first
    newest_opsets: dict[str, int]
    first_ir_versions: dict[str, dict[str, int]]  # by domain and opset version


@cache
def standard() -> Standard:
    """Read the table that scripts/generate_operators.py writes."""
    table: dict[str, Any] = json.loads(Path(__file__).with_name("operators.json").read_bytes())
    operators: dict[tuple[str, str], list[OperatorSchema]] = {}
    for row in reversed(table["operators"]):
        schema = OperatorSchema(**row)
        operators.setdefault((schema.domain, schema.name), []).append(schema)
    return Standard(operators, table["newest_opsets"], table["first_ir_versions"])
