"""Runs tables of kernel calls from compiled code, on one thread or under `prange`.

A stage is a table that `teams` of `members` threads run. Teams take different samples, each in its own arena; the
members of a team share out each call. A whole stage is one parallel region, so members meet at a counter between
calls. A member takes over any part that nobody has started, so it only ever waits for work that is under way, and
the stage also ends if the threads run one after another. Results depend on the part, never on who ran it.
"""

from typing import Any

from ontrain.kernels.jit.compiler import njit, prange, subroutine
from ontrain.kernels.jit.simd import at, share, words, words_at
from ontrain.kernels.jit.system import ask, call, count_up, flush_denormals, observe, raise_to, relax, restore_mode

# A stage's words. TABLE is [teams, calls, CALL_WORDS]; a MICRO_BATCH of 0 runs it once, whatever the samples.
# LAUNCHER is the address of `launch_threads`, or 0 to run here. CLOCK is 0, or a function that times the first
# thread's calls into TIMES. SIGNALS is [teams, members + 1, SIGNAL_WORDS].
NEXT, TABLE, CALLS, TEAMS, MEMBERS, MICRO_BATCH, SAMPLE_TEAMS, LAUNCHER, SIGNALS, YIELD, CLOCK, TIMES = range(12)
STAGE_WORDS = 12
SIGNAL_WORDS = 16  # two cache lines, which processors fetch together

# A call's words. A positive CADENCE is a number of invocations: the call waits until so many are stashed.
KERNEL, ARGUMENTS, PARTS, CADENCE = range(4)
CALL_WORDS = 4
EVERY_MICRO_BATCH, SHARED, FIRST_ONLY = 0, -1, -2  # SHARED is the same for every sample, so it gets a count of 1

COUNT, FIRST, PART, PART_COUNT, DONE, BUSY_TEAMS = range(6)  # the fields of Work
WORK_WORDS = 6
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
def _work(stage: Any, thread: int, samples: int) -> None:
    members, calls, micro_batch = stage[MEMBERS], stage[CALLS], stage[MICRO_BATCH]
    team, member = divmod(thread, members)
    busy_teams = min(stage[SAMPLE_TEAMS], samples)
    if micro_batch and team >= busy_teams:
        return
    start, stop = share(samples, team, busy_teams, 1) if micro_batch else (0, 1)
    table = at(words_at(stage[TABLE]), team * calls * CALL_WORDS)
    signals = at(words_at(stage[SIGNALS]), team * (members + 1) * SIGNAL_WORDS)
    clock, work, ticket = stage[CLOCK] if thread == 0 else 0, words(WORK_WORDS), 0
    mode = flush_denormals()
    for first in range(start, stop, max(micro_batch, 1)):
        count, done = min(max(micro_batch, 1), stop - first), first - start
        for n in range(calls):
            row = at(table, n * CALL_WORDS)
            cadence = row[CADENCE]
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


def run_thread(stage: Any, thread_and_samples: Any) -> None:
    _work(stage, thread_and_samples[0], thread_and_samples[1])


@subroutine
def _call_thread(function: int, stage: int, thread: int, samples: int) -> None:
    thread_and_samples = words(2)
    thread_and_samples[0], thread_and_samples[1] = thread, samples
    call(function, words_at(stage), thread_and_samples)


@njit(parallel=True)
def _in_parallel(function: int, stage: int, threads: int, samples: int) -> None:
    for thread in prange(threads):
        _call_thread(function, stage, thread, samples)


def launch_threads(job: Any, samples: int) -> None:
    """`job` holds the addresses of `run_thread` and of the stage, and the number of threads."""
    _in_parallel(job[0], job[1], job[2], samples)


def run_stages(chain: Any, samples: int) -> None:
    """`chain` holds the addresses of `run_thread` and of the first stage."""
    job = words(3)
    job[0], job[1] = chain[0], chain[1]
    while job[1]:
        stage = words_at(job[1])
        job[2] = stage[TEAMS] * stage[MEMBERS]
        if stage[MEMBERS] > 1:
            for signal in range(stage[TEAMS] * (stage[MEMBERS] + 1)):
                words_at(stage[SIGNALS])[signal * SIGNAL_WORDS] = 0
        if stage[LAUNCHER]:
            call(stage[LAUNCHER], job, samples)
        else:
            for thread in range(job[2]):
                _call_thread(job[0], job[1], thread, samples)
        job[1] = stage[NEXT]
