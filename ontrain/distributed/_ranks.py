"""The processes of an MPI job, and how they keep from waiting for one that has failed.

Every exchange opens with a meeting: one all-reduce of a fixed size, whatever it is for. A rank that fails, or exits,
attends one too, so the others find out at their next exchange, wherever that is.
"""

import atexit
import contextlib
import math
import os
import signal
import threading
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ontrain._extras import require
from ontrain.distributed._launchers import launch_of_several
from ontrain.distributed._messages import broadcast, gather, pieces
from ontrain.errors import DataError, Error, MissingExtraError, OptionError

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

# What a caller can change in a trainer between steps, as a number for each.
_STATE_NAMES = ("weights or optimizer state", "step numbers", "learning rates")
_State = tuple[float, float, float]
_NO_STATE = (0.0, 0.0, 0.0)


class Purpose(IntEnum):
    START = 1
    TRAIN = 2
    GRADIENTS = 3
    EVALUATE = 4
    PREDICT = 5
    LOAD_A_CHECKPOINT = 6
    FINISH = 7
    EXIT = 8


class _Failure(NamedTuple):
    """An exception as plain data, since not all survive pickling."""

    kind: type[BaseException]
    message: str
    attributes: dict[str, Any]

    @classmethod
    def of(cls, problem: BaseException) -> "_Failure":
        if not isinstance(problem, Error | OSError | MemoryError | KeyboardInterrupt):
            return cls(Error, f"{type(problem).__name__}: {problem}", {})
        kind = next(kind for kind in type(problem).__mro__ if kind.__module__.split(".")[0] in ("ontrain", "builtins"))
        plain = {name: each for name, each in vars(problem).items() if type(each) in (bool, int, float, str)}
        return cls(kind, str(problem), plain | ({"errno": problem.errno} if isinstance(problem, OSError) else {}))

    def raised_on(self, rank: int) -> BaseException:
        problem = self.kind.__new__(self.kind)
        problem.args = (f"on rank {rank}: {self.message or 'interrupted' * issubclass(self.kind, KeyboardInterrupt)}",)
        for name, value in self.attributes.items():
            setattr(problem, name, value)
        return problem


class Ranks:
    """Get one from `ranks_of`. The methods that move data are for use inside a `meeting`."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm = mpi, comm.Dup()  # the caller's own messages stay apart
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self._all_know = False  # the last meeting failed, so every rank is raising
        self._has_lost_one = False
        machine = self._comm.Split_type(mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.sharing_cores = sum(not cores.isdisjoint(others) for others in machine.allgather(cores))
        machine.Free()
        atexit.register(self._leave)

    @contextlib.contextmanager
    def meeting(
        self, purpose: Purpose, count: int = 0, mark: float = 0.0, stop: bool = False, state: _State = _NO_STATE
    ) -> Iterator[bool]:
        """A block that all ranks enter, or none. All but `stop` must agree. Gives whether any would stop."""
        with _signals_held():
            yield self._meet(purpose, count, mark, stop, state)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """An exception on one rank in this block is raised on all."""
        self._all_know = False
        try:
            yield
        except BaseException as problem:
            if not self._all_know:
                self.fail(problem)
            raise
        with self.meeting(Purpose.FINISH):
            pass

    def add_up(self, array: np.ndarray) -> None:
        for piece in pieces(array):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece, self._mpi.SUM)

    def keep_largest(self, array: np.ndarray) -> None:
        for piece in pieces(array):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece, self._mpi.MAX)

    def from_each(self, value: Any) -> list[Any]:
        return gather(self._comm, value)

    def from_first(self, value: Any) -> Any:
        return broadcast(self._comm, value)

    def fail(self, problem: BaseException) -> None:
        """Attend the others' next meeting, to tell them. The caller then raises `problem`."""
        if not self._has_lost_one:
            with _signals_held():
                self._meet(Purpose.FINISH, problem=problem)

    def _meet(
        self,
        purpose: Purpose,
        count: int = 0,
        mark: float = 0,
        stop: bool = False,
        state: _State = _NO_STATE,
        problem: BaseException | None = None,
    ) -> bool:
        if self._has_lost_one:
            raise Error("a rank has exited, so this job cannot go on")
        # The largest of each value and of its negative show whether all are equal.
        agreed = (purpose, count, mark, *state)
        words = np.array([problem is not None, stop, *agreed, *(-each for each in agreed)], np.float64)
        self.keep_largest(words)
        failed, any_stop, *extremes = words.tolist()
        (last, first), (most, fewest), *marks = zip(extremes[: len(agreed)], extremes[len(agreed) :], strict=True)
        is_same_batch, *are_alike = (math.isclose(high, -low, rel_tol=1e-5) for high, low in marks)
        is_same_data = is_same_batch and most == -fewest
        self._has_lost_one = last == Purpose.EXIT
        self._all_know = bool(failed) or last != -first or not is_same_data or not all(are_alike)
        if not self._all_know:
            return bool(any_stop)
        purposes, failures = zip(*self.from_each((purpose, problem and _Failure.of(problem))), strict=True)
        if problem is not None or purpose == Purpose.EXIT:
            return False
        for rank, failure in enumerate(failures):
            if failure is not None:
                raise failure.raised_on(rank)
        for rank, other in enumerate(purposes):
            if other != purpose:
                doings = [each.name.lower().replace("_", " ") for each in (purpose, other)]
                raise Error(
                    f"the ranks are out of step: rank {self.rank} is at {doings[0]!r} and rank {rank} at "
                    f"{doings[1]!r}. Every rank must make the same calls to its trainer"
                )
        if not is_same_data:
            raise DataError("the ranks have different batches: give each one all the data, and the same options")
        raise Error(
            f"the ranks have different {_STATE_NAMES[are_alike.index(False)]}: every rank must make the same changes "
            "to its trainer, with the same values"
        )

    def _leave(self) -> None:
        if not self._has_lost_one and not self._mpi.Is_finalized():
            self._meet(Purpose.EXIT)


_known: list[tuple[Any, Ranks]] = []


def ranks_of(comm: Any = None) -> Ranks:
    """The ranks of an mpi4py communicator, by default all. Every one of them must call this."""
    try:
        mpi = require("mpi4py.MPI", "mpi", "Training over MPI")
    except RuntimeError as problem:
        raise MissingExtraError(f'mpi4py finds no MPI library; the "mpi" extra brings one ({problem})') from problem
    if comm is None:
        comm = mpi.COMM_WORLD
        if comm.Get_size() == 1 and (launch := launch_of_several()):
            raise Error(f"{launch}, but MPI sees it alone, so each would train by itself as rank 0: {launch.remedy}")
    if not isinstance(comm, mpi.Intracomm) or not comm:
        raise OptionError(f"comm must be an mpi4py communicator that this process belongs to, not {comm!r}")
    for known, ranks in _known:
        if known == comm:
            return ranks
    _known.append((comm, Ranks(mpi, comm)))
    return _known[-1][1]


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """A handler that raised between two exchanges of one step would leave the other ranks waiting in the second."""
    numbers = _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    held: list[tuple[Any, Any]] = []
    for number in handlers:
        signal.signal(number, lambda *received: held.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in held:
            handlers[number](number, frame)
