"""What a session can do with one graph, as chains that are bound, and so compiled, when they are first used."""

from collections.abc import Sequence
from functools import cached_property

from ontrain._startup import without_collections
from ontrain.backend.executor import BoundStage, Chain, Executor
from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.lending import Lender
from ontrain.backend.program import Call
from ontrain.backend.stages import once, over_samples
from ontrain.training.step.planning import StepPlan


class Routines:
    """`graph` is the plan's main one, or a further one on the same weights."""

    def __init__(self, plan: StepPlan, graph: GraphPlan, executor: Executor) -> None:
        self._plan, self.graph, self._executor, self.pulls = plan, graph, executor, False
        self.unit = graph.harness.unit
        self.inputs, self.outputs = Lender(executor, graph.harness.inputs), Lender(executor, graph.harness.outputs)

    def heed_anchor(self) -> None:
        """From now on, updates also pull the weights towards the anchor."""
        if not self.pulls:
            self.pulls = True
            for name in ("_updating", "_applying", "train", "resumed_train", "update"):
                vars(self).pop(name, None)

    @without_collections()
    def _over_samples(self, calls: Sequence[Call]) -> BoundStage:
        return self._executor.bind(over_samples(self._plan.context, calls))

    def _once(self, calls: Sequence[Call]) -> BoundStage:
        return self._executor.bind(once(self._plan.context, calls))

    @cached_property
    def _gradients(self) -> BoundStage:
        return self._over_samples(self.graph.unbroken)

    @cached_property
    def _backward(self) -> BoundStage:
        return self._over_samples(self.graph.halves[1])

    @cached_property
    def _updating(self) -> BoundStage:
        return self._once(self._plan.summary() + self._plan.reduction() + self._plan.update(self.pulls))

    @cached_property
    def _summing(self) -> BoundStage:
        return self._once(self._plan.summary() + self._plan.reduction())

    @cached_property
    def _forward(self) -> BoundStage:
        return self._over_samples(self.graph.halves[0])

    @cached_property
    def _applying(self) -> BoundStage:
        return self._once(self._plan.reduction(is_summed=True) + self._plan.update(self.pulls))

    @cached_property
    def _scoring(self) -> list[BoundStage]:
        return list(map(self._executor.bind, self._plan.evaluation(self.graph)))

    @cached_property
    def _predicting(self) -> list[BoundStage]:
        return list(map(self._executor.bind, self._plan.prediction(self.graph)))

    def every_stage(self, only_predicts: bool = False) -> list[BoundStage]:
        if only_predicts:
            return list(self._predicting)
        halves = [self._forward, self._backward] if self.graph.pauses else []
        training = [self._gradients, *halves, self._updating, self._summing, self._applying]
        return [*training, self._once(self._plan.update(pulls=True)), *self._scoring, *self._predicting]

    @cached_property
    def train(self) -> Chain:
        return Chain([self._gradients, self._updating])

    @cached_property
    def accumulate(self) -> Chain:
        return Chain([self._gradients, self._summing])

    @cached_property
    def forward(self) -> Chain:
        """Training as far as its pause. Either of the next two goes on from there."""
        return Chain([self._forward])

    @cached_property
    def resumed_train(self) -> Chain:
        return Chain([self._backward, self._updating])

    @cached_property
    def resumed_accumulate(self) -> Chain:
        return Chain([self._backward, self._summing])

    @cached_property
    def update(self) -> Chain:
        return Chain([self._applying])

    @cached_property
    def evaluate(self) -> Chain:
        return Chain(self._scoring)

    @cached_property
    def predict(self) -> Chain:
        return Chain(self._predicting)
