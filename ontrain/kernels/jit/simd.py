"""A vector register as a Numba value, and raw pointers, so that a kernel can be a plain loop over vectors.

LLVM maps these operations to whatever the processor has. Loads take whole vectors, so the lanes past the end of a
row hold arbitrary values: `store_first` and `first_lanes` keep them out of the results.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from ontrain.kernels.arguments import WORD
from ontrain.kernels.arguments import present as present
from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.lanes import FLOATS, INTEGERS, Lanes
from ontrain.kernels.target import IS_X86, LANES, NATIVE_LANES

INT = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = _Vector()


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, FLOATS)


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """An intrinsic from `emit(builder, *values)`. None stands for any type, or as `result` for the first one's."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else value

        def resolve(_: Any, *given: Any) -> Any:
            taken = [kind if wanted is None else wanted for wanted, kind in zip(parameters, given, strict=True)]
            return (taken[0] if result is None else result)(*taken), build

        return _intrinsic_like(emit, resolve, len(parameters))

    return decorate


def _intrinsic_like(source: Callable[..., Any], resolve: Any, count: int) -> Any:
    names = ["context", *(f"operand{n}" for n in range(count))]
    resolve.__signature__ = inspect.Signature(
        [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
    )
    resolve.__name__, resolve.__doc__ = source.__name__, source.__doc__
    return intrinsic(resolve)


def _shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(INT, len(order))(order))


def _spread(builder: Any, scalar: Any) -> Any:
    lane = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, INT(0))
    return _shuffle(builder, lane, lane, [0] * LANES)


def as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Lanes:
    """A vector as it is, or a number in every lane."""
    return Lanes(
        builder, value if kind == vector else _spread(builder, context.cast(builder, value, kind, types.float32))
    )


def _emitter(name: Callable[..., Any], choose: Callable[[Any], Any], skipped: int, operands: int, results: int) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = list(zip(values, signature.args, strict=True))[skipped:]
        given = [as_lanes(context, builder, *pair) for pair in pairs]
        result = choose(signature.args[0])(*given)
        if results == 1:
            return given[0].like(result).value
        return context.make_tuple(builder, signature.return_type, [given[0].like(item).value for item in result])

    def resolve(_: Any, *given: Any) -> Any:
        return (vector if results == 1 else types.UniTuple(vector, results))(*given), build

    return _intrinsic_like(name, resolve, skipped + operands)


def formula(function: Callable[..., Any]) -> Any:
    """Make a function of `Lanes` callable from kernels, on vectors and numbers."""
    return _emitter(function, lambda _: function, 0, len(inspect.signature(function).parameters), 1)


def chosen_formula(look_up: Callable[[Any], Callable[..., Any]], operands: int, results: int = 1) -> Any:
    """As `formula`, for the function that the kernel's static field `formula` names. Pass the arguments first."""
    return _emitter(look_up, lambda row: look_up(row.statics["formula"]), 1, operands, results)


def _define_operator(plain: Any, in_place: Any) -> None:
    class Typing(AbstractTemplate):
        def generic(self, given: Any, _: Any) -> Any:
            if vector in given and all(kind == vector or isinstance(kind, types.Number) for kind in given):
                return vector(*map(types.unliteral, given))
            return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return plain(*(as_lanes(context, builder, *pair) for pair in zip(values, signature.args, strict=True))).value

    for function in (plain, in_place):
        infer_global(function)(Typing)
        for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(function, *pair)(build)


for _name in ("add", "sub", "mul", "truediv"):
    _define_operator(getattr(operator, _name), getattr(operator, f"i{_name}"))

splat = formula(lambda x: x)
fma = formula(lambda a, b, c: lanes.multiply_add(a, b, c))
exp = formula(lambda x: lanes.exp(x))
log = formula(lambda x: lanes.log(x))
larger = formula(lanes.at_least)
clip = formula(lanes.clip)
inside = formula(lanes.inside)


def _address(builder: Any, pointer: Any, index: Any, width: int = LANES) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(ir.FloatType(), width).as_pointer())


@instruction(None, None, types.intp)
def at(builder: Any, pointer: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return builder.gep(pointer, [offset])


@instruction(types.CPointer(types.float32), types.intp)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@instruction(vector, None, types.intp)
def load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_address(builder, pointer, index), align=4)


@instruction(types.none, None, types.intp, vector)
def store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, _address(builder, pointer, index), align=4)


def _partial_store(module: Any) -> Any:
    """Halves, quarters and so on: AVX2's masked store is microcoded on AMD processors, and NEON has none."""
    kind = ir.FunctionType(ir.VoidType(), [ir.FloatType().as_pointer(), FLOATS, WORD])
    function = cgutils.get_or_insert_function(module, kind, f"ontrain_store_part_{LANES}")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        (pointer, value, count), width = function.args, LANES
        while width := width // 2:
            low, high = (_shuffle(builder, value, value, list(range(n, n + width))) for n in (0, width))
            step = builder.and_(count, WORD(width))
            taken = builder.icmp_signed("!=", step, WORD(0))
            with builder.if_then(taken):
                builder.store(low, _address(builder, pointer, WORD(0), width), align=4)
            pointer, value = builder.gep(pointer, [step]), builder.select(taken, high, low)
        builder.ret_void()
    return function


@instruction(types.none, None, types.intp, vector, types.intp)
def store_first(builder: Any, pointer: Any, index: Any, value: Any, count: Any) -> None:
    """Store the first `count` lanes, or all of them if `count` is larger. It must not be negative."""
    with builder.if_else(builder.icmp_signed(">=", count, WORD(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, _address(builder, pointer, index), align=4)
        with part:
            builder.call(_partial_store(builder.module), [builder.gep(pointer, [index]), value, count])


def _first(builder: Any, count: Any) -> Any:
    bounded = builder.select(builder.icmp_signed("<", count, WORD(LANES)), count, WORD(LANES))
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), _spread(builder, builder.trunc(bounded, INT)))


@instruction(vector, vector, types.intp, types.float32)
def first_lanes(builder: Any, value: Any, count: Any, filler: Any) -> Any:
    """The first `count` lanes of `value`, then `filler`."""
    return builder.select(_first(builder, count), value, _spread(builder, filler))


@instruction(vector, None, types.intp, types.intp)
def load_first(builder: Any, pointer: Any, index: Any, count: Any) -> Any:
    """The first `count` lanes, then zeros: for the caller's memory, which has no readable margin."""
    spare = cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed(">=", count, WORD(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(_address(builder, pointer, index), align=4), spare)
        with part:
            builder.store(FLOATS(None), spare)
            with cgutils.for_range(builder, count) as loop:
                cell = builder.load(builder.gep(pointer, [builder.add(index, loop.index)]))
                builder.store(builder.insert_element(builder.load(spare), cell, loop.index), spare)
    return builder.load(spare)


def _across(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    width = LANES
    while width := width // 2:
        value = combine(*(_shuffle(builder, value, value, list(range(n, n + width))) for n in (0, width)))
    return builder.extract_element(value, INT(0))


@instruction(types.float32, vector)
def lane_sum(builder: Any, value: Any) -> Any:
    return _across(builder, value, builder.fadd)


@instruction(types.float32, vector)
def lane_max(builder: Any, value: Any) -> Any:
    return _across(builder, value, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@instruction(types.float32, vector)
def first_lane(builder: Any, value: Any) -> Any:
    return builder.extract_element(value, INT(0))


@instruction(types.UniTuple(vector, 4), None, types.intp, types.intp)
def load_columns(builder: Any, pointer: Any, stride: Any, rows: Any) -> Any:
    """Four adjacent columns of a matrix, each as a vector. Lanes from `rows` on repeat the first row."""

    def quad(row: int) -> Any:
        offset = builder.select(builder.icmp_signed("<", WORD(row), rows), builder.mul(stride, WORD(row)), WORD(0))
        return builder.load(_address(builder, pointer, offset, 4), align=4)

    def joined(pieces: list[Any]) -> Any:
        while len(pieces) > 1:
            order = list(range(2 * pieces[0].type.count))
            pieces = [_shuffle(builder, pieces[n], pieces[n + 1], order) for n in range(0, len(pieces), 2)]
        return pieces[0]

    def mix(left: Any, right: Any, picks: tuple[int, ...]) -> Any:
        """Within each group of four lanes, which every processor does in one instruction; 4 to 7 pick from `right`."""
        order = [group + pick % 4 + LANES * (pick // 4) for group in range(0, LANES, 4) for pick in picks]
        return _shuffle(builder, left, right, order)

    a, b, c, d = (joined([quad(group + row) for group in range(0, LANES, 4)]) for row in range(4))
    pairs = [(mix(a, b, picks), mix(c, d, picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return cgutils.pack_array(
        builder, [mix(left, right, picks) for left, right in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]
    )


def _prefetch(builder: Any, pointer: Any, index: Any, to_write: bool) -> None:
    byte_pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [byte_pointer, INT, INT, INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    address = builder.bitcast(builder.gep(pointer, [index]), byte_pointer)
    builder.call(function, [address, INT(int(to_write)), INT(3), INT(1)])


@instruction(types.none, None, types.intp)
def prefetch(builder: Any, pointer: Any, index: Any) -> None:
    """Start fetching a cache line. Any address is allowed."""
    _prefetch(builder, pointer, index, False)


@instruction(types.none, None, types.intp)
def prefetch_to_write(builder: Any, pointer: Any, index: Any) -> None:
    """The same, and take the line away from other cores, which a store would have to wait for."""
    _prefetch(builder, pointer, index, True)


@instruction(vector, vector)
def settled(builder: Any, value: Any) -> Any:
    """The value, computed before any later load. Left alone, LLVM gathers a tile's loads first, and spills its sums."""
    if not IS_X86 or LANES != NATIVE_LANES:
        return value
    return builder.asm(ir.FunctionType(FLOATS, [FLOATS]), "", "=v,0" if LANES == 16 else "=x,0", [value], True)


@instruction(None, None)
def opaque(builder: Any, value: Any) -> Any:
    """An integer or a pointer in one register, where LLVM cannot fold it into the arithmetic around it."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _on_stack(element: Any) -> Any:
    def resolve(_: Any, count: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            cell = context.get_data_type(element)
            with builder.goto_entry_block():  # Numba's own helper would fill it with zeros on every call
                cells = builder.alloca(ir.ArrayType(cell, max(count.literal_value, 1)))
            cells.align = 4 * LANES
            return builder.bitcast(cells, cell.as_pointer())

        return (types.CPointer(element)(count), build) if isinstance(count, types.IntegerLiteral) else None

    return intrinsic(prefer_literal=True)(resolve)


# Arrays of a constant size, which start as garbage.
# Where every index is a constant once loops unroll, LLVM keeps them in registers.
vectors = _on_stack(vector)
words = _on_stack(types.int64)
floats = _on_stack(types.float32)
pointers = _on_stack(types.CPointer(types.float32))


@instruction(types.CPointer(types.float32))
def zero_vector(builder: Any) -> Any:
    """A pointer to one vector of zeros."""
    zeros = builder.module.globals.get("ontrain_zeros") or cgutils.global_constant(
        builder, "ontrain_zeros", FLOATS(None)
    )
    return builder.bitcast(zeros, ir.FloatType().as_pointer())


@instruction(None, None, None, types.boolean)
def either(builder: Any, chosen: Any, otherwise: Any, condition: Any) -> Any:
    """`chosen if condition else otherwise`, with no branch."""
    return builder.select(condition, chosen, otherwise)


@instruction(types.UniTuple(types.intp, 2), types.intp, types.intp, types.intp, types.intp)
def share(builder: Any, size: Any, part: Any, parts: Any, grain: Any) -> Any:
    """Where one of `parts` even shares of range(size) starts and stops; they meet at multiples of `grain`."""
    grains = builder.udiv(builder.add(size, builder.sub(grain, WORD(1))), grain)
    ends = [builder.mul(builder.udiv(builder.mul(grains, n), parts), grain) for n in (part, builder.add(part, WORD(1)))]
    return cgutils.pack_array(builder, [builder.select(builder.icmp_signed("<", end, size), end, size) for end in ends])
