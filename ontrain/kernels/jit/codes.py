"""Words that pack the codes of a quantized tensor, and their products.

A 32-bit word holds four codes as bytes, two as 16-bit integers, or one as a float: `Target.codes_in_a_word` says which
a processor multiplies best. Words travel in the same vectors as floats do, and only these instructions look inside.
"""

from typing import TYPE_CHECKING, Any

from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.instructions import Constant, Int, Vector, formula, instruction

if TYPE_CHECKING:
    from ontrain.kernels.jit.builder import Builder

# A float this large has no fraction, so adding it rounds, and leaves the whole number in the lowest bits.
ROUNDER = 1.5 * 2**23

_PAIR_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}  # by lanes

# Unlike `clip`, it makes `low` of a NaN, which a spare lane may hold, and which a weight of zero would not cancel.
within = formula(lambda x, low, high: lanes.at_most(lanes.where(x > low, x, low), high))


def _cut_up(builder: "Builder", vector: Any, per_word: int) -> Any:
    return builder.bitcast(vector, builder.vector_of(builder.integer_of(32 // per_word), per_word * builder.lanes))


@instruction
def store_codes(builder: "Builder", words: Any, index: Int, value: Vector, per_word: Constant) -> None:
    """From word `index` on. Floats are stored as they are, and of the others the lowest bits."""
    if per_word > 1:
        narrow = builder.vector_of(builder.integer_of(32 // per_word), builder.lanes)
        value = builder.trunc(builder.bitcast(value, builder.integers), narrow)
    builder.store(value, builder.bitcast(builder.gep(words, [index]), value.type.as_pointer()), align=1)


@instruction
def load_codes(builder: "Builder", words: Any, per_word: Constant) -> Vector:
    """A vector's worth of unsigned codes, as floats."""
    if per_word == 1:
        return builder.load(builder.vector_at(words, builder.word(0)), align=4)
    narrow = builder.vector_of(builder.integer_of(32 // per_word), builder.lanes)
    codes = builder.load(builder.bitcast(words, narrow.as_pointer()), align=1)
    return builder.sitofp(builder.zext(codes, builder.integers), builder.floats)


@instruction
def spread_word(builder: "Builder", words: Any, index: Int) -> Vector:
    return builder.bitcast(builder.spread(builder.load(builder.gep(words, [index]))), builder.floats)


@instruction
def add_code_products(builder: "Builder", sums: Vector, x: Vector, w: Vector, per_word: Constant) -> Vector:
    """To each lane's sum, the products of that lane's codes. Bytes are unsigned in `x`, and signed in `w`."""
    if per_word == 1:
        return builder.call_named(f"llvm.fmuladd.v{builder.lanes}f32", builder.floats, x, w, sums)
    sums = builder.bitcast(sums, builder.integers)
    if per_word == 2:
        pairs = (_cut_up(builder, each, per_word) for each in (x, w))
        products = builder.call_named(f"llvm.x86.{_PAIR_PRODUCTS[builder.lanes]}", builder.integers, *pairs)
        return builder.bitcast(builder.add(sums, products), builder.floats)
    # Assembly, because the intrinsic's types differ between the releases of LLVM that Numba comes with.
    sums = builder.assembly("vpdpbusd $3, $2, $0", "=v,0,v,v", sums, x, w)
    return builder.bitcast(sums, builder.floats)


@instruction
def sums_as_floats(builder: "Builder", sums: Vector, per_word: Constant) -> Vector:
    return sums if per_word == 1 else builder.sitofp(builder.bitcast(sums, builder.integers), builder.floats)


@instruction
def load_signed_bytes(builder: "Builder", words: Any) -> Vector:
    """A vector's worth, as floats."""
    narrow = builder.vector_of(builder.integer_of(8), builder.lanes)
    codes = builder.load(builder.bitcast(words, narrow.as_pointer()), align=1)
    return builder.sitofp(builder.sext(codes, builder.integers), builder.floats)


@instruction
def signed_byte(builder: "Builder", words: Vector, position: Constant) -> Vector:
    """That byte of each word, as a float."""
    on_top = builder.shl(
        builder.bitcast(words, builder.integers), builder.integers([24 - 8 * position] * builder.lanes)
    )
    return builder.sitofp(builder.ashr(on_top, builder.integers([24] * builder.lanes)), builder.floats)
