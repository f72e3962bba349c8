"""What the runner needs from the processor: indirect calls, atomic words and the floating-point mode."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ontrain.kernels.arguments import WORD
from ontrain.kernels.jit.simd import INT, instruction
from ontrain.kernels.target import IS_X86

_WORDS = types.CPointer(types.int64)
_FLUSH_AND_READ_AS_ZERO = 0x8040  # MXCSR's FTZ and DAZ


@instruction(_WORDS, types.intp)
def words_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


@instruction(types.none, types.intp, None, None)
def call(builder: Any, address: Any, first: Any, second: Any) -> None:
    """Call the C function at `address`."""
    kind = ir.FunctionType(ir.VoidType(), [first.type, second.type])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [first, second])


@instruction(types.int64, types.intp)
def ask(builder: Any, address: Any) -> Any:
    """Call the C function at `address`, which takes nothing and returns an integer."""
    return builder.call(builder.inttoptr(address, ir.FunctionType(WORD, []).as_pointer()), [])


@instruction(types.int64, _WORDS)
def observe(builder: Any, word: Any) -> Any:
    """Read a word that other threads write, and with it all that they wrote before."""
    return builder.load_atomic(word, "acquire", 8)


@instruction(types.int64, _WORDS, types.int64)
def raise_to(builder: Any, word: Any, value: Any) -> Any:
    """Atomically set a word to at least `value`, and return what it was."""
    return builder.atomic_rmw("max", word, value, "acq_rel")


@instruction(types.none, _WORDS)
def count_up(builder: Any, word: Any) -> None:
    builder.atomic_rmw("add", word, WORD(1), "acq_rel")


def _x86(builder: Any, name: str, *operands: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), operands)


@instruction(types.none)
def relax(builder: Any) -> None:
    """Tell the processor that this thread is only waiting."""
    if IS_X86:
        _x86(builder, "sse2.pause")


@instruction(types.int32)
def flush_denormals(builder: Any) -> Any:
    """Treat denormals as zero on x86, where they are slow. Returns the mode for `restore_mode`."""
    if not IS_X86:
        return INT(0)
    cell = cgutils.alloca_once(builder, INT)
    _x86(builder, "sse.stmxcsr", cell)
    previous = builder.load(cell)
    builder.store(builder.or_(previous, INT(_FLUSH_AND_READ_AS_ZERO)), cell)
    _x86(builder, "sse.ldmxcsr", cell)
    return previous


@instruction(types.none, types.int32)
def restore_mode(builder: Any, mode: Any) -> None:
    if IS_X86:
        _x86(builder, "sse.ldmxcsr", cgutils.alloca_once_value(builder, mode))
