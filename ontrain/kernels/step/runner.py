"""Runs tables of kernel calls from compiled code, on one thread or under `prange`.

A stage is a table that `teams` of `members` threads run. Teams take different samples, each in its own arena; the
members of a team share out each call. A whole stage is one parallel region, so members meet at a counter between
calls. A member takes over any part that nobody has started, so it only ever waits for work that is under way, and
the stage also ends if the threads run one after another. Results depend on the part, never on who ran it.
"""

from typing import Any

from ontrain.kernels.jit.compiler import Variant, njit, prange, subroutine
from ontrain.kernels.jit.instructions import Int, Words
from ontrain.kernels.jit.simd import address_of, at, ceil_div, share, words, words_at
from ontrain.kernels.jit.system import ask, call, count_up, flush_denormals, observe, raise_to, relax, restore_mode
from ontrain.kernels.target import Target

# A stage's words. TABLE is [teams, calls, CALL_WORDS]; a MICRO_BATCH of 0 runs it once, whatever the samples.
# CLOCK is 0, or a function that times the first thread's calls into TIMES. SIGNALS is [teams, members + 1,
# SIGNAL_WORDS]. Teams take whole GROUPs of invocations.
NEXT, TABLE, CALLS, TEAMS, MEMBERS, MICRO_BATCH, SAMPLE_TEAMS, GROUP, SIGNALS, YIELD, CLOCK, TIMES = range(12)
STAGE_WORDS = 12
SIGNAL_WORDS = 16  # two cache lines, which processors fetch together

# A chain's words: the addresses of `run_thread` and of the first stage; then that of `launcher(pool, job)`, which
# calls `run_thread(job, n)` for each of a job's threads, or 0 to call them here in turn; and that of its pool.
RUN_THREAD, STAGE, LAUNCHER, POOL = range(4)
CHAIN_WORDS = 4

# A job's words are RUN_THREAD, STAGE, and these.
THREADS, SAMPLES = 2, 3
JOB_WORDS = 4

# A call's words. A positive CADENCE is a number of invocations: the call waits until so many are stashed.
KERNEL, ARGUMENTS, PARTS, CADENCE = range(4)
CALL_WORDS = 4
EVERY_MICRO_BATCH, SHARED, FIRST_ONLY = 0, -1, -2  # SHARED is the same for every sample, so it gets a count of 1
OPENS_LOOP, CLOSES_LOOP = -3, -4  # the calls between two such marks repeat, as often as the first argument says

COUNT, FIRST, PART, PART_COUNT, DONE, BUSY_TEAMS, ITERATION = range(7)  # the fields of Work
WORK_WORDS = 7
_PATIENCE = 50  # waits before taking over a part whose owner is late
_LONG_WAIT = 2000  # waits before giving the core away


@subroutine
def _share_call(row: Any, work: Any, signals: Any, member: int, ticket: int, give_way: int) -> None:
    """Run parts of one call until the team has finished `ticket` parts in all. signals[0] counts them."""
    parts, waits = row[PARTS], 0
    while observe(signals) < ticket:
        if waits == 0 or waits == _PATIENCE:
            for part in range(member if waits == 0 else 0, min(member + 1, parts) if waits == 0 else parts):
                claim = at(signals, (part + 1) * SIGNAL_WORDS)
                if observe(claim) < ticket and raise_to(claim, ticket) < ticket:
                    work[PART] = part
                    call(row[KERNEL], words_at(row[ARGUMENTS]), work)
                    count_up(signals)
        elif waits > _LONG_WAIT and give_way:
            ask(give_way)
        relax()
        waits += 1


@subroutine
def run_thread(job: Any, thread: int) -> None:
    stage, samples = words_at(job[STAGE]), job[SAMPLES]
    members, calls, micro_batch = stage[MEMBERS], stage[CALLS], stage[MICRO_BATCH]
    team, member = divmod(thread, members)
    busy_teams = min(stage[SAMPLE_TEAMS], ceil_div(samples, stage[GROUP]))
    if micro_batch and team >= busy_teams:
        return
    start, stop = share(samples, team, busy_teams, stage[GROUP]) if micro_batch else (0, 1)
    table = at(words_at(stage[TABLE]), team * calls * CALL_WORDS)
    signals = at(words_at(stage[SIGNALS]), team * (members + 1) * SIGNAL_WORDS)
    clock, work, ticket = stage[CLOCK] if thread == 0 else 0, words(WORK_WORDS), 0
    mode = flush_denormals()
    for first in range(start, stop, max(micro_batch, 1)):
        count, done = min(max(micro_batch, 1), stop - first), first - start
        n, opening = -1, 0
        while n + 1 < calls:
            n += 1
            row = at(table, n * CALL_WORDS)
            cadence = row[CADENCE]
            if cadence == OPENS_LOOP:
                opening, work[ITERATION] = n, 0
                continue
            if cadence == CLOSES_LOOP:
                work[ITERATION] += 1
                if work[ITERATION] < words_at(row[ARGUMENTS])[0]:
                    n = opening
                continue
            work[COUNT], work[FIRST], work[DONE], work[BUSY_TEAMS] = count, first, done, busy_teams
            if cadence == SHARED:
                work[COUNT] = 1
            elif cadence == FIRST_ONLY and done:
                continue
            elif cadence > 0:
                if (done + count) % cadence and first + count < stop:
                    continue
                work[COUNT], work[DONE] = done % cadence + count, done - done % cadence
            began = ask(clock) if clock else 0
            work[PART], work[PART_COUNT] = 0, row[PARTS]
            if members == 1:
                call(row[KERNEL], words_at(row[ARGUMENTS]), work)
            else:
                ticket += row[PARTS]
                _share_call(row, work, signals, member, ticket, stage[YIELD])
            if clock:
                words_at(stage[TIMES])[n] += ask(clock) - began
    restore_mode(mode)


@subroutine
def _call_thread(job: int, thread: int) -> None:
    call(words_at(job)[RUN_THREAD], words_at(job), thread)


@subroutine
def _threads_of(job: int) -> int:
    return words_at(job)[THREADS]


@njit(parallel=True)
def launch_threads(job: int) -> None:
    for thread in prange(_threads_of(job)):
        _call_thread(job, thread)


@subroutine
def run_stages(chain: Any, samples: int) -> None:
    job = words(JOB_WORDS)
    job[RUN_THREAD], job[STAGE], job[SAMPLES] = chain[RUN_THREAD], chain[STAGE], samples
    while job[STAGE]:
        stage = words_at(job[STAGE])
        job[THREADS] = stage[TEAMS] * stage[MEMBERS]
        if stage[MEMBERS] > 1:
            for signal in range(stage[TEAMS] * (stage[MEMBERS] + 1)):
                words_at(stage[SIGNALS])[signal * SIGNAL_WORDS] = 0
        if chain[LAUNCHER] and job[THREADS] > 1:
            call(chain[LAUNCHER], words_at(chain[POOL]), address_of(job))
        else:
            for thread in range(job[THREADS]):
                call(job[RUN_THREAD], job, thread)
        job[STAGE] = stage[NEXT]


def entries(target: Target, is_parallel: bool) -> list[Variant]:
    """`run_stages`, `run_thread`, and for more than one thread `launch_threads`."""
    serial = [Variant.of(routine, (Words, Int), target) for routine in (run_stages, run_thread)]
    return serial + [Variant.of(launch_threads, (Int,), target)] * is_parallel
