"""What an operator is, and the table in which each enters itself."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node


class Add(Protocol):
    """Adds an operator to the graph and returns its output. An input is a tensor's number, or an array."""

    def __call__(self, kind: str, *inputs: int | np.ndarray, dtype: str = "float32", **options: Any) -> int: ...


class Op:
    """One family of operators: its checks and shape rule, its forward pass and its backward pass."""

    operands: ClassVar[tuple[int, int]] = (1, 1)  # the fewest inputs, and the most
    limits: ClassVar[str] = ""  # for the manual
    internal: ClassVar[bool] = False  # made by rewrites, and found in no file
    is_view: ClassVar[bool] = False  # the output is input 0 under another shape, so nothing runs
    fuses_clamp: ClassVar[bool] = False  # forward applies the option "clamp", as `layer.result()` does
    owns_activation: ClassVar[bool] = False  # its fused_activation_function is not one applied to its output
    takes_state: ClassVar[bool] = False  # it may have variable tensors, which it never reads
    takes_empty: ClassVar[bool] = False  # some of its inputs may have no cells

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

    def shared_slots(self, node: Node) -> Collection[int]:
        """The inputs that must be the same for every sample, such as a convolution's filter."""
        return ()

    def keeps_samples_apart(self, node: Node) -> bool:
        """Whether, with a batch along the first axis of every computed tensor, each sample is treated on its own."""
        return False

    def forward(self, layer: Layer) -> None:
        raise NotImplementedError

    def backward(self, layer: Layer) -> None:
        """Called only if some input `wants` a gradient and some output has one."""
        raise NotImplementedError


OPS: dict[str, Op] = {}
_OpClass = TypeVar("_OpClass", bound=type[Op])


def register(*kinds: str) -> Callable[[_OpClass], _OpClass]:
    def enter(family: _OpClass) -> _OpClass:
        for kind in kinds:
            if kind in OPS:
                raise ValueError(f"{kind} is registered twice")
            OPS[kind] = family()
        return family

    return enter


def known(node: Node) -> list[np.ndarray] | None:
    """The values of the inputs that are present, if all are constants that do not train."""
    values = [data for slot in node.slots if (data := node.input(slot).data) is not None]
    return values if len(values) == len(node.slots) else None
