"""The pool of threads under `prange`."""

from pathlib import Path

import pytest

from tests.support.processes import python

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it reads the threads' states in /proc")

START = """
import os, time, numpy as np
from pathlib import Path
from ontrain import kernels
from ontrain.kernels.machine import threads

random = np.random.default_rng(0)
x, w = random.standard_normal((8, 40, 40, 32), np.float32), random.standard_normal((1, 3, 3, 32), np.float32)
alone = []
threads.call_in_pool(1, lambda: alone.append(kernels.depthwise_conv2d(x, w)))  # it finds the pool taken
tasks = lambda: set(os.listdir("/proc/self/task"))
before = tasks()
is_right = lambda: np.array_equal(kernels.depthwise_conv2d(x, w), alone[0])

def sleeps(task):
    return int(Path(f"/proc/self/task/{task}/status").read_text().split("voluntary_ctxt_switches:")[1].split()[0])

def wait_for_sleep():
    while any(Path(f"/proc/self/task/{task}/stat").read_text().split()[2] != "S" for task in tasks() - before):
        time.sleep(0.01)
    return {task: sleeps(task) for task in tasks() - before}
"""


def in_a_process(code):
    return python(START + code, NUMBA_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1").split()


def test_idle_threads_sleep_and_the_next_loop_wakes_them():
    code = """
print(is_right(), len(first := wait_for_sleep()))
print(is_right(), [count > first[task] for task, count in wait_for_sleep().items()] == [True] * 3)
"""
    assert in_a_process(code) == ["True", "3", "True", "True"]


def test_the_caller_does_the_shares_of_threads_that_the_system_refuses():
    code = """
real = threads._python
threads._python = lambda name, *kinds: (lambda *_: -1) if "start_new_thread" in name else real(name, *kinds)
print(is_right(), is_right(), len(tasks() - before))
"""
    assert in_a_process(code) == ["True", "True", "0"]


def test_a_forked_child_gets_threads_of_its_own():
    code = """
is_right()
if not (child := os.fork()):
    print(is_right(), len(tasks()), flush=True)
    os._exit(0)
os.waitpid(child, 0)
print(is_right())
"""
    assert in_a_process(code) == ["True", "4", "True"]
