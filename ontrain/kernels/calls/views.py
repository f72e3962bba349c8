"""Storage that is yet to be placed, and strided views of it. Offsets and strides count cells of the storage's type."""

import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ontrain._startup import frozen
from ontrain.kernels.epilogue import Epilogue

Shape = tuple[int, ...]
Range = tuple[float, float]
FLOAT32, FLOAT64, INT32, INT64 = map(np.dtype, ("float32", "float64", "int32", "int64"))


class Kind(enum.StrEnum):
    CONSTANT = "constant"
    TRAINABLE = "trainable"
    GRADIENT = "gradient"
    OPTIMIZER_STATE = "optimizer state"
    ACTIVATION = "activation"
    BACK_PROP = "back-prop"
    LAYER_SCOPE = "layer-scope"
    CONTROL = "control"  # the few words through which Python and the kernels talk


@dataclass(eq=False)
class Buffer:
    """A tensor's storage. Where it lies is known only to the tensor registry."""

    name: str
    kind: Kind
    size: int  # in cells
    dtype: np.dtype = FLOAT32
    owner: str = ""  # for a layer-scope tensor, its layer's type
    has_zeros: bool = False  # a ReLU made or gated it: a hint for speed, which no result depends on

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


@frozen
class View:
    """The tensor of one invocation. That of the next lies `sample_stride` further on; 0 means that they share it."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    sample_stride: int = 0

    @classmethod
    def of(cls, buffer: Buffer, shape: Sequence[int], per_sample: bool = False) -> "View":
        shape = tuple(shape)
        return cls(buffer, shape, dense_strides(shape), 0, math.prod(shape) if per_sample else 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def byte_offset(self) -> int:
        return self.offset * self.buffer.dtype.itemsize

    def reshape(self, *shape: int) -> "View":
        """Only for a view with no gaps. One size may be -1."""
        assert all(
            size == 1 or a == b for size, a, b in zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        )
        shape = tuple(self.size // -math.prod(shape) if size == -1 else size for size in shape)
        assert math.prod(shape) == self.size
        return View(self.buffer, shape, dense_strides(shape), self.offset, self.sample_stride)

    def transpose(self, *order: int) -> "View":
        return replace(self, shape=tuple(self.shape[n] for n in order), strides=tuple(self.strides[n] for n in order))

    def __getitem__(self, index: Any) -> "View":
        """Slices, integers and None, as NumPy reads them."""
        shape, strides, offset, axis = [], [], self.offset, 0
        for item in index if isinstance(index, tuple) else (index,):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            cells = range(self.shape[axis])[item]
            if isinstance(cells, range):
                shape.append(len(cells))
                strides.append(self.strides[axis] * cells.step)
                cells = cells.start
            offset, axis = offset + cells * self.strides[axis], axis + 1
        return View(
            self.buffer, (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), offset, self.sample_stride
        )

    def shifted(self, cells: int) -> "View":
        return View(self.buffer, self.shape, self.strides, self.offset + cells, self.sample_stride)


@functools.lru_cache(maxsize=512)  # planning asks for the same few shapes thousands of times
def dense_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= int(size)
    return tuple(reversed(strides))


@frozen
class Destination:
    """Where a result goes, and what must happen to it on the way: see `Epilogue`.

    `addend` and `gate` are laid out as the buffer under `view` is, so `at` can narrow all three at once.
    """

    view: View
    bias: View | None = None
    addend: Buffer | None = None
    fresh: bool = False
    clamp: Range | None = None
    gate: tuple[Buffer, Range] | None = None

    def at(self, view: View) -> "Destination":
        """The same, for another view of the same buffer."""
        return replace(self, view=view)

    def again(self) -> "Destination":
        """For a further contribution to cells that this destination has written."""
        return replace(self, bias=None, addend=self.view.buffer, fresh=False)

    def spent_gate(self, *operands: View) -> list[Buffer]:
        """What a call may overwrite if it reads each cell of the gate only before it writes that of the result."""
        if self.gate is None or any(view.buffer is self.gate[0] for view in operands):
            return []
        return [self.gate[0]]

    def epilogue(self) -> Epilogue:
        low, high = self.clamp or (self.gate[1] if self.gate else (-math.inf, math.inf))
        return Epilogue(
            bias=self.bias,
            addend=self.addend and replace(self.view, buffer=self.addend),
            fresh=self.fresh,
            gate=self.gate and replace(self.view, buffer=self.gate[0]),
            clamps=self.clamp is not None,
            low=low,
            high=high,
        )
