"""What a model computes."""

import copy
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ontrain._hashing import sha256
from ontrain.errors import ModelError
from ontrain.graph import Graph, Port, Tensor, Weight, computed_from
from ontrain.graph.quantization import PACKED_BITS, is_quantized
from ontrain.model import cutting
from ontrain.model.source import Source
from ontrain.ops import op_of
from ontrain.passes.composites import inline_composites
from ontrain.passes.dependence import reached_from_inputs
from ontrain.passes.loops import InnerWeight, with_loops
from ontrain.passes.prepare import check_supported, cut, refusals
from ontrain.passes.real import to_real
from ontrain.passes.runtime_rules import check_rules
from ontrain.passes.shapes import infer_shapes
from ontrain.passes.spectra import without_complex
from ontrain.passes.types import check_types
from ontrain.passes.weights import weight_values


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A source's graph, sized and cut as the user asked, and perhaps rewritten since.

    `graph` keeps the tensor numbers and operator indices of `stored`, so that either can be looked up in the other.
    """

    source: Source
    input_shapes: Any  # as `load` takes them
    cut_at: tuple[int, ...] | None  # the tensors that it ends at, unless those are the file's outputs
    stored: Graph  # in the file's own types; a rewrite changes at most its ports
    graph: Graph  # in real values: what runs and trains
    weights: tuple[Weight, ...]
    default_trainable: tuple[str, ...]  # the only weights to train, unless the user chooses; empty for no preference
    fresh_values: Mapping[str, np.ndarray] = field(default_factory=dict)  # of the weights that the file does not start
    inner: Mapping[str, InnerWeight] = field(default_factory=dict)  # those of them that lie in a loop's body
    meaning: str = ""  # what else the added weights' values depend on, for the fingerprint

    @staticmethod
    def of(source: Source, outputs: Any = None, input_shapes: Any = None) -> "Network":
        """The cut comes before every check, so that what lies behind it need not pass them."""
        resized = {} if input_shapes is None else cutting.other_resolutions(source.graph, source.aliases, input_shapes)
        if resized:
            from ontrain.model.resolution import at_resolution

            source = at_resolution(source, resized)
        stored = source.graph
        if input_shapes is not None:
            stored = cutting.with_input_shapes(stored, source.aliases, input_shapes)
        if outputs is not None:
            stored = cutting.ending_at(stored, source.aliases, outputs)
        check_types(stored, source.format)
        if source.format == "tflite":
            check_rules(stored)
        weights = _weights_within(stored, source.weights)
        real = without_complex(inline_composites(to_real(stored, weights, source.graph)))
        graph, inner = with_loops(infer_shapes(real))
        cut_at, head = None if outputs is None else stored.outputs, _names_among(weights, source.new_head)
        network = Network(source, copy.deepcopy(input_shapes), cut_at, stored, graph, weights, head, inner=inner)
        biases = [name for name, weight in inner.items() if weight.is_bias]
        return (
            network.with_graph(graph, {name: each.values for name, each in inner.items()}, biases) if inner else network
        )

    def with_graph(
        self, graph: Graph, values: Mapping[str, np.ndarray] | None = None, biases: Collection[str] = ()
    ) -> "Network":
        """This network, computed by another graph whose tensors may stand for further weights.

        `values` starts each of those, and any old weight that is to start anew. `biases` names the further biases.
        """
        fresh = {name: _read_only(each) for name, each in (values or {}).items()}
        weights = {weight.name: weight for weight in self.weights}
        for number, tensor in enumerate(graph.tensors):
            if tensor.weight is not None and tensor.weight not in weights:
                if tensor.weight not in fresh:
                    raise ValueError(f"weight {tensor.weight} is added with no values to start from")
                weights[tensor.weight] = _added_weight(graph, number, tensor.weight, tensor.weight in biases)
        for name, each in fresh.items():
            if name not in weights or weights[name].shape != each.shape:
                raise ValueError(f"the graph has no weight {name} of shape {each.shape}")
        return replace(self, graph=graph, weights=tuple(weights.values()), fresh_values={**self.fresh_values, **fresh})

    def initial_values(self, weight: Weight) -> np.ndarray:
        """What a weight starts from, as float32. Do not write to them: they may be the model's own."""
        fresh = self.fresh_values.get(weight.name)
        return weight_values(self.stored, weight) if fresh is None else fresh

    def is_in_file(self, weight: Weight) -> bool:
        return weight.tensor < len(self.stored.tensors)

    def stored_form(self, weight: Weight) -> Tensor:
        """The constant that holds a weight, for its name, type and scheme. An added weight counts as float32."""
        if self.is_in_file(weight):
            return self.stored.tensors[weight.tensor]
        return Tensor(weight.name, weight.shape, data=self.initial_values(weight))

    @cached_property
    def samples_per_invocation(self) -> int:
        """The size of a leading axis that all ports share, or else 1."""
        shapes = (self.graph.tensors[number].shape for number in self.stored.inputs + self.stored.outputs)
        leading = {shape[0] if shape else 1 for shape in shapes}
        return max(leading.pop(), 1) if len(leading) == 1 else 1

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(map(self._port, self.stored.inputs))

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(map(self._port, self.stored.outputs))

    def _port(self, number: int) -> Port:
        tensor, shape = self.stored.tensors[number], self.graph.tensors[number].shape
        return Port(
            tensor.name,
            shape[1:] if shape[:1] == (self.samples_per_invocation,) else shape,
            tensor.dtype,
            tensor.quantization if is_quantized(tensor) else None,
            tuple(alias for alias in self.source.aliases.get(number, ()) if alias != tensor.name),
        )

    @cached_property
    def labels(self) -> tuple[str, ...] | None:
        """The file's class names, if an output has as many classes."""
        counts = {size for port in self.outputs for size in port.shape}
        if any(port.shape[-1:] in ((), (1,)) for port in self.outputs):  # a single score tells two classes apart
            counts.add(2)
        candidates = self.source.conventions.labels, self.source.packed_labels
        return next((each for each in candidates if each and len(each) in counts), None)

    @cached_property
    def new_head(self) -> tuple[str, ...]:
        """The weights of the source's new head, unless a cut has left them out."""
        return _names_among(self.weights, self.source.new_head)

    @cached_property
    def is_quantized(self) -> bool:
        """Whether the file computes in codes, and does not merely store its weights so."""
        return any(is_quantized(self.stored.tensors[number]) for number in reached_from_inputs(self.stored))

    @property
    def adapters(self) -> list[str]:
        """The names of the weights that LoRA has added."""
        return [weight.name for weight in self.weights if "/lora_" in weight.name]

    def is_coarse(self, weight: Weight) -> bool:
        """Whether it is stored in under 8 bits, whose steps are wider than most updates."""
        return self.stored_form(weight).dtype in PACKED_BITS

    @property
    def has_other_inputs(self) -> bool:
        """Whether a rewrite has it take what the file does not, so that its samples cannot be run through the file."""
        inputs, sized = self.source.graph.inputs, (self.stored.tensors, self.graph.tensors)
        return self.stored.inputs != inputs or any(sized[0][n].shape != sized[1][n].shape for n in inputs)

    @property
    def rounds_on_export(self) -> bool:
        """Whether a file in the source's own types rounds anything."""
        return self.is_quantized or any(self.stored_form(weight).dtype != "float32" for weight in self.weights)

    @cached_property
    def fingerprint(self) -> str:
        """The same for models of one structure, whatever their format, names and weight values."""
        graph = self.stored
        structure = (
            [(op.index, op.kind, op.inputs, op.outputs, _settings(op.options)) for op in graph.operators],
            [(port.shape, port.dtype) for port in self.inputs + self.outputs],
            [(weight.name, weight.shape) for weight in self.weights],
            graph.inputs,
            graph.outputs,
        )
        return sha256((repr(structure) + self.meaning).encode()).hexdigest()

    def check_static(self) -> None:
        """Refuse a model with a dynamic dimension besides the batch."""
        inputs = (self.stored.tensors[number] for number in self.stored.inputs)
        if unsized := [tensor for tensor in inputs if any(tensor.dynamic_axes)]:
            found = " and ".join(f"{tensor.name!r} has shape {cutting.open_shape(tensor)}" for tensor in unsized)
            sizes = ", ".join("N" if size is None else str(size) for size in cutting.open_shape(unsized[0])[1:])
            raise ModelError(
                f"input {found}, with a dynamic dimension besides the batch; "
                f"give its size, as in load(..., input_shapes={{{unsized[0].name!r}: (1, {sizes})}})"
            )

    def check_runnable(self) -> None:
        """Refuse a model none of whose outputs can be computed, before any other question is asked about it."""
        self.check_static()
        refused = [number for operator in refusals(self.graph) for number in operator.outputs]
        if computed_from(self.graph, refused).issuperset(self.graph.outputs):
            check_supported(cut(self.graph, self.graph.outputs))


def _weights_within(graph: Graph, weights: Iterable[Weight]) -> tuple[Weight, ...]:
    """The weights, and those of their uses, that are left after a cut."""
    present, kept = {operator.index for operator in graph.operators}, []
    for weight in weights:
        if uses := tuple(use for use in weight.uses if use[0] in present):
            layer = weight.layer if weight.layer is None or weight.layer in present else uses[0][0]
            kept.append(replace(weight, uses=uses, layer=layer))
    return tuple(kept)


def _names_among(weights: Iterable[Weight], names: Collection[str]) -> tuple[str, ...]:
    return tuple(weight.name for weight in weights if weight.name in names)


def _added_weight(graph: Graph, number: int, name: str, is_bias: bool) -> Weight:
    """It belongs to the layer whose index its first reader has inherited."""
    readers = dict.fromkeys(graph.consumers[number])
    uses = tuple((each.index, slot) for each in readers for slot, read in enumerate(each.inputs) if read == number)
    if not uses:
        raise ValueError(f"weight {name} is added, and nothing reads it")
    is_statistic = uses[0][1] in op_of(next(iter(readers)).kind).statistics
    return Weight(name, number, graph.tensors[number].shape, uses, uses[0][0], is_bias, is_statistic)


def _read_only(values: np.ndarray) -> np.ndarray:
    copy = np.array(values, np.float32)
    copy.setflags(write=False)
    return copy


def _settings(options: Mapping[str, Any]) -> list[tuple[str, Any]]:
    # Defaults are left out, so that a newer schema with more fields gives the same fingerprint.
    return sorted((name, value) for name, value in options.items() if value)
