"""Compiling in child processes, and what happens where there is no child, no linker or no compiler."""

import io
import logging
import os
import signal
import sys
import threading
import time

import pytest

import ontrain
from ontrain.kernels.jit.compiler import Variant, subroutine
from ontrain.kernels.jit.instructions import Int, Ints, Words
from ontrain.kernels.machine import building, linker, loading, workers
from ontrain.kernels.target import host
from tests.support.processes import python
from tests.support.small_kernels import COMPILED, LOADED, double, negate, run, warnings_in

SMALL = "import sys; from tests.support.small_kernels import *\n"
COMPILERS = "sorted({'numba', 'llvmlite'} & set(sys.modules))"
VARIANTS = [Variant.of(routine, (kind, Int), host()) for routine in (double, negate) for kind in (Words, Ints)]

TRAIN = f"""
import sys, numpy as np, ontrain
from bench import models
net = models.Net()
trainer = ontrain.Trainer(net.build(net.dense(net.start(3), 2)), batch_size=4, loss="mse")
print(trainer.train_step(np.ones((4, 3), "f"), np.ones((4, 2), "f")), {COMPILERS})
"""


@pytest.fixture
def children(monkeypatch):
    """The processes that compile from now on."""
    workers.close_idle_workers()
    started, start = [], workers.subprocess.Popen

    def record(command, **options):
        process = start(command, **options)
        if command[0] == sys.executable:
            started.append(process)
        return process

    monkeypatch.setattr(workers.subprocess, "Popen", record)
    return started


def test_training_imports_no_compiler_cold_or_warm_and_a_warm_cache_needs_none(folder):
    cold, warm = python(TRAIN), python("import sys; sys.modules['numba'] = None\n" + TRAIN)
    assert cold.endswith(" []\n") and warm.split()[0] == cold.split()[0]
    assert python(TRAIN) == cold


def test_with_no_numba_a_missing_kernel_is_named_with_the_remedy(folder, monkeypatch):
    run(double)
    monkeypatch.setitem(sys.modules, "numba", None)
    assert run(double) == LOADED
    with pytest.raises(ontrain.CompilerError, match=r"Numba is not installed.*\(negate\).*ontrain warmup"):
        run(negate)


def test_with_no_linker_kernels_still_run_and_the_remedy_is_said_once(folder, monkeypatch, caplog):
    monkeypatch.setattr(building, "_said", [])
    with monkeypatch.context() as patch:
        patch.setattr(linker, "find_linker", lambda target: None)
        assert [run(double), run(double), run(negate)] == [COMPILED, LOADED, ([-1, -2, -3], False)]
    (warning,) = warnings_in(caplog)
    assert "no linker" in warning and "binutils" in warning
    assert python(SMALL + f"print(run(double), {COMPILERS})") == f"{LOADED} []\n"  # linked now, and not compiled


def test_a_whole_step_runs_with_no_linker(folder):
    unlinked = python("import sys; sys.modules['ziglang'] = None\n" + TRAIN, PATH="")
    assert unlinked.split(" ", 1) == [python(TRAIN).split()[0], "['llvmlite']\n"]


def test_an_application_that_embeds_python_compiles_in_its_own_process(folder):
    code = SMALL + f"sys.executable = '/opt/app/viewer'; print(run(double), {COMPILERS})"
    assert python(code) == f"{COMPILED} ['llvmlite', 'numba']\n"


def test_a_thread_compiles_after_the_main_one_has_ended(folder):
    code = "import threading; main = threading.current_thread()\n"
    code += "threading.Thread(target=lambda: (main.join(), print(run(double)))).start()"
    assert python(SMALL + code) == f"{COMPILED}\n"


def test_an_idle_child_ends_and_another_takes_its_place(folder, children, monkeypatch):
    monkeypatch.setattr(workers, "IDLE_SECONDS", 0.01)
    assert run(double) == COMPILED
    assert children[0].wait(60) == 0
    assert run(negate) == ([-1, -2, -3], False) and len(children) == 2


def test_a_killed_child_costs_nothing_but_time(folder, children):
    run(negate)
    children[0].kill()
    assert run(double) == COMPILED and len(children) == 2


@pytest.mark.parametrize(("free_mib", "expected"), [(10, 1), (700, 2), (2**20, 8)])
def test_children_are_as_many_as_memory_allows(monkeypatch, free_mib, expected):
    monkeypatch.setattr(workers, "free_memory", lambda: free_mib * 2**20)
    assert workers.most_workers(8) == expected


def test_ctrl_c_ends_every_child_and_the_next_try_works(folder, children, monkeypatch):
    monkeypatch.setattr(building, "default_threads", lambda: 2)

    def interrupt():
        while len(workers._busy) < 2:  # noqa: SLF001
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            loading.machine_code(VARIANTS)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [child.poll() for child in children] == [-signal.SIGKILL] * 2
    assert run(double) == COMPILED


@subroutine
def broken(words, count):
    words[0] = "text"


def test_a_loop_that_does_not_compile_is_named(folder):
    with pytest.raises(ontrain.CompilerError, match="test_building:broken does not compile"):
        run(broken)
    assert run(double) == COMPILED


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "level", "is_shown"),
    [(Terminal, logging.NOTSET, True), (Terminal, logging.ERROR, False), (io.StringIO, logging.NOTSET, False)],
)
def test_a_terminal_shows_a_bar(folder, monkeypatch, caplog, stream, level, is_shown):
    monkeypatch.setattr(sys, "stderr", shown := stream())
    with caplog.at_level(level, "ontrain"):
        loading.machine_code(VARIANTS[:2])
    assert ("Compiling kernels 0/2" in shown.getvalue()) == is_shown


def test_the_clock_for_estimates_leaves_compiling_out(folder, monkeypatch):
    now, build = [0.0], building.build

    def take_an_hour(entries):
        now[0] += 3600
        return build(entries)

    monkeypatch.setattr(loading.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(loading, "_seconds_compiling", 0.0)
    monkeypatch.setattr(building, "build", take_an_hour)
    run(double)
    now[0] += 2
    assert loading.clock_without_compiling() == 2


FORK_WHILE_COMPILING = """
import os, threading, time
from ontrain.kernels.machine import workers
thread = threading.Thread(target=lambda: print(run(double)[0], flush=True))
thread.start()
while not workers._busy:
    time.sleep(0.001)
if not (child := os.fork()):
    os._exit(run(negate)[0] != [-1, -2, -3])
thread.join()
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_child_that_is_forked_while_a_thread_compiles_can_compile(folder):
    assert python(SMALL + FORK_WHILE_COMPILING) == "[2, 4, 6]\n0\n"
