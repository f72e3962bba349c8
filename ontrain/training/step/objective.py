"""Losses and metrics as kernel calls."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ontrain._arithmetic import round_up
from ontrain.backend.harness import Handles
from ontrain.backend.schedule import Schedule
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.kernels.calls.elementwise import compute, copy
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import FLOAT32, INT32, View
from ontrain.kernels.step.losses import (
    FIRST_SCORE,
    Block,
    CellCriterion,
    ClassCriterion,
    Ranking,
    Summary,
    cell_loss,
    class_loss,
    ranking,
    summarize,
)
from ontrain.kernels.step.transfer import FeedClasses, feed_classes
from ontrain.training.metrics import BINARY_ACCURACY, Metric
from ontrain.training.step.blocked_head import BlockedHead
from ontrain.training.step.trained_outputs import TrainedOutput

_TOTALS_APART = 16  # float64 cells: two cache lines, which processors fetch together


class Objective:
    """Each output's loss, then each output's metrics, are the scores. Every thread keeps its own total of each.

    The target of an output with a function for its loss is that function's gradient. If there are metrics, the true
    targets of such outputs follow those of all the outputs.
    """

    def __init__(
        self,
        registry: TensorRegistry,
        outputs: Sequence[TrainedOutput],
        metrics: Sequence[Metric],
        threads: int,
        unit: int,
    ) -> None:
        """One invocation holds `unit` samples."""
        self.outputs, self.metrics, self._threads, self._unit = outputs, list(metrics), threads, unit
        with_function = [position for position, output in enumerate(outputs) if output.loss is None and metrics]
        if with_function and BINARY_ACCURACY not in metrics and any(each.measure.binary_formula for each in metrics):
            self.metrics.append(BINARY_ACCURACY)  # which of the two a function calls for shows only when it runs
        self._formulas = [
            each.loss and each.loss.formula(each.classes, bool(each.squash) or each.gives_logits) for each in outputs
        ]
        several = len(outputs) > 1
        self.names = [f"{output.port.name}_loss" if several else "" for output in outputs]
        self.names += [f"{each.port.name}_" * several + metric.name for each in outputs for metric in self.metrics]

        sizes, fed = [math.prod(output.port.shape) for output in outputs], [*range(len(outputs)), *with_function]
        # For each output that has true targets, their place among all the targets.
        self.truths = {position: slot for slot, position in enumerate(fed) if outputs[position].loss or metrics}
        self.targets = Handles(registry, "targets", [sizes[n] for n in fed], [outputs[n].classes for n in fed])
        self.weights = Handles(registry, "sample weights", sizes * 2)  # of the losses, then of the metrics
        rules = [(output.weight, output.loss is None or output.loss.is_mean) for output in outputs]
        rules += [(0.0, True)] * (len(outputs) * len(self.metrics))
        self._rules = registry.register_words("rules", np.array(rules, np.float64))
        totals = np.zeros((threads, round_up(len(rules), _TOTALS_APART)))
        self._totals = registry.register_words("totals", totals, per_team=True)
        # After the kernel's own come, for each output, the samples' worth of targets that its metrics left out.
        self.sums = registry.register_words("sums", np.zeros(FIRST_SCORE + len(rules) + len(outputs) * bool(metrics)))
        halves = np.full(len(outputs), 0.5, FLOAT32)
        self.thresholds = registry.register_words("thresholds", halves) if with_function else None

    def score_of(self, position: int, metric_number: int) -> int:
        return len(self.outputs) + position * len(self.metrics) + metric_number

    def score(self, schedule: Schedule, training: bool) -> None:
        emitter = schedule.context
        for position, output in enumerate(self.outputs):
            x = _for_each_sample(emitter, schedule.value(output.seed))
            fed = functools.cache(functools.partial(self._fed, emitter, output))
            target = fed(position, output.targets.dtype)
            for number, metric in enumerate(self.metrics):
                score = self.score_of(position, number)
                self._metric(schedule, position, metric, score, functools.partial(fed, self.truths[position]))
            wanted = training and output.seed in schedule.flow.carrying
            gradient = schedule.contribution(output.seed) if wanted else None
            if output.loss is None:
                if gradient:
                    copy(emitter, target.reshape(*x.shape), gradient)
                continue
            direct = gradient and not (gradient.addend or gradient.gate) and gradient.view.sample_stride
            dx = None if gradient is None else gradient.view if direct else emitter.scratch(x.shape, per_sample=True)
            self._loss(emitter, position, x, target, dx)
            if gradient and dx and not direct:
                copy(emitter, dx, gradient)

    def can_take_blocks(self) -> bool:
        """Whether every score is a sum over the rows of one output's logits."""
        (output, *others), metrics = self.outputs, self.metrics
        return not others and output.gives_logits and all(_formula_of(metric, output) is None for metric in metrics)

    def score_in_blocks(self, schedule: Schedule, head: BlockedHead, training: bool) -> None:
        emitter, (output,) = schedule.context, self.outputs
        target = self._fed(emitter, output, 0, INT32)
        gradient = schedule.contribution(head.input) if training and head.input in schedule.flow.carrying else None
        for first, x in head.logits(schedule):
            block = Block(first=first, among=head.rows)
            for number, metric in enumerate(self.metrics):
                self._ranking(emitter, 0, metric, self.score_of(0, number), x, target, block)
            dx = emitter.scratch(x.shape, per_sample=True) if gradient else None
            self._loss(emitter, 0, x, target, dx, block)
            if gradient and dx:
                head.pass_back(schedule, first, dx, gradient)

    def _fed(self, emitter: Emitter, output: TrainedOutput, slot: int, dtype: np.dtype) -> View:
        """A micro-batch of targets in the arena: as int32, a class for each row; as float32, a value for each cell."""
        if dtype == FLOAT32:
            y = emitter.scratch((self._unit, *output.port.shape), per_sample=True)
            self.targets.feed(emitter, slot, y)
            return y
        y = emitter.scratch((self._unit, *output.port.shape[:-1]), per_sample=True, dtype=dtype)
        arguments = FeedClasses(
            source=self.targets[slot],
            y=y,
            rows=y.size,
            classes=output.classes,
            finds_likeliest=any(_formula_of(metric, output) is None for metric in self.metrics),
            control=emitter.control,
        )
        emitter.call(feed_classes, arguments, emitter.parts(y.size * output.classes * emitter.samples / 2))
        return y

    def _tally(
        self, score: int, x: View, classes: int, is_mean: bool, per_cell: bool, among: int = 0
    ) -> dict[str, Any]:
        """The arguments that say what a score is summed over, and where to."""
        rows = x.size // classes
        return {
            "prediction": x,
            "rows": rows,
            "columns": classes,
            "total": self._totals[0, score],
            "total_stride": self._totals.strides[0],
            "scale": (self._unit / (among or rows) if is_mean else 1.0) / (classes if per_cell else 1),
        }

    def _loss(
        self, emitter: Emitter, position: int, x: View, target: View, dx: View | None, block: Block | None = None
    ) -> None:
        output, formula, per_cell = self.outputs[position], self._formulas[position], target.dtype == FLOAT32
        assert output.loss and formula
        block = block or Block(first=0, among=x.size // output.classes)
        common: dict[str, Any] = self._tally(
            position, x, output.classes, output.loss.is_mean, per_cell, block.among
        ) | {
            "gradient": dx,
            "weights": self.weights[position],
            "control": emitter.control,
            "gradient_scale": output.weight,
            "averaged": output.loss.is_mean,
            "formula": formula.name,
            "alpha": formula.alpha,
            "gamma": formula.gamma,
            "keep": formula.keep,
            "spread": formula.spread,
        }
        parts = emitter.parts(x.size * emitter.samples)
        if per_cell:
            return emitter.call(cell_loss, CellCriterion(target=target, **common), parts)
        smoothing = np.outer((formula.keep, formula.spread), formula.class_weights)
        arguments = ClassCriterion(
            block=block,
            given=self.targets[position],
            classes=target,
            smoothing=emitter.constant(smoothing) if smoothing.size else None,
            from_logits=bool(output.squash) or output.gives_logits,
            beta=output.beta,
            **common,
        )
        emitter.call(class_loss, arguments, parts)

    def _metric(
        self, schedule: Schedule, position: int, metric: Metric, score: int, truth_as: Callable[[np.dtype], View]
    ) -> None:
        output, emitter, counted = self.outputs[position], schedule.context, self.weights[len(self.outputs) + position]
        formula = _formula_of(metric, output)
        # A softmax keeps the order of its logits, so a ranking need not wait for it.
        tensor = output.squash.inputs[0] if output.squash and formula is None and output.beta > 0 else output.tensor
        x = _for_each_sample(emitter, schedule.value(tensor))
        parts = emitter.parts(2 * x.size * emitter.samples)
        if formula is None:
            whole = Block(first=0, among=x.size // output.classes)
            return self._ranking(emitter, position, metric, score, x, truth_as(INT32), whole)
        threshold = output.threshold
        if output.loss is None and self.thresholds and output.counts_each_cell(metric):
            values, x, threshold = x, emitter.scratch(x.shape, per_sample=True), 0.0
            compute(emitter, "SUB", [values, self.thresholds[position]], x)
        arguments = CellCriterion(
            target=truth_as(FLOAT32),
            gradient=None,
            weights=counted,
            control=emitter.control,
            alpha=threshold,
            formula=formula,
            **self._tally(score, x, output.classes, is_mean=True, per_cell=True),
        )
        emitter.call(cell_loss, arguments, parts)

    def _ranking(
        self, emitter: Emitter, position: int, metric: Metric, score: int, x: View, classes: View, block: Block
    ) -> None:
        output, counted = self.outputs[position], self.weights[len(self.outputs) + position]
        k = min(metric.k, output.classes) if metric.measure.takes_k else 0
        tally = self._tally(score, x, output.classes, is_mean=True, per_cell=False, among=block.among)
        arguments = Ranking(classes=classes, weights=counted, block=block, k=k, **tally)
        emitter.call(ranking, arguments, emitter.parts(2 * x.size * emitter.samples))

    def summarize(self, emitter: Emitter, teams: int) -> None:
        arguments = Summary(
            totals=self._totals,
            threads=teams * self._threads,
            total_stride=self._totals.strides[0],
            scores=len(self.names),
            rules=self._rules,
            sums=self.sums,
            control=emitter.control,
        )
        emitter.call(summarize, arguments)


def _formula_of(metric: Metric, output: TrainedOutput) -> str | None:
    """None if it ranks the classes."""
    return metric.measure.binary_formula if output.counts_each_cell(metric) else metric.measure.formula


def _for_each_sample(emitter: Emitter, x: View) -> View:
    """An output that no input affects is repeated."""
    if x.sample_stride:
        return x
    repeated = emitter.scratch(x.shape, per_sample=True)
    copy(emitter, x, repeated)
    return repeated
