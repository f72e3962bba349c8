"""Words of bits that list which cells are not zero."""

from typing import Any

from llvmlite import ir
from numba import types

from ontrain.kernels.arguments import WORD
from ontrain.kernels.jit.lanes import FLOATS, INTEGERS
from ontrain.kernels.jit.simd import INT, instruction, vector
from ontrain.kernels.target import LANES


def _is_nonzero(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("!=", value, FLOATS(None))


@instruction(types.intp, vector)
def nonzero_bits(builder: Any, value: Any) -> Any:
    """Bit n says that lane n is not zero. NaN is not zero."""
    return builder.zext(builder.bitcast(_is_nonzero(builder, value), ir.IntType(LANES)), WORD)


@instruction(vector, vector, vector)
def push_nonzero(builder: Any, bits: Any, value: Any) -> Any:
    """Each lane of `bits` is 32 bits, not a number: shift them up, and let the lowest say that `value` is not zero."""
    lanes = builder.bitcast(bits, INTEGERS)
    pushed = builder.sub(builder.add(lanes, lanes), builder.sext(_is_nonzero(builder, value), INTEGERS))
    return builder.bitcast(pushed, FLOATS)


@instruction(types.intp, None, types.intp)
def bits_at(builder: Any, pointer: Any, index: Any) -> Any:
    """A float's 32 bits."""
    return builder.zext(builder.load(builder.bitcast(builder.gep(pointer, [index]), INT.as_pointer())), WORD)


@instruction(types.intp, types.intp)
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set. There must be one."""
    return builder.cttz(bits, ir.IntType(1)(1))
