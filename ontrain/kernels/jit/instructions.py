"""The decorators that add a word to the kernels' vocabulary, and the kinds of value that such words take and give.

    @instruction
    def load(builder: "Builder", pointer: Any, index: Int) -> Vector:
        return builder.load(builder.vector_at(pointer, index), align=4)

A kernel calls `load(x, n)`, and the function runs while that kernel compiles, to write LLVM instructions into it.
A parameter of `Any` takes a value as it is; a result of `Any` is of the first parameter's kind.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from ontrain.kernels.jit.binding import deferred

Bool = Annotated[Any, "boolean"]
Int = Annotated[Any, "int64"]
Int32 = Annotated[Any, "int32"]
Float = Annotated[Any, "float32"]
Vector = Annotated[Any, "vector"]
Ints = Annotated[Any, "int32*"]
Words = Annotated[Any, "int64*"]
Floats = Annotated[Any, "float32*"]
Vectors = Annotated[Any, "vector*"]
Pointers = Annotated[Any, "float32**"]
Constant = Annotated[int, "constant"]  # known when the kernel compiles, and given as a Python integer


def _lowering() -> Any:
    from ontrain.kernels.jit import lowering

    return lowering


def instruction(emit: Callable[..., Any]) -> Any:
    return deferred(lambda target: _lowering().instruction(emit, target))


def formula(function: Callable[..., Any]) -> Any:
    """Make a function of `Lanes` callable from kernels, on vectors and numbers."""
    operands = len(inspect.signature(function).parameters)
    return deferred(lambda target: _lowering().formula(lambda _: function, 0, operands, 1, target))


def chosen_formula(look_up: Callable[[Any], Callable[..., Any]], operands: int, results: int = 1) -> Any:
    """As `formula`, for the function that the kernel's static field `formula` names. Pass the arguments first."""

    def choose(row: Any) -> Callable[..., Any]:
        return look_up(row.statics["formula"])

    return deferred(lambda target: _lowering().formula(choose, 1, operands, results, target))
