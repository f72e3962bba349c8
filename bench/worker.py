"""A contestant in a process of its own, so that its threads and its peak memory are its own."""

import functools
import importlib
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_MARK = "@bench "  # frameworks print lines of their own
ROOT = Path(__file__).resolve().parent.parent
Task = Callable[[], Any]  # what is timed; JSON must be able to hold its result


class Burst(NamedTuple):
    seconds: float  # for one call
    result: Any  # of the last call
    peak_mib: float
    rss_mib: float


class Worker:
    """Its process gets a task from `prepare(*arguments)`, calls it once, and then waits. Paths arrive as strings."""

    def __init__(self, prepare: Callable[..., Task], *arguments: Any, env: dict | None = None) -> None:
        job = json.dumps([prepare.__module__, prepare.__name__, *arguments], default=str)
        self._start([sys.executable, "-m", "bench.worker", job], env)

    def _start(self, command: list, env: dict | None = None) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=env)

    @functools.cached_property
    def first(self) -> Burst:
        """Waits for the first call."""
        return self._answer()

    def run(self, calls: int = 1, seconds: float = 0) -> Burst:
        """At least so many calls, for at least so long."""
        assert self.first
        print(json.dumps([calls, seconds]), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Burst:
        for line in self._process.stdout:
            if _MARK in line:
                return Burst(*json.loads(line.split(_MARK)[1]))
        raise RuntimeError(f"the worker ended with status {self._process.wait()}")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


class Program(Worker):
    """Any program that answers in the same way."""

    def __init__(self, *command: Any) -> None:
        self._start(list(command))


def _burst(task: Task, least_calls: int = 1, least_seconds: float = 0) -> None:
    calls, seconds, start = 0, 0.0, time.perf_counter()
    while calls < least_calls or seconds < least_seconds:
        result = task()
        calls, seconds = calls + 1, time.perf_counter() - start
    status = Path("/proc/self/status").read_text()
    peak, now = (int(re.findall(rf"{name}:\s*(\d+)", status)[0]) / 1024 for name in ("VmHWM", "VmRSS"))
    print(_MARK + json.dumps(Burst(seconds / calls, result, peak, now)), flush=True)


def _serve(module: str, function: str, *arguments: Any) -> None:
    task = getattr(importlib.import_module(module), function)(*arguments)
    _burst(task)
    for line in sys.stdin:
        _burst(task, *json.loads(line))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
