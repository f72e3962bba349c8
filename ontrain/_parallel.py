"""Work on several threads that end with the call, and a limit on what they hold at once."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator


def for_each(function: Callable[[int], None], count: int, threads: int) -> None:
    """Call `function` on each number below `count`. The error that is raised is that of the lowest number."""
    numbers, lock, ended = iter(range(count)), threading.Lock(), threading.Event()
    problems: dict[int, BaseException] = {}

    def work() -> None:
        while not ended.is_set():
            with lock:
                number = next(numbers, None)
            if number is None:
                return
            try:
                function(number)
            except BaseException as problem:
                problems[number if isinstance(problem, Exception) else -1] = problem  # an interrupt goes first
                ended.set()

    started = []
    try:
        with contextlib.suppress(RuntimeError):  # the system has no more threads to give
            for _ in range(min(threads, count) - 1):
                thread = threading.Thread(target=work, name="ontrain")
                thread.start()
                started.append(thread)
        work()
    finally:
        ended.set()
        for thread in started:
            thread.join()
    if problems:
        try:
            raise problems[min(problems)]
        finally:
            problems.clear()  # their tracebacks hold this frame


class Allowance:
    """An amount that the threads of a process share. One that asks for more than all of it goes alone."""

    def __init__(self, amount: int) -> None:
        self._amount = amount
        self._reset()
        if hasattr(os, "register_at_fork"):  # a child has none of the threads that would give theirs back
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._taken, self._changed = 0, threading.Condition()

    @contextlib.contextmanager
    def taking(self, amount: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + amount <= self._amount)
            self._taken += amount
        try:
            yield
        finally:
            with self._changed:
                self._taken -= amount
                self._changed.notify_all()
