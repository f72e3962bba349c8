"""What an operator is. Every fact has a default, so a class states only what sets it apart."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ontrain.graph import Operator, Shape
from ontrain.ops.facts import Fused, Scales, Trait, Types, Versions, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node


class Add(Protocol):
    """Adds an operator to the graph and returns its output. An input is a tensor's number, or an array."""

    def __call__(self, kind: str, *inputs: int | np.ndarray, dtype: str = "float32", **options: Any) -> int: ...


class Op:
    """One family of operators: what is known of it, its checks and shape rule, and its forward and backward pass."""

    # In a file
    operands: tuple[int, int] = (1, 1)  # the fewest inputs, and the most
    types = Types()
    weights = Weights()
    scales = Scales()
    versions = Versions()
    activation = Fused.APPLIED
    options_table: str | None = None  # the schema's name for it, unless that is the operator's own, as in AddOptions
    needs_options = False  # LiteRT refuses it without its table
    takes_state = False  # it may have variable tensors, which it never reads
    takes_empty = False  # some of its inputs may have no cells
    internal = False  # made by rewrites, and found in no file

    # In a graph
    traits = Trait.NONE
    is_view = False  # the output is input 0 under another shape, so nothing runs
    clamp: tuple[float, float] | None = None  # the limits of an activation that only clamps
    is_padding = False  # it adds a border by the amounts in slot 1, of the value in slot 2 or else of zeros
    fuses_clamp = False  # a clamp after it folds into the option "clamp", which `layer.result()` applies
    fuses_padding = False  # a PAD of zeros before it folds into the option "zeros", which `window_of` reads
    mixes_channels = True  # false for a layer that makes each result from one channel of its input
    may_outgrow = False  # it can give an integer that float32 does not hold, or divide by zero
    is_random = False  # in training, it gives other values in each step
    statistics: tuple[int, ...] = ()  # the slots of weights that follow what it measures, and have no gradient
    divisor_slot: int | None = None  # the input that it divides by

    limits = ""  # for the manual

    @property
    def adds_bias(self) -> bool:
        """Whether it is a sum of products and a bias. On codes, the bias then has the products' scale."""
        return False

    def roles(self, operator: Operator) -> Mapping[int, str]:
        """The slots whose constants are weights, with what each is called."""
        return self.weights.roles

    def shapes(self, node: Node) -> list[Shape]:
        """Check everything that the kernels will trust, and return the shape of each output."""
        raise NotImplementedError

    def fold(self, node: Node) -> list[np.ndarray] | None:
        """The outputs, if they are known before anything runs. They are then cast to the outputs' types."""
        return None

    def expand(self, node: Node, add: Add) -> list[int] | None:
        """Spell the operator with others and return the tensors that stand for its outputs, or None to keep it."""
        return None

    def differentiable(self, node: Node) -> Collection[int]:
        """The inputs that a gradient can reach."""
        return node.slots

    def measures(self, wanted: Collection[int]) -> bool:
        """Whether its `statistics` move, in a step that gives these inputs a gradient."""
        return False

    def holds_values(self, slot: int) -> bool:
        """Whether the result is made of this operand, as against indices or weights."""
        types = self.types
        if types.value_slots is not None:
            return slot in types.value_slots
        return slot == self.weights.input or not (types.indices or types.kernel_types)

    def shared_slots(self, node: Node) -> Collection[int]:
        """The inputs that must be the same for every sample, such as a convolution's filter."""
        return ()

    def keeps_samples_apart(self, node: Node) -> bool:
        """Whether, with a batch along the first axis of every computed tensor, each sample is treated on its own."""
        return False

    def output_channels(self, node: Node, slot: int, kernel: Shape) -> int:
        """Of a layer whose kernel, in this slot, has this shape."""
        return kernel[self.weights.channel_axis]

    def exact_extremes(self, low: int, high: int) -> tuple[int, int]:
        """Of an integer constant's extremes, those that must be exact. One that cannot reach the result is 0."""
        return low, high

    def forward(self, layer: Layer) -> None:
        raise NotImplementedError

    def backward(self, layer: Layer) -> None:
        """Called only if some input `wants` a gradient and some output has one."""
        raise NotImplementedError


def known(node: Node) -> list[np.ndarray] | None:
    """The values of the inputs that are present, if all are constants that do not train."""
    values = [data for slot in node.slots if (data := node.input(slot).data) is not None]
    return values if len(values) == len(node.slots) else None


def reshaped(add: Add, tensor: int, shape: Sequence[int], dtype: str = "float32") -> int:
    return add("RESHAPE", tensor, np.array(shape, np.int32), dtype=dtype)
