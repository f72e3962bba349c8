"""Words of bits that list which cells are not zero."""

from typing import TYPE_CHECKING, Any

from ontrain.kernels.jit.instructions import Int, Vector, instruction

if TYPE_CHECKING:
    from ontrain.kernels.jit.builder import Builder


def _is_nonzero(builder: "Builder", value: Any) -> Any:
    return builder.fcmp_unordered("!=", value, builder.floats(None))


@instruction
def nonzero_bits(builder: "Builder", value: Vector) -> Int:
    """Bit n says that lane n is not zero. NaN is not zero."""
    return builder.zext(builder.bitcast(_is_nonzero(builder, value), builder.integer_of(builder.lanes)), builder.word)


@instruction
def push_nonzero(builder: "Builder", bits: Vector, value: Vector) -> Vector:
    """Each lane of `bits` is 32 bits, not a number: shift them up, and let the lowest say that `value` is not zero."""
    lanes = builder.bitcast(bits, builder.integers)
    pushed = builder.sub(builder.add(lanes, lanes), builder.sext(_is_nonzero(builder, value), builder.integers))
    return builder.bitcast(pushed, builder.floats)


@instruction
def bits_at(builder: "Builder", pointer: Any, index: Int) -> Int:
    """A float's 32 bits."""
    cell = builder.bitcast(builder.gep(pointer, [index]), builder.int32.as_pointer())
    return builder.zext(builder.load(cell), builder.word)


@instruction
def lowest_bit(builder: "Builder", bits: Int) -> Int:
    """The position of the lowest bit that is set. There must be one."""
    return builder.cttz(bits, builder.integer_of(1)(1))
