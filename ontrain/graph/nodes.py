"""Tensors, operators and the graph that joins them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ontrain._startup import frozen

Shape = tuple[int, ...]
ABSENT = -1  # the tensor number of an optional input that is left out


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = (code - zero_point) * scale, with one pair in all or one for each cell along `axis`.

    With a `block`, there is instead one for each run of so many cells, in the order in which they lie.
    """

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int = 0
    block: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape  # in one invocation of the file
    dtype: str = "float32"  # the schema's type name in lower case, which is NumPy's where NumPy has the type
    data: np.ndarray | None = None  # a constant's values, of this shape and type
    quantization: Quantization | None = None
    dynamic_axes: tuple[int, ...] = ()
    variable: bool = False  # state that the runtime keeps between invocations
    encoding: str = ""  # such as "compressed", where the stored values cannot be read; it then has no `data`
    weight: str | None = None  # the name of the weight that this tensor stands for; it then has no `data`
    is_sparse: bool = False  # the file has no room for most of its zeros

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Operator:
    index: int  # the position in the file, which operators made by a rewrite inherit
    kind: str  # the schema's name, such as CONV_2D, or a custom operator's own
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The options table by the circle schema's field names (stride_h, fused_activation_function), with enums as
    # numbers and vectors as tuples. Empty if the file has none. A custom operator's bytes are under "custom".
    options: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple["Graph", ...] = ()  # that it runs: a composite's, or the condition and the body of a WHILE

    def __str__(self) -> str:
        return f"operator {self.index} ({self.kind})"


@dataclass(frozen=True, eq=False)
class Graph:
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]  # each after those that feed it
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def keeps_state(self) -> bool:
        """Whether it reads resource variables, as a streaming model does."""
        return any(operator.kind == "READ_VARIABLE" for operator in self.operators)

    @cached_property
    def producers(self) -> dict[int, Operator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    @cached_property
    def consumers(self) -> dict[int, list[Operator]]:
        """The readers of every tensor; an operator that reads it twice is listed twice."""
        readers: dict[int, list[Operator]] = {tensor: [] for tensor in range(len(self.tensors))}
        for operator in self.operators:
            for tensor in operator.inputs:
                if tensor != ABSENT:
                    readers[tensor].append(operator)
        return readers


@frozen
class Weight:
    """Values that can be trained: a constant of the file, or one that a rewrite added."""

    name: str  # <operator index>/<role>
    tensor: (
        int  # the file's tensor that stores it, and whose layout it has; for an added weight, a number past the file's
    )
    shape: Shape
    uses: tuple[tuple[int, int], ...]  # the (operator index, input slot) pairs that it reaches; several if tied
    layer: int | None  # the index of the layer that owns it; None for a constant of arithmetic
    is_bias: bool = False
    is_statistic: bool = False  # a moving mean or variance, which has no gradient
