"""An operator together with its tensors, and the checks that operators share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.graph import ABSENT, Operator, Shape, Tensor

_LONGEST_VECTOR = 64


class Node:
    def __init__(self, operator: Operator, tensors: Sequence[Tensor]) -> None:
        self.operator, self.kind, self._tensors = operator, operator.kind, tensors

    def with_options(self, options: Mapping[str, Any]) -> "Node":
        return Node(replace(self.operator, options=options), self._tensors)

    def has(self, slot: int) -> bool:
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] != ABSENT

    def input(self, slot: int) -> Tensor:
        if not self.has(slot):
            raise self.malformed(f"its input {slot} is missing")
        return self._tensors[self.operator.inputs[slot]]

    def optional(self, slot: int | None) -> Tensor | None:
        return self.input(slot) if slot is not None and self.has(slot) else None

    def is_computed(self, slot: int) -> bool:
        """Whether an input is neither a constant nor a weight."""
        return self.input(slot).data is None and self.input(slot).weight is None

    def output(self, slot: int = 0) -> Tensor:
        """Until shapes are inferred, only its type can be trusted."""
        return self._tensors[self.operator.outputs[slot]]

    @property
    def outputs(self) -> list[Tensor]:
        return [self._tensors[number] for number in self.operator.outputs]

    @property
    def slots(self) -> list[int]:
        """The inputs that are present."""
        return [slot for slot, tensor in enumerate(self.operator.inputs) if tensor != ABSENT]

    def shape(self, slot: int, rank: int | None = None) -> Shape:
        shape = self.input(slot).shape
        if rank is not None and len(shape) != rank:
            raise self.malformed(f"its input {slot} has shape {list(shape)}, but must have {rank} dimensions")
        return shape

    def option(self, name: str, default: Any = 0) -> Any:
        value = self.operator.options.get(name)
        return default if value is None else value

    def positive(self, name: str, default: int = 0) -> int:
        if (value := self.option(name, default)) < 1:
            raise self.malformed(f"its {name} is {value}, but must be at least 1")
        return int(value)

    def integers(self, slot: int) -> np.ndarray:
        """An input that shapes the operator, and so must be known before anything runs."""
        tensor = self.input(slot)
        if not tensor.dtype.startswith(("int", "uint")):
            raise self.malformed(f"its input {slot} is {tensor.dtype}, but must hold integers")
        if tensor.data is None:
            raise self.unsupported(f"its input {slot} depends on the data, but must be constant")
        return tensor.data.astype(np.int64)

    def integer(self, slot: int) -> int:
        if (values := self.integers(slot)).size != 1:
            raise self.malformed(f"its input {slot} has shape {list(values.shape)}, but must be one number")
        return values.item()

    def vector(self, slot: int, length: int | None = None) -> list[int]:
        """Constant integers, one for each axis or the like."""
        values = self.integers(slot)
        if values.ndim != 1 or (len(values) != length if length is not None else len(values) > _LONGEST_VECTOR):
            wanted = "a short vector" if length is None else f"a vector of {length}"
            raise self.malformed(f"its input {slot} has shape {list(values.shape)}, but must be {wanted}")
        return values.tolist()

    def sizes(self, slot: int, length: int | None = None) -> Shape:
        if min(sizes := self.vector(slot, length), default=0) < 0:
            raise self.malformed(f"its input {slot} holds a negative size: {sizes}")
        return tuple(sizes)

    def paddings(self, slot: int, rank: int) -> list[tuple[int, int]]:
        """The cells before and after on each of `rank` axes."""
        amounts = self.integers(slot)
        if amounts.shape != (rank, 2):
            raise self.malformed(f"its input {slot} has shape {list(amounts.shape)}, but must have {[rank, 2]}")
        if (amounts < 0).any():
            raise self.malformed(f"its input {slot} holds a negative amount: {amounts.tolist()}")
        return [(before, after) for before, after in amounts.tolist()]

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.malformed(f"axis {axis} is out of range for {rank} dimensions")
        return int(axis) % rank

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        sizes = [set(column) - {1} for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)]
        if any(len(column) > 1 for column in sizes):
            raise self.malformed(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        return tuple(column.pop() if column else 1 for column in sizes)

    def same_type(self, *slots: int, result: bool = True) -> str:
        """The type of those of these inputs that are present, which must agree, with the outputs' too if `result`."""
        tensors = [self.input(slot) for slot in slots if self.has(slot)]
        tensors += self.outputs if result else []
        if len(types := {tensor.dtype for tensor in tensors}) > 1:
            raise self.malformed(f"its tensors must have one type, but have {' and '.join(sorted(types))}")
        return types.pop()

    def floats(self, *slots: int) -> None:
        """Require these inputs, and the outputs, to be real numbers."""
        if (dtype := self.same_type(*slots)) != "float32":
            raise self.unsupported(f"it computes in {dtype}")

    def malformed(self, cause: str) -> ModelError:
        return ModelError(f"{self.operator}: {cause}")

    def unsupported(self, cause: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"{self.operator}: {cause}")
