"""The threading layer under `prange`: the C functions that Numba's parallel loops call, over a `pool`.

Numba's own layers are extension modules, which a device would need Numba for. They also take the GIL for each loop,
and either abort when two threads enter or die after a fork. These are linked into each parallel routine. They serve
loops over one range, with no reduction.
"""

from typing import TYPE_CHECKING, Any

from ontrain.kernels.jit.compiler import subroutine
from ontrain.kernels.jit.instructions import Int, Words, instruction
from ontrain.kernels.jit.simd import address_of, share, words, words_at
from ontrain.kernels.machine.pool import SCHEDULE, WIDTH, share_out

if TYPE_CHECKING:
    from ontrain.kernels.jit.builder import Builder

POOL_VARIABLE = "ontrain_pool"  # a parallel routine's entry keeps its first argument here
_RUN_CHUNK = "ontrain_run_chunk"
_MOST_OPERANDS = 16  # that the body of a loop takes from around it
_BODY, _OPERANDS, _SIZES, _STEPS, _DATA, _SIZE_COUNT, _OPERAND_COUNT = range(7)
_LOOP_WORDS = 7


@instruction
def _pool(builder: "Builder") -> Words:
    from ontrain.kernels.jit.builder import declared_variable

    return builder.load(declared_variable(builder.module, POOL_VARIABLE, builder.word.as_pointer()))


@instruction
def _chunk_runner(builder: "Builder", loop: Words, number: Int) -> Int:
    """The address of `_run_chunk` as a C function, which takes such operands."""
    return builder.ptrtoint(builder.declared(_RUN_CHUNK, builder.void, [loop, number]), builder.word)


@instruction
def _call_body(builder: "Builder", body: Int, operands: Words, sizes: Words, steps: Words, data: Words) -> None:
    builder.call_address(body, builder.void, operands, sizes, steps, data)


@subroutine
def _width() -> int:
    return _pool()[WIDTH]


@subroutine
def _count_chunks(threads: int, axes: int, first: Any, last: Any) -> int:
    return max(min(threads, last[0] + 1 - first[0]), 1)


@subroutine
def _room_for_schedule(size: int) -> Any:
    return words_at(_pool()[SCHEDULE])


@subroutine
def _schedule(axes: int, first: Any, last: Any, chunks: int, schedule: Any, debug: int) -> None:
    """Each chunk's first index and its last."""
    for chunk in range(chunks):
        start, stop = share(last[0] + 1 - first[0], chunk, chunks, 1)
        schedule[2 * chunk], schedule[2 * chunk + 1] = first[0] + start, first[0] + stop - 1


@subroutine
def _run_chunk(loop: Any, chunk: int) -> None:
    """The body is a NumPy ufunc's inner loop, whose outer axis runs over the chunks."""
    operands, sizes, steps = words(_MOST_OPERANDS), words(_MOST_OPERANDS), words_at(loop[_STEPS])
    for n in range(loop[_OPERAND_COUNT]):
        operands[n] = words_at(loop[_OPERANDS])[n] + chunk * steps[n]
    for n in range(loop[_SIZE_COUNT]):
        sizes[n + 1] = words_at(loop[_SIZES])[n + 1]
    sizes[0] = 1
    _call_body(loop[_BODY], operands, sizes, steps, words_at(loop[_DATA]))


@subroutine
def _parallel_for(
    body: Any, operands: Any, sizes: Any, steps: Any, data: Any, size_count: int, operand_count: int, threads: int
) -> None:
    loop = words(_LOOP_WORDS)
    loop[_BODY], loop[_OPERANDS], loop[_SIZES] = address_of(body), address_of(operands), address_of(sizes)
    loop[_STEPS], loop[_DATA] = address_of(steps), address_of(data)
    loop[_SIZE_COUNT], loop[_OPERAND_COUNT] = size_count, operand_count
    share_out(_pool(), _chunk_runner(loop, 0), address_of(loop), sizes[0])


# By the name that is called: the routine, and the kinds of its parameters.
FUNCTIONS = {
    "get_num_threads": (_width, ()),
    "get_sched_size": (_count_chunks, (Int, Int, Words, Words)),
    "allocate_sched": (_room_for_schedule, (Int,)),
    "do_scheduling_signed": (_schedule, (Int, Words, Words, Int, Words, Int)),
    "do_scheduling_unsigned": (_schedule, (Int, Words, Words, Int, Words, Int)),
    "numba_parallel_for": (_parallel_for, (*[Words] * 5, Int, Int, Int)),
    _RUN_CHUNK: (_run_chunk, (Words, Int)),
}
