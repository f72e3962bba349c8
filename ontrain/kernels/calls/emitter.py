"""What takes kernel calls, and hands out the tensors that they need."""

import abc
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls.views import FLOAT32, Buffer, View
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.step.runner import EVERY_MICRO_BATCH
from ontrain.kernels.target import Target

_WORTH_SHARING = 3000  # cycles: below this, meeting at a counter costs more than a second thread saves


class Emitter(abc.ABC):
    """Takes kernel calls. The backend's context records them, to be planned; others may run each at once."""

    target: Target  # the processor that the calls are for
    samples: int  # the most invocations that a call gets
    batch: int  # the invocations that one team usually takes in a step
    threads: int  # that share each call

    @abc.abstractmethod
    def call(
        self,
        kernel: Kernel,
        arguments: Arguments,
        parts: int = 1,
        *,
        flops: int = 0,
        cadence: int = EVERY_MICRO_BATCH,
        overwrites: Sequence[Buffer] = (),
    ) -> None:
        """`flops` is for one invocation. The call's one result may take the place of any buffer in `overwrites`."""

    @abc.abstractmethod
    def scratch(self, shape: Sequence[int], per_sample: bool = False, dtype: np.dtype = FLOAT32) -> View:
        """A layer-scope tensor. It lives from the first call that names it to the last, and starts as garbage."""

    @abc.abstractmethod
    def lasting(self, shape: Sequence[int]) -> View:
        """A layer-scope tensor that keeps its contents from one micro-batch to the next."""

    @abc.abstractmethod
    def constant(self, values: np.ndarray) -> View:
        """A table that the calls need, stored as it is if int64 and otherwise as float32."""

    def made_once(self, key: Hashable, shape: Sequence[int], make: Callable[[], np.ndarray]) -> View:
        """A large float32 constant, which `key` names. A planner calls `make` only for the plan that it uses."""
        return self.constant(make())

    def as_stored(self, codes: np.ndarray) -> View:
        """Dense bytes as words, which a planner leaves where they are. Kernels must not read past them."""
        return self.constant(codes.reshape(-1).view(FLOAT32))

    @property
    @abc.abstractmethod
    def control(self) -> View:
        """The control block, where a kernel can report bad data."""

    def parts(self, cycles: float) -> int:
        """How many threads should share a call that takes about so long on one."""
        return max(min(self.threads, int(cycles / _WORTH_SHARING)), 1)
