"""What the backend offers an operator while it lays out its calls."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from ontrain.graph import Graph
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import Destination, View
from ontrain.ops.node import Node


class Body(Protocol):
    """A graph within an operator, whose forward calls have been laid out."""

    results: list[View]

    def gradients(self, seeds: Mapping[int, View], sums: Mapping[int, View]) -> dict[int, View | None]:
        """From the gradients of outputs to those of the wanted inputs, by position. Those with `sums` add to them."""


class Layer(Emitter):
    """One operator's tensors. `input` and `output` are float32, also where they hold integers or truth values.

    A view has the shape of one invocation of the file. Where no input of the model affects an operator, its views
    have no sample stride and its calls get a count of 1.
    """

    node: Node
    saved: dict[str, Any]  # what forward leaves for backward
    is_training: bool  # whether these calls are those of a step that updates weights
    group: int  # invocations whose statistics are taken together; a micro-batch starts with such a group
    clock: View  # the words of `kernels/step/control.py` that random draws depend on

    @abc.abstractmethod
    def input(self, slot: int) -> View: ...

    @abc.abstractmethod
    def indices(self, slot: int) -> View:
        """An input of whole numbers, for a kernel that takes int32."""

    @abc.abstractmethod
    def output(self, slot: int = 0) -> View: ...

    @abc.abstractmethod
    def wants(self, slot: int) -> bool:
        """Whether backward must give this input a gradient. Forward may ask too."""

    @abc.abstractmethod
    def output_gradient(self, slot: int = 0) -> View:
        """It has already been through the gate of a fused clamp. It must not be written."""

    @abc.abstractmethod
    def has_output_gradient(self, slot: int) -> bool:
        """False for one of several outputs that no loss depends on."""

    @abc.abstractmethod
    def gradient(self, slot: int) -> Destination:
        """Where one contribution to an input's gradient goes. Every cell must be written, through the epilogue."""

    @abc.abstractmethod
    def accumulator(self, slot: int) -> View:
        """An input's gradient so far, zero if there is none, for calls that add to some of its cells."""

    @abc.abstractmethod
    def pass_gradient(self, slot: int) -> None:
        """The output's gradient is, cell for cell, a contribution to this input's."""

    @abc.abstractmethod
    def tally(self, slot: int) -> Destination:
        """Where backward adds the sums and the counts, [2, cells], of the statistic in this slot."""

    @abc.abstractmethod
    def run_body(self, graph: Graph, inputs: Sequence[View], wanted: Collection[int]) -> Body:
        """`graph` is prepared, and the `inputs` are whole tensors. Those at the `wanted` positions get a gradient."""

    @abc.abstractmethod
    def is_only_use(self, slot: int) -> bool:
        """Whether this input is a weight that nothing else reads."""

    def result(self, bias_slot: int | None = None) -> Destination:
        """The first output, with its fused clamp and the bias in `bias_slot`, if that is present."""
        bias = self.input(bias_slot) if bias_slot is not None and self.node.has(bias_slot) else None
        if bias and bias.sample_stride:
            raise self.node.unsupported(f"its input {bias_slot} must be the same for every sample")
        return Destination(self.output(), bias, clamp=self.node.option("clamp", None))
