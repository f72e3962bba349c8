"""The calls of a training task, bound as the chains that a session runs."""

from functools import cached_property

from ontrain.backend.context import BackendContext
from ontrain.backend.executor import Chain, Executor, Stage
from ontrain.backend.program import LOSS, OUTPUT, REDUCE, UPDATE, Call
from ontrain.backend.recorder import Recorder
from ontrain.training.step import updates
from ontrain.training.step.planning import Assembly, Training


class Chains:
    """Each chain compiles its kernels when it is first used. With `pulls`, updates heed an anchor."""

    def __init__(
        self, assembly: Assembly, executor: Executor, task: Training, context: BackendContext, pulls: bool = False
    ) -> None:
        self.task, self.context, self._assembly, self._executor, self.pulls = task, context, assembly, executor, pulls
        task.connect(executor)

    def pulling(self) -> "Chains":
        return self if self.pulls else Chains(self._assembly, self._executor, self.task, self.context, True)

    def closing_calls(self, summarize: bool, reduce: bool, update: bool) -> list[Call]:
        """What follows the teams' work. An update with no summary is that of a gradient that the caller has set."""
        assembly, teams = self._assembly, self.context.strategy.teams
        recorder = Recorder(assembly.store, 1, 1, assembly.threads, self.context.target)
        recorder.phase = REDUCE
        if summarize:
            self.task.objective.summarize(recorder, teams)
        if reduce:
            updates.reduce(recorder, assembly.squares, teams if summarize else 1)
        if update:
            recorder.phase = UPDATE
            updates.apply(recorder, assembly.squares, assembly.optimizer, assembly.anchor if self.pulls else None)
        return recorder.calls

    @cached_property
    def _backward(self) -> Stage:
        return self._executor.over_samples(self.context.training)

    def stages(self, update: bool = True) -> list[Stage]:
        return [self._backward, self._executor.once(self.closing_calls(True, True, update))]

    @cached_property
    def train(self) -> Chain:
        return Chain(self.stages())

    @cached_property
    def accumulate(self) -> Chain:
        return Chain(self.stages(update=False))

    @cached_property
    def update(self) -> Chain:
        return Chain([self._executor.once(self.closing_calls(False, True, True))])

    @cached_property
    def evaluate(self) -> Chain:
        forward = self._executor.over_samples(self.context.inference, leave_out=OUTPUT)
        return Chain([forward, self._executor.once(self.closing_calls(True, False, False))])

    @cached_property
    def predict(self) -> Chain:
        return Chain([self._executor.over_samples(self.context.inference, leave_out=LOSS)])
