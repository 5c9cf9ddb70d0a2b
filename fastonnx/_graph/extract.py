"""Cutting the part between some values out of a model. The part shares the model's bytes, so no weight is read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from fastonnx._core.kernels.bulk_fields import strings_of
from fastonnx._core.kernels.graph_index import GraphIndex
from fastonnx._graph.file_constants import standardise_file_constants
from fastonnx._graph.scopes import initializer_names
from fastonnx._graph.shapes import declaration_of
from fastonnx._graph.structure import called_functions, needed_nodes, sort
from fastonnx._graph.value_names import definer, listed_names, node_text, where_defined
from fastonnx._schema import either
from fastonnx._schema.domains import DEFAULT_DOMAINS
from fastonnx._schema.messages import GraphProto, ModelProto, ValueInfoProto

MAX_COMPARED = 20_000  # names, in the search for one that was misspelt
STANDARD_DOMAINS = (*DEFAULT_DOMAINS, "ai.onnx.ml")


class Extractor:
    """Cuts any number of parts out of one model."""

    def __init__(self, model: either.ModelProto) -> None:
        self.model = ModelProto._accept(model)
        self.graph = self.model.graph
        self._index = GraphIndex(self.graph)

    def _advice(self, name: str) -> str:
        import difflib

        if sentence := where_defined(self._index, name):
            return f"{sentence} A cut cannot go through a subgraph: cut at that node's inputs or outputs."
        node = self._index.node_named(name)
        if node is not None and node.output and node._parent is self.graph:
            return f" Did you mean {node.output[0]!r}?"
        made = (output for position in range(len(self.graph.node)) for output in self._index.makes(position))
        known = itertools.chain(made, initializer_names(self.graph), strings_of(self.graph.input, "name"))
        names = [other for other in itertools.islice(known, MAX_COMPARED) if type(other) is str]
        close = difflib.get_close_matches(name, names, n=1, cutoff=0.8)
        return f" Did you mean {close[0]!r}?" if close else ""

    def untyped(self, names: Iterable[str]) -> list[str]:
        """Those of the graph's values whose types the model does not give."""
        names = list(names)
        if unknown := [name for name in names if not self._index.defines(name)]:
            raise ValueError(f"The main graph has no value named {listed_names(unknown)}.{self._advice(unknown[0])}")
        return [name for name in names if declaration_of(self._index, name) is None]

    def _why_untyped(self, name: str) -> str:
        """A sentence on the first operator before a value at which onnx's inference stops, if there is one."""
        known = {*STANDARD_DOMAINS, *(function.domain for function in self.model.functions)}
        for position in needed_nodes(self._index, [name]):
            node = self.graph.node[position]
            if node.domain not in known and self.untyped(self._index.makes(position)):
                return f" onnx infers no types past {node_text(node)}, of the domain {node.domain!r}."
        return ""

    def _reach(self, input_names: Sequence[str], output_names: Sequence[str]) -> tuple[list[int], set[str]]:
        """The positions of the nodes that the outputs depend on, and the names of the values that they read."""
        positions = needed_nodes(self._index, output_names, set(input_names))
        return positions, set(output_names).union(*map(self._index.reads, positions))

    def needed_inputs(self, input_names: Sequence[str], output_names: Sequence[str]) -> list[str]:
        """The model's own inputs that the outputs still depend on, past the given ones."""
        return self._missing(input_names, self._reach(input_names, output_names)[1])

    def _missing(self, input_names: Sequence[str], read: set[str]) -> list[str]:
        given = {*initializer_names(self.graph), *input_names}
        return [name for name in strings_of(self.graph.input, "name") if name in read and name not in given]

    def _is_taken(self, name: str) -> bool:
        return definer(self._index, name) is not None or bool(self._index.positions("value_info", name))

    def _copy_nodes(self, part: GraphProto, positions: list[int], input_names: Sequence[str]) -> None:
        nodes = self.graph.node
        part.node.extend(nodes[position] for position in positions)
        index = GraphIndex(part)
        for name in input_names:  # a node that is kept for another of its outputs must not make this one again
            if (position := index.maker(name)) is not None:
                spares = (f"{name}_unused{number or ''}" for number in itertools.count())
                outputs = part.node[position].output
                outputs[outputs.index(name)] = next(itertools.filterfalse(self._is_taken, spares))
        sort(index)

    def _copy_weights(self, part: GraphProto, read: set[str]) -> None:
        graph = self.graph
        notes = [note for note in graph.quantization_annotation if note.tensor_name in read]
        part.quantization_annotation.extend(notes)
        kept = read.union(entry.value for note in notes for entry in note.quant_parameter_tensor_names)
        tensors = graph.initializer
        part.initializer.extend(tensors[i] for i, name in enumerate(strings_of(tensors, "name")) if name in kept)
        part.sparse_initializer.extend([sparse for sparse in graph.sparse_initializer if sparse.values.name in kept])
        if self.model.ir_version < 4:  # every initializer was an input then
            unlisted = set(initializer_names(part)).difference(strings_of(part.input, "name"))
            part.input.extend([value for value in graph.input if value.name in unlisted])

    def _copy_types(self, part: GraphProto, read: set[str]) -> None:
        graph = self.graph
        places = {
            name: (values, position)
            for values in (graph.value_info, graph.input, graph.output)
            for position, name in enumerate(strings_of(values, "name"))
            if name in read
        }
        part.value_info.extend(values[position] for values, position in places.values())

    def extract_model(self, input_names: Sequence[str], output_names: Sequence[str]) -> ModelProto:
        """The model that computes these outputs from these inputs."""
        if untyped := self.untyped([*input_names, *output_names]):
            raise ValueError(
                f"The type of {listed_names(untyped)} is not known, so the model cannot be cut there."
                f"{self._why_untyped(untyped[0])} Declare it in `model.graph.value_info`."
            )
        return self._cut(input_names, output_names)

    def _cut(self, input_names: Sequence[str], output_names: Sequence[str]) -> ModelProto:
        """As `extract_model`, except that an output may lack its type."""
        for names in (input_names, output_names):
            if len(set(names)) != len(names):
                raise ValueError(f"A name is given twice in {listed_names(names)}.")
        positions, read = self._reach(input_names, output_names)
        if missing := self._missing(input_names, read):
            raise ValueError(f"The outputs also depend on {listed_names(missing)}, which must be among the inputs.")
        old = self.model
        model = ModelProto(ir_version=old.ir_version, producer_name="fastonnx.utils.extract_model")
        model.opset_import.extend(old.opset_import)
        model.configuration.extend(old.configuration)
        part = model.graph
        part.name = f"Extracted from {{{self.graph.name!s}}}"
        for values, names in ((part.input, input_names), (part.output, output_names)):
            values.extend([declaration_of(self._index, name) or ValueInfoProto(name=name) for name in names])
        self._copy_nodes(part, positions, input_names)
        read.update(*map(self._index.makes, positions))
        self._copy_weights(part, read)
        self._copy_types(part, read)
        model.functions.extend(called_functions(old, [part]))
        standardise_file_constants(model)  # or the whole of their files would have to go along
        return model
