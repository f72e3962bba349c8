"""An optimizer's step as kernel calls: reduce to one gradient, judge it, clip it, count the step, update."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.backend.context import BackendContext
from ontrain.backend.harness import Handles
from ontrain.backend.parameters import Parameters
from ontrain.backend.tensor_registry import TensorRegistry, padded_size
from ontrain.kernels.calls.views import FLOAT32, INT64, View
from ontrain.kernels.step import optimizers as kernels
from ontrain.training.optimizers import Optimizer

_MOST_STEPS = 2**62  # the step is counted in int64
_CELLS_A_CYCLE = 16
_RANGE_MEMORY = 0.9  # of a quantized range, from one step to the next


class Updates:
    """Python gives these calls only the learning rate, so nothing else of the optimizer can change later."""

    def __init__(
        self,
        registry: TensorRegistry,
        parameters: Parameters,
        optimizer: Optimizer,
        threads: int,
        layer_rates: Mapping[str, float],
    ) -> None:
        self._parameters, self._optimizer = parameters, optimizer
        self.anchor = Handles(registry, "anchor", [parameters.flat_weights.size])
        self._squares = registry.register_words("squares", np.zeros(threads))
        self._stretches: dict[str, Any] = {}
        shares = np.array([layer_rates.get(name, 1) for name in parameters.gradients], FLOAT32)
        if (shares != 1).any():
            ends = np.cumsum([padded_size(view.buffer) for view in parameters.gradients.values()], dtype=INT64)
            self._stretches["ends"] = registry.register_words("ends of weights", ends)
            self._stretches["shares"] = registry.register_words("shares of the rate", shares)

    def _parts(self, context: BackendContext) -> int:
        """With more than two teams, summing their gradients is most of the work."""
        pairs = max(context.strategy.teams / 2, 1)
        return context.parts(pairs * self._parameters.flat_weights.size / _CELLS_A_CYCLE)

    def reduce(self, context: BackendContext, teams: int) -> None:
        """Sum the gradients of so many teams, and measure the sum."""
        gradients, tallies = self._parameters.flat_gradient, self._parameters.flat_tallies
        if tallies and teams > 1:  # first, so that the gradient's squares replace theirs
            sums = kernels.Reduction(
                gradients=tallies, size=tallies.size, copy_stride=tallies.size, squares=self._squares
            )
            context.call(kernels.reduce_gradients, sums)
        arguments = kernels.Reduction(
            gradients=gradients, size=gradients.size, copy_stride=gradients.size * (teams > 1), squares=self._squares
        )
        context.call(kernels.reduce_gradients, arguments, self._parts(context))

    def apply(self, context: BackendContext, pulls: bool) -> None:
        """It changes nothing unless the loss and the gradient that `reduce` saw are finite."""
        parameters, optimizer, rule, parts = (
            self._parameters,
            self._optimizer,
            self._optimizer.rule,
            self._parts(context),
        )
        gradients = parameters.flat_gradient
        common: dict[str, Any] = {
            "weights": parameters.flat_weights,
            "size": gradients.size,
            "pruned": parameters.pruned_cells,
            "control": context.control,
        }
        if pulls or parameters.pruned_cells or optimizer.clipvalue:
            adjustment = kernels.Adjustment(
                gradients=gradients,
                anchor=self.anchor[0] if pulls else None,
                largest=optimizer.clipvalue or math.inf,
                squares=self._squares,
                **common,
            )
            context.call(kernels.adjust_gradients, adjustment, parts)
        self._judge_and_count(context, parts)
        if optimizer.clipnorm:
            for gradient in parameters.gradients.values():
                size = padded_size(gradient.buffer)
                clipping = kernels.Clipping(gradient=gradient, size=size, largest_norm=optimizer.clipnorm)
                context.call(kernels.clip_norm, clipping)
        update = kernels.Update(
            gradients=gradients,
            state=parameters.state,
            formula=rule.name,
            slots=len(rule.slots),
            first=rule.first,
            second=rule.second,
            epsilon=rule.epsilon or 0.0,
            **self._stretches,
            **common,
        )
        context.call(kernels.update, update, parts)
        if optimizer.use_ema:
            context.call(kernels.follow_weights, kernels.Averaging(average=parameters.state[-1], **common), parts)

    def follow_statistics(self, context: BackendContext, momenta: Mapping[str, float]) -> None:
        """After `apply`, with the tallies that `reduce` summed."""
        parameters = self._parameters
        for name, momentum in momenta.items():
            arguments = kernels.Moving(
                values=parameters.weights[name],
                tally=parameters.tallies[name],
                size=parameters.weights[name].size,
                momentum=momentum,
                clock=parameters.clock,
                control=context.control,
            )
            context.call(kernels.follow_statistic, arguments)

    def _judge_and_count(self, context: BackendContext, parts: int) -> None:
        optimizer, largest_norm = self._optimizer, self._optimizer.global_clipnorm or math.inf
        verdict = kernels.Verdict(
            squares=self._squares, parts=parts, largest_norm=largest_norm, control=context.control
        )
        context.call(kernels.judge, verdict)
        advance = kernels.Advance(
            clock=self._parameters.clock,
            beta_1=optimizer.rule.betas[0],
            beta_2=optimizer.rule.betas[1],
            weight_decay=optimizer.weight_decay or 0.0,
            ema_momentum=optimizer.ema_momentum,
            overwrite_every=min(optimizer.ema_overwrite_frequency or 0, _MOST_STEPS),
            control=context.control,
        )
        context.call(kernels.advance, advance)


def follow_ranges(context: BackendContext, ranges: Sequence[View], extremes: View) -> None:
    """Each team has left two `extremes` for each quantized range."""
    for position, ends in enumerate(ranges):
        arguments = kernels.Following(
            ends=ends,
            extremes=extremes[position * ends.size],
            team_stride=padded_size(extremes.buffer),
            kept=_RANGE_MEMORY,
            taken=1 - _RANGE_MEMORY,
            control=context.control,
        )
        context.call(kernels.follow_range, arguments)
