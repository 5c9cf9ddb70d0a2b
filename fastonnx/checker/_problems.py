"""What the rules report, and how a report becomes the error that users see."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Self, TypeAlias

from fastonnx._core.message.api import Message
from fastonnx._graph.attributes import describe_node
from fastonnx._graph.scopes import as_text
from fastonnx._schema.messages import NodeProto
from fastonnx.errors import DecodeError, FastOnnxError, ValidationError

MISSING = "required-field-missing"
EMPTY = "required-field-empty"
NOT_SSA = "not-ssa"
SCHEMA = "node-schema-mismatch"
UNREADABLE = "model-unreadable"


class UnreadableModelError(ValidationError, DecodeError, ValueError):
    """The model cannot be checked because it cannot be parsed."""


class Problem:
    """A broken rule. Callers add the steps of its path as it travels outward, so a valid model builds no paths.

    Problems with the same `cause` are symptoms of one fault, and only the first is shown.
    """

    def __init__(
        self,
        code: str,
        sentence: str,
        *names: str,
        cause: Hashable = None,
        expected: int | None = None,
        actual: int | None = None,
        file: str | None = None,
        kind: type[ValidationError] = ValidationError,
    ) -> None:
        self.code, self.sentence, self.names, self.cause = code, sentence, names, cause
        self.expected, self.actual, self.file, self.kind = expected, actual, file, kind
        self.steps: list[str] = []  # innermost first
        self.owner = ""
        self.in_default = False  # its path goes from the function straight to the default, so `at` adds no more steps

    @classmethod
    def of(cls, error: FastOnnxError, cause: Hashable = None) -> Self:
        """Turn an error that other parts of fastonnx raise into a problem."""
        text = str(error).removesuffix(".")
        problem = cls(str(error.code), text[:1].lower() + text[1:], *error.names, cause=cause, file=error.file)
        problem.expected, problem.actual = error.expected, error.actual
        if isinstance(error, ValidationError):
            problem.kind = type(error)
        return problem

    def at(self, field: str, index: int | None = None) -> Self:
        if not self.in_default:
            self.steps.append(field if index is None else f"{field}[{index}]")
        return self

    def under(self, message: Message, root: Message) -> Self:
        """Add all the steps from `root` down to `message`."""
        path = message._path.removeprefix(root._path).lstrip(".")
        return self.at(path) if path else self

    def owned_by(self, description: str, name: str) -> Self:
        """Say which node or function this is in, unless a nearer one is known."""
        if not self.owner:
            self.owner = description
            if name and name not in self.names:
                self.names += (name,)
        return self

    def error(self, file: str | None) -> ValidationError:
        path = ".".join(reversed(self.steps))
        sentence = f"In {self.owner}, {self.sentence}" if self.owner else self.sentence[:1].upper() + self.sentence[1:]
        sentence += "" if sentence.endswith("?") else "."
        return self.kind(
            f"{path}: {sentence}" if path else sentence,
            file=self.file or file,
            path=path,
            code=self.code,
            names=tuple(as_text(name) for name in self.names if name),
            expected=self.expected,
            actual=self.actual,
        )


Problems: TypeAlias = Iterator[Problem]


def within(problems: Iterable[Problem], field: str, index: int | None = None) -> Problems:
    return (problem.at(field, index) for problem in problems)


def in_node(problems: Iterable[Problem], node: NodeProto) -> Problems:
    """Name the node in each problem. It is described at most once, since its name may be very long."""
    owner = None
    for problem in problems:
        owner = owner or (describe_node(node), node.name)
        yield problem.owned_by(*owner)


def repeats(names: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each name that has occurred before, with its index."""
    firsts: dict[str, int] = {}
    return ((index, name) for index, name in enumerate(names) if firsts.setdefault(name, index) != index)


def errors(problems: Iterable[Problem], file: str | None = None) -> Iterator[ValidationError]:
    """Give one error for each fault."""
    causes: set[Hashable] = set()
    for problem in problems:
        if problem.cause is None or (problem.code, problem.cause) not in causes:
            causes.add((problem.code, problem.cause))
            yield problem.error(file)
