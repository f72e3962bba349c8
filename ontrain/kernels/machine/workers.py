"""Child processes that compile. One that has been idle for a while ends by itself, and gives its memory back."""

import atexit
import contextlib
import gc
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from ontrain._container_limits import free_memory
from ontrain.errors import CompilerError
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.machine import cache

IDLE_SECONDS = 5.0
_WORKER_BYTES = 300 * 2**20  # twice what one takes for the largest kernel, less the pages that all share
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Numba keeps most of what it makes, so collecting finds little
_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from ontrain.kernels.machine.workers import serve; serve()"
)
# Numba's settings are in the target already, and the others would keep a child from ending or starting.
_UNWANTED = ("NUMBA_", "PYTHONINSPECT", "PYTHONSTARTUP", "PYTHONWARNINGS")
_SETTINGS = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Unavailable(Exception):
    """No child can compile this variant, though this process may."""


def most_workers(cores: int) -> int:
    return max(min(cores, int(min(free_memory(), 2**60)) // _WORKER_BYTES), 1)


class _Worker:
    def __init__(self) -> None:
        # In a frozen or an embedding application, `sys.executable` is that application.
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
            raise Unavailable("this process was not started by a Python interpreter")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_UNWANTED)}
        try:
            process: Any = subprocess.Popen(
                [sys.executable, "-P", "-c", _START],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment | _SETTINGS,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the parent, which may want to finish its step
            )
        except OSError as problem:
            raise Unavailable(f"{sys.executable} cannot be started: {problem}") from problem
        self._process, self._answers = process, open(process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._greeting, self.has_answered = pickle.dumps([os.path.abspath(each) for each in sys.path]), False

    def ask(self, request: tuple[Any, ...]) -> Any:
        """None if it has ended."""
        try:
            self._process.stdin.write(self._greeting + pickle.dumps(request))
            self._greeting, answer = b"", pickle.load(self._answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            return None
        self.has_answered = True
        return answer

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> int:
        self.kill()
        with self._process:
            return self._process.wait()


_idle: list[_Worker] = []
_busy: set[_Worker] = set()
_stopped: set[_Worker] = set()
_inherited: list[_Worker] = []  # a forked child must neither use its parent's workers nor wait for them


def compile_in_child(variant: Variant, symbol: str) -> bytes:
    """The object file. Several threads may call this at once, and each has a child to itself."""
    routine = variant.routine
    module = sys.modules.get(routine.function.__module__)
    if getattr(module, routine.name, None) is not routine or routine.path.startswith("__main__:"):
        raise Unavailable(f"another process cannot import {routine.path}")
    while True:
        try:
            worker = _idle.pop()
        except IndexError:
            worker = _Worker()
        _busy.add(worker)
        try:
            answer = worker.ask((routine.path, *variant[1:], symbol, cache.SOURCES, IDLE_SECONDS))
        except BaseException:  # an interrupt: its answer would be taken for the next one's
            worker.close()
            raise
        finally:
            _busy.discard(worker)
        if answer is not None:
            _idle.append(worker)
            if isinstance(answer, Exception):
                raise answer
            return answer
        status = worker.close()
        if worker in _stopped:
            _stopped.discard(worker)
            raise CompilerError("compiling was stopped")
        if not worker.has_answered:  # or else it may only have been idle for too long
            raise Unavailable(f"the compiler's process ended with status {status}")


def stop_busy_workers() -> None:
    for worker in list(_busy):
        _stopped.add(worker)
        worker.kill()


@atexit.register
def close_idle_workers() -> None:
    while _idle:
        _idle.pop().close()


def _forget_workers() -> None:
    _inherited.extend([*_idle, *_busy])
    _idle.clear()
    _busy.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def serve() -> None:
    """A child's whole life."""
    answers = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # whatever a module prints
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from ontrain.kernels.jit import numba_private

    numba_private.only_translate()
    with contextlib.suppress(EOFError, OSError):
        *request, idle_seconds = pickle.load(sys.stdin.buffer)
        while True:
            pickle.dump(_answer(*request), answers)
            answers.flush()
            timer = threading.Timer(idle_seconds, os._exit, [0])
            timer.start()
            *request, idle_seconds = pickle.load(sys.stdin.buffer)
            timer.cancel()
    os._exit(0)


def _answer(path: str, parameters: tuple[Any, ...], target: Any, symbol: str, sources: str) -> bytes | Exception:
    from ontrain.kernels.machine import codegen

    try:
        variant = Variant(pkgutil.resolve_name(path), parameters, target)
    except (ImportError, AttributeError) as problem:
        return Unavailable(f"another process cannot import {path}: {problem}")
    if (cache.SOURCES, cache.symbol_of(variant)) != (sources, symbol):
        return Unavailable("the kernels' sources have changed since this process started")
    try:
        return codegen.object_file(variant, symbol)
    except Exception:
        return CompilerError(f"{path} does not compile:\n{traceback.format_exc()}")
