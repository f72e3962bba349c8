"""What the backend offers an operator while it lays out its calls."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.kernels.arguments import Arguments
from ontrain.kernels.compiler import Kernel
from ontrain.kernels.runner import EVERY_MICRO_BATCH
from ontrain.ops.node import Node
from ontrain.ops.views import Buffer, Destination, View

_WORTH_SHARING = 3000  # cycles: below this, meeting at a counter costs more than a second thread saves


class Emitter(abc.ABC):
    """Takes kernel calls. Nothing runs yet: calls and buffers are recorded, to be planned."""

    samples: int  # the most invocations that a call gets
    batch: int  # the invocations that one team usually takes in a step
    threads: int  # that share each call

    @abc.abstractmethod
    def call(
        self,
        kernel: Kernel,
        arguments: Arguments,
        parts: int = 1,
        *,
        flops: int = 0,
        schedule: int = EVERY_MICRO_BATCH,
        overwrites: Sequence[Buffer] = (),
    ) -> None:
        """`flops` is for one invocation. The call's one result may take the place of any buffer in `overwrites`."""

    @abc.abstractmethod
    def scratch(self, shape: Sequence[int], per_sample: bool = False) -> View:
        """A layer-scope tensor. It lives from the first call that names it to the last, and starts as garbage."""

    @abc.abstractmethod
    def lasting(self, shape: Sequence[int]) -> View:
        """A layer-scope tensor that keeps its contents from one micro-batch to the next."""

    @abc.abstractmethod
    def constant(self, values: np.ndarray) -> View:
        """A table that the calls need, stored as it is if int64 and otherwise as float32."""

    @property
    @abc.abstractmethod
    def control(self) -> View:
        """The control block, where a kernel can report bad data."""

    def parts(self, cycles: float) -> int:
        """How many threads should share a call that takes about so long on one."""
        return max(min(self.threads, int(cycles / _WORTH_SHARING)), 1)


class Layer(Emitter):
    """One operator's tensors. Those of integers or truth values are held as float32 too.

    A view has the shape of one invocation of the file. Where no input of the model affects an operator, its views
    have no sample step and its calls get a count of 1.
    """

    node: Node
    saved: dict[str, Any]  # what forward leaves for backward

    @abc.abstractmethod
    def input(self, slot: int) -> View: ...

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
    def is_only_use(self, slot: int) -> bool:
        """Whether this input is a weight that nothing else reads."""

    def result(self, bias_slot: int | None = None) -> Destination:
        """The first output, with its fused clamp and the bias in `bias_slot`, if that is present."""
        bias = self.input(bias_slot) if bias_slot is not None and self.node.has(bias_slot) else None
        return Destination(self.output(), bias, clamp=self.node.option("clamp", None))
