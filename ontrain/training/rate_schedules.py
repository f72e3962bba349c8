"""Learning rates that change with the step. Any function of the step serves too."""

import math
from dataclasses import KW_ONLY

from ontrain._options import integer, number, settle
from ontrain._startup import frozen


@frozen
class RateSchedule:
    """A rate that rises in a line from 0 to `learning_rate` over `warmup_steps`, and then decays."""

    learning_rate: float
    _: KW_ONLY
    warmup_steps: int = 0

    def __post_init__(self) -> None:
        settle(
            self,
            learning_rate=number("learning_rate", self.learning_rate, at_least=0),
            warmup_steps=integer("warmup_steps", self.warmup_steps, at_least=0),
        )

    def __call__(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        return self.learning_rate * self._decay(step - self.warmup_steps)

    def _decay(self, step: int) -> float:
        return 1.0


@frozen
class ConstantRate(RateSchedule):
    """`learning_rate` throughout, after the warm-up."""


@frozen
class StepDecay(RateSchedule):
    """After the warm-up, the rate is multiplied by `decay_rate` every `decay_steps`."""

    decay_steps: int
    decay_rate: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            decay_steps=integer("decay_steps", self.decay_steps),
            decay_rate=number("decay_rate", self.decay_rate, at_least=0, at_most=1),
        )

    def _decay(self, step: int) -> float:
        return self.decay_rate ** (step // self.decay_steps)


@frozen
class CosineDecay(RateSchedule):
    """After the warm-up, the rate falls along half a cosine to `alpha` of itself over `decay_steps`, and stays."""

    decay_steps: int
    alpha: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            decay_steps=integer("decay_steps", self.decay_steps),
            alpha=number("alpha", self.alpha, at_least=0, at_most=1),
        )

    def _decay(self, step: int) -> float:
        cosine = 0.5 * (1 + math.cos(math.pi * min(step, self.decay_steps) / self.decay_steps))
        return (1 - self.alpha) * cosine + self.alpha
