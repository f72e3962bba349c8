"""The lock that makes a trainer safe to share between threads, and to inherit through a fork."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from ontrain.errors import OptionError

_FORK_WAIT_SECONDS = 30.0
_MOST_PAUSES, _PAUSE_SECONDS = 50, 1e-4


class Guard:
    """Steps take `lock`, after `give_way` if there are `waiters`; calls that should not queue behind them use `soon`.

    Python's locks are not fair: a loop that takes one again at once can keep another thread out for a whole run.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.waiters: list[None] = []
        self.fitting: int | None = None  # the thread that is inside fit
        _guards.add(self)

    @contextmanager
    def soon(self) -> Iterator[None]:
        self.waiters.append(None)
        waiting = True
        try:
            with self.lock:
                waiting = False
                self.waiters.pop()
                yield
        finally:
            if waiting:
                self.waiters.pop()

    @contextmanager
    def one_fit(self) -> Iterator[None]:
        with self.soon():
            if self.fitting is not None:
                raise OptionError("this trainer is already in fit")
            self.fitting = threading.get_ident()
        try:
            yield
        finally:
            self.fitting = None

    def give_way(self) -> None:
        """Pause, briefly, until the waiters have the lock."""
        for _ in range(_MOST_PAUSES):
            if not self.waiters:
                return
            time.sleep(_PAUSE_SECONDS)


_guards: weakref.WeakSet[Guard] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    """Wait for steps in other threads, so that the child does not inherit half an update."""
    _forking.held = []
    for guard in list(_guards):
        guard.waiters.append(None)
        if guard.lock.acquire(timeout=_FORK_WAIT_SECONDS):
            _forking.held.append(guard)
        guard.waiters.pop()


def _after_fork_in_parent() -> None:
    while _forking.held:
        _forking.held.pop().lock.release()


def _after_fork_in_child() -> None:
    _forking.held = []
    for guard in _guards:
        guard.lock, guard.waiters = threading.RLock(), []
        if guard.fitting != threading.get_ident():
            guard.fitting = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
