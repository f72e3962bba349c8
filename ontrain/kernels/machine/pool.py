"""A pool of threads, as compiled loops. Its owner, in Python or in C, starts the threads and supplies semaphores.

A thread waits for a task by spinning, then by yielding its core, and at last asleep. The caller takes over any share
that nobody has started, so a task ends even if no other thread ever runs.
"""

from typing import Any

from ontrain.kernels.jit.compiler import Variant, subroutine
from ontrain.kernels.jit.instructions import Words
from ontrain.kernels.jit.simd import at, words_at
from ontrain.kernels.jit.system import ask, call, call_with_one, observe, raise_to, relax
from ontrain.kernels.target import Target

# A pool is [threads, SLOT_WORDS], and starts as zeros. The first slot is the caller's, and has these. The owner sets
# the first three to C functions: `wait(semaphore, 1)`, `wake(semaphore)` and `yield()`. WIDTH and SCHEDULE are for
# `prange_layer.py`.
WAIT, WAKE, YIELD, TASK, ARGUMENT, ROUND, WIDTH, SCHEDULE = range(8)
# Each other slot is a thread's. The owner sets the first three, and then has that thread run `serve(slot)`. ORDER is
# twice the round that the thread is asked into, and one more once it has gone to sleep after that round.
OWNER, NUMBER, SEMAPHORE, ORDER, CLAIMED, FINISHED = range(6)
SLOT_WORDS = 16  # two cache lines, which processors fetch together

LAST_ROUND = 2**61  # a thread that is ordered into this one ends

_SPINS = 2000
_YIELDS = 4000  # a few milliseconds, which bridge the time that Python takes between two steps


@subroutine
def _take_share(pool: Any, slot: Any, number: int, this_round: int) -> None:
    if raise_to(at(slot, CLAIMED), this_round) < this_round:
        call(pool[TASK], words_at(pool[ARGUMENT]), number)
        raise_to(at(slot, FINISHED), this_round)


@subroutine
def serve(slot: Any) -> None:
    pool, order, done, waits = words_at(slot[OWNER]), at(slot, ORDER), 0, 0
    while True:
        ordered, waits = observe(order) >> 1, waits + 1
        if ordered == LAST_ROUND:
            return
        if ordered != done:
            _take_share(pool, slot, slot[NUMBER], ordered)
            done, waits = ordered, 0
        elif waits < _SPINS:
            relax()
        elif waits < _SPINS + _YIELDS:
            ask(pool[YIELD])
        elif raise_to(order, 2 * done + 1) == 2 * done:
            call(pool[WAIT], words_at(slot[SEMAPHORE]), 1)


@subroutine
def call_into_round(pool: Any, threads: int, this_round: int) -> None:
    for number in range(1, threads):
        slot = at(pool, number * SLOT_WORDS)
        if raise_to(at(slot, ORDER), 2 * this_round) & 1:
            call_with_one(pool[WAKE], words_at(slot[SEMAPHORE]))


@subroutine
def share_out(pool: Any, task: int, argument: int, threads: int) -> None:
    """Call the C function `task(argument, n)` for each n in range(threads), side by side. One caller at a time."""
    this_round = pool[ROUND] + 1
    pool[TASK], pool[ARGUMENT], pool[ROUND] = task, argument, this_round
    call_into_round(pool, threads, this_round)
    call(task, words_at(argument), 0)
    for number in range(1, threads):
        _take_share(pool, at(pool, number * SLOT_WORDS), number, this_round)
    for number in range(1, threads):
        waits = 0
        while observe(at(pool, number * SLOT_WORDS + FINISHED)) < this_round:
            waits += 1
            if waits < _SPINS:
                relax()
            else:
                ask(pool[YIELD])


def server(target: Target) -> Variant:
    return Variant.of(serve, (Words,), target)
