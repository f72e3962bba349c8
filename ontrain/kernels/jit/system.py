"""What the runner needs from the processor: indirect calls, atomic words and the floating-point mode."""

from typing import TYPE_CHECKING, Any

from ontrain.kernels.jit.instructions import Int, Int32, Words, instruction

if TYPE_CHECKING:
    from ontrain.kernels.jit.builder import Builder

_X86_FLUSH = 0x8040  # MXCSR's FTZ and DAZ
_ARM_FLUSH = 1 << 24  # FPCR's FZ, which covers operands and results alike
_ARM_YIELD = 1  # as a hint


@instruction
def call(builder: "Builder", address: Int, first: Any, second: Any) -> None:
    """Call the C function at `address`."""
    builder.call_address(address, builder.void, first, second)


@instruction
def call_with_one(builder: "Builder", address: Int, operand: Any) -> None:
    builder.call_address(address, builder.void, operand)


@instruction
def ask(builder: "Builder", address: Int) -> Int:
    """Call the C function at `address`, which takes nothing and returns an integer."""
    return builder.call_address(address, builder.word)


@instruction
def observe(builder: "Builder", word: Words) -> Int:
    """Read a word that other threads write, and with it all that they wrote before."""
    return builder.load_atomic(word, "acquire", 8)


@instruction
def raise_to(builder: "Builder", word: Words, value: Int) -> Int:
    """Atomically set a word to at least `value`, and return what it was."""
    return builder.atomic_rmw("max", word, value, "acq_rel")


@instruction
def count_up(builder: "Builder", word: Words) -> None:
    builder.atomic_rmw("add", word, builder.word(1), "acq_rel")


@instruction
def relax(builder: "Builder") -> None:
    """Tell the processor that this thread is only waiting."""
    if builder.target.is_x86:
        builder.call_named("llvm.x86.sse2.pause", builder.void)
    elif builder.target.is_arm:
        builder.call_named("llvm.aarch64.hint", builder.void, builder.int32(_ARM_YIELD))


def _get_mode(builder: "Builder") -> Any:
    if builder.target.is_arm:
        return builder.trunc(builder.call_named("llvm.aarch64.get.fpcr", builder.word), builder.int32)
    if not builder.target.is_x86:
        return builder.int32(0)
    cell = builder.on_stack(builder.int32)
    builder.call_named("llvm.x86.sse.stmxcsr", builder.void, cell)
    return builder.load(cell)


def _set_mode(builder: "Builder", mode: Any) -> None:
    if builder.target.is_arm:
        builder.call_named("llvm.aarch64.set.fpcr", builder.void, builder.zext(mode, builder.word))
    elif builder.target.is_x86:
        cell = builder.on_stack(builder.int32)
        builder.store(mode, cell)
        builder.call_named("llvm.x86.sse.ldmxcsr", builder.void, cell)


@instruction
def flush_denormals(builder: "Builder") -> Int32:
    """Treat denormals as zero: x86 is slow on them, and Arm must agree. Returns the mode for `restore_mode`."""
    previous = _get_mode(builder)
    _set_mode(builder, builder.or_(previous, builder.int32(_ARM_FLUSH if builder.target.is_arm else _X86_FLUSH)))
    return previous


@instruction
def restore_mode(builder: "Builder", mode: Int32) -> None:
    _set_mode(builder, mode)
