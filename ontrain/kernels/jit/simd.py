"""A vector register as a value, and raw pointers, so that a kernel can be a plain loop over vectors.

LLVM maps these operations to whatever the processor has. Loads take whole vectors, so the lanes past the end of a
row hold arbitrary values: `store_first` and `first_lanes` keep them out of the results. These names have a meaning
only inside a kernel or its helpers; code that plans calls reads `Target.lanes`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ontrain import _arithmetic
from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.binding import deferred
from ontrain.kernels.jit.compiler import inline
from ontrain.kernels.jit.instructions import (
    Bool,
    Constant,
    Float,
    Floats,
    Int,
    Ints,
    Pointers,
    Vector,
    Vectors,
    Words,
    instruction,
)
from ontrain.kernels.jit.instructions import chosen_formula as chosen_formula
from ontrain.kernels.jit.instructions import formula as formula

if TYPE_CHECKING:
    from ontrain.kernels.jit.builder import Builder

LANES = deferred(lambda target: target.lanes)  # floats in a vector

ceil_div = inline(_arithmetic.ceil_div)

splat = formula(lambda x: x)
fma = formula(lambda a, b, c: lanes.multiply_add(a, b, c))
exp = formula(lambda x: lanes.exp(x))
log = formula(lambda x: lanes.log(x))
larger = formula(lanes.at_least)
clip = formula(lanes.clip)
inside = formula(lanes.inside)


@instruction
def present(builder: "Builder", pointer: Any) -> Bool:
    """Whether an optional pointer field was given."""
    return builder.icmp_unsigned("!=", builder.ptrtoint(pointer, builder.word), builder.word(0))


@instruction
def at(builder: "Builder", pointer: Any, offset: Int) -> Any:
    """The pointer `offset` elements further on."""
    return builder.gep(pointer, [offset])


@instruction
def address_of(builder: "Builder", pointer: Any) -> Int:
    return builder.ptrtoint(pointer, builder.word)


@instruction
def floats_at(builder: "Builder", address: Int) -> Floats:
    return builder.inttoptr(address, builder.float32.as_pointer())


@instruction
def words_at(builder: "Builder", address: Int) -> Words:
    return builder.inttoptr(address, builder.word.as_pointer())


@instruction
def ints_at(builder: "Builder", address: Int) -> Ints:
    return builder.inttoptr(address, builder.int32.as_pointer())


@instruction
def load(builder: "Builder", pointer: Any, index: Int) -> Vector:
    return builder.load(builder.vector_at(pointer, index), align=4)


@instruction
def store(builder: "Builder", pointer: Any, index: Int, value: Vector) -> None:
    builder.store(value, builder.vector_at(pointer, index), align=4)


def _define_partial_store(builder: "Builder") -> None:
    """Halves, quarters and so on: AVX2's masked store is microcoded on AMD processors, and NEON has none."""
    (pointer, value, count), width = builder.function.args, builder.lanes
    while width := width // 2:
        low, high = builder.halves(value)
        stored = builder.and_(count, builder.word(width))
        taken = builder.icmp_signed("!=", stored, builder.word(0))
        with builder.if_then(taken):
            builder.store(low, builder.vector_at(pointer, builder.word(0), width), align=4)
        pointer, value = builder.gep(pointer, [stored]), builder.select(taken, high, low)
    builder.ret_void()


@instruction
def store_first(builder: "Builder", pointer: Any, index: Int, value: Vector, count: Int) -> None:
    """Store the first `count` lanes, or all of them if `count` is larger. It must not be negative."""
    with builder.if_else(builder.icmp_signed(">=", count, builder.word(builder.lanes)), likely=True) as (whole, part):
        with whole:
            builder.store(value, builder.vector_at(pointer, index), align=4)
        with part:
            operands = [builder.gep(pointer, [index]), value, count]
            function = builder.declared(f"ontrain_store_part_{builder.lanes}", builder.void, operands)
            if function.is_declaration:
                _define_partial_store(builder.defining(function))
            builder.call(function, operands)


@instruction
def first_lanes(builder: "Builder", value: Vector, count: Int, filler: Float) -> Vector:
    """The first `count` lanes of `value`, then `filler`."""
    bound = builder.trunc(builder.smaller(count, builder.word(builder.lanes)), builder.int32)
    kept = builder.icmp_signed("<", builder.integers(list(range(builder.lanes))), builder.spread(bound))
    return builder.select(kept, value, builder.spread(filler))


@instruction
def load_first(builder: "Builder", pointer: Any, index: Int, count: Int) -> Vector:
    """The first `count` lanes, then zeros: for the caller's memory, which has no readable margin."""
    spare = builder.on_stack(builder.floats)
    with builder.if_else(builder.icmp_signed(">=", count, builder.word(builder.lanes)), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(builder.vector_at(pointer, index), align=4), spare)
        with part:
            builder.store(builder.floats(None), spare)
            with builder.counting_to(count) as lane:
                cell = builder.load(builder.gep(pointer, [builder.add(index, lane)]))
                builder.store(builder.insert_element(builder.load(spare), cell, lane), spare)
    return builder.load(spare)


def _across(builder: "Builder", value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while value.type.count > 1:
        value = combine(*builder.halves(value))
    return builder.extract_element(value, builder.int32(0))


@instruction
def lane_sum(builder: "Builder", value: Vector) -> Float:
    return _across(builder, value, builder.fadd)


@instruction
def lane_max(builder: "Builder", value: Vector) -> Float:
    return _across(builder, value, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@instruction
def first_lane(builder: "Builder", value: Vector) -> Float:
    return builder.extract_element(value, builder.int32(0))


@instruction
def load_columns(builder: "Builder", pointer: Any, stride: Int, rows: Int) -> tuple[Vector, Vector, Vector, Vector]:
    """Four adjacent columns of a matrix, each as a vector. Lanes from `rows` on repeat the first row."""
    word, groups = builder.word, range(0, builder.lanes, 4)

    def quad(row: int) -> Any:
        offset = builder.select(builder.icmp_signed("<", word(row), rows), builder.mul(stride, word(row)), word(0))
        return builder.load(builder.vector_at(pointer, offset, 4), align=4)

    def joined(pieces: list[Any]) -> Any:
        while len(pieces) > 1:
            order = range(2 * pieces[0].type.count)
            pieces = [builder.shuffle(pieces[n], pieces[n + 1], order) for n in range(0, len(pieces), 2)]
        return pieces[0]

    def mix(left: Any, right: Any, picks: tuple[int, ...]) -> Any:
        """Within each group of four lanes, which every processor does in one instruction; 4 to 7 pick from `right`."""
        order = [group + pick % 4 + builder.lanes * (pick // 4) for group in groups for pick in picks]
        return builder.shuffle(left, right, order)

    a, b, c, d = (joined([quad(group + row) for group in groups]) for row in range(4))
    (ab_low, cd_low), (ab_high, cd_high) = ((mix(a, b, p), mix(c, d, p)) for p in ((0, 4, 1, 5), (2, 6, 3, 7)))
    low, high = (0, 1, 4, 5), (2, 3, 6, 7)
    return mix(ab_low, cd_low, low), mix(ab_low, cd_low, high), mix(ab_high, cd_high, low), mix(ab_high, cd_high, high)


def _prefetch(builder: "Builder", pointer: Any, index: Any, to_write: bool) -> None:
    address = builder.bitcast(builder.gep(pointer, [index]), builder.integer_of(8).as_pointer())
    into_every_cache, as_data = builder.int32(3), builder.int32(1)
    builder.call_named(
        "llvm.prefetch.p0", builder.void, address, builder.int32(int(to_write)), into_every_cache, as_data
    )


@instruction
def prefetch(builder: "Builder", pointer: Any, index: Int) -> None:
    """Start fetching a cache line. Any address is allowed."""
    _prefetch(builder, pointer, index, False)


@instruction
def prefetch_to_write(builder: "Builder", pointer: Any, index: Int) -> None:
    """The same, and take the line away from other cores, which a store would have to wait for."""
    _prefetch(builder, pointer, index, True)


@instruction
def settled(builder: "Builder", value: Vector) -> Vector:
    """The value, computed before any later load. Left alone, LLVM gathers a tile's loads first, and spills its sums."""
    if not (builder.target.is_x86 and builder.vector_is_one_register):
        return value
    return builder.through_register(value, "v" if builder.lanes == 16 else "x", keeps_its_place=True)


@instruction
def opaque(builder: "Builder", value: Any) -> Any:
    """An integer or a pointer in one register, where LLVM cannot fold it into the arithmetic around it."""
    return builder.through_register(value, "r", keeps_its_place=False)


@instruction
def at_hand(builder: "Builder", value: Int) -> Int:
    """For the loop that follows. On Arm, LLVM would keep an outer loop's values in registers, and reload this one."""
    return builder.through_register(value, "r", keeps_its_place=True) if builder.target.is_arm else value


@instruction
def vectors(builder: "Builder", count: Constant) -> Vectors:
    """An array that starts as garbage. Where every index is a constant once loops unroll, it stays in registers."""
    return builder.array_on_stack(builder.floats, count)


@instruction
def words(builder: "Builder", count: Constant) -> Words:
    return builder.array_on_stack(builder.word, count)


@instruction
def floats(builder: "Builder", count: Constant) -> Floats:
    return builder.array_on_stack(builder.float32, count)


@instruction
def pointers(builder: "Builder", count: Constant) -> Pointers:
    return builder.array_on_stack(builder.float32.as_pointer(), count)


@instruction
def zero_vector(builder: "Builder") -> Floats:
    """A pointer to one vector of zeros."""
    return builder.bitcast(builder.global_constant("ontrain_zeros", builder.floats(None)), builder.float32.as_pointer())


@instruction
def either(builder: "Builder", chosen: Any, otherwise: Any, condition: Bool) -> Any:
    """`chosen if condition else otherwise`, with no branch."""
    return builder.select(condition, chosen, otherwise)


@instruction
def share(builder: "Builder", size: Int, part: Int, parts: Int, grain: Int) -> tuple[Int, Int]:
    """Where one of `parts` even shares of range(size) starts and stops; they meet at multiples of `grain`."""
    one = builder.word(1)
    grains = builder.udiv(builder.add(size, builder.sub(grain, one)), grain)
    start, stop = (
        builder.mul(builder.udiv(builder.mul(grains, n), parts), grain) for n in (part, builder.add(part, one))
    )
    return builder.smaller(start, size), builder.smaller(stop, size)
