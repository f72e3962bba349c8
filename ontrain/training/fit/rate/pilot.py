"""Steering a run that was given no learning rate: trials before it, and going back when an epoch does harm."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ontrain.errors import DivergenceError
from ontrain.training.evaluation import summing_into
from ontrain.training.fit.rate.freshness import are_fresh
from ontrain.training.fit.rate.search import beats_guessing, harmless_rate, quickest_rate, rounded, wrecked_above
from ontrain.training.fit.rate.snapshot import Snapshot
from ontrain.training.fit.rate.verdicts import Verdicts
from ontrain.training.fit.rate.yardstick import Yardstick
from ontrain.training.fit.run import Baseline
from ontrain.training.rates import set_rate, usual_rate

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_TRIAL_STEPS = 8
_LEARNING_STEPS = 16  # harm shows at once, and learning takes longer
_MOST_RETURNS = 6
_MOST_ACCURACY_LOST = 0.05


class Pilot:
    """Call `begin`, then `mark` before each epoch and `harm` after it, and `close` at the end."""

    def __init__(self, trainer: Trainer, yardstick: Yardstick, say: Callable[[str], object]) -> None:
        self._trainer, self._yardstick, self._say = trainer, yardstick, say
        self._snapshot, self._returns = Snapshot(trainer._session), 0

    def begin(self, steps: int | None, prefetch: bool, earlier: Baseline | None) -> Baseline:
        """Measure the model, unless the run, of `steps` in all, did so `earlier`; find its rate if it has none."""
        trainer, yardstick = self._trainer, self._yardstick
        self._most_steps = min(steps or _LEARNING_STEPS, _LEARNING_STEPS)
        yardstick.take(self._most_steps, prefetch)
        if earlier is not None and trainer._rate.found is not None:
            self._baseline = earlier
            return earlier
        start, guessing = yardstick.loss(), yardstick.guessing()
        is_good = guessing is not None and beats_guessing(start, guessing)
        looks_fresh, is_fresh = _freshness(trainer)
        verdicts = None if is_fresh and not is_good else yardstick.verdicts()
        is_good |= verdicts is not None and verdicts.show_skill()
        least = verdicts.right - _MOST_ACCURACY_LOST - 1 / verdicts.samples if verdicts and is_good else 0.0
        self._baseline = Baseline(start, wrecked_above(start, guessing), least)
        if trainer._rate.found is None:
            if not math.isfinite(start) or (is_fresh and not is_good):
                rate, reason = usual_rate(trainer._session), "the usual one for new weights"
            else:
                rate, reason = self._search(guessing, is_good, looks_fresh)
            trainer._rate.use(trainer._session, rate)
            self._say(f"Learning rate {rate:g}: {reason}")
        return self._baseline

    def mark(self) -> None:
        with self._trainer._guard.soon():
            self._snapshot.take()

    def harm(self) -> str | None:
        """What is now wrong with the model, if anything is."""
        start, limit, least = self._baseline
        if math.isfinite(limit) and not (loss := self._yardstick.loss()) <= limit:
            return f"the loss rose from {start:.3g} to {loss:.3g}"
        if least > 0 and (verdicts := self._yardstick.verdicts()) and verdicts.right < least:
            return f"the accuracy fell to {verdicts.right:.0%}"
        return None

    def go_back(self) -> None:
        with self._trainer._guard.soon():
            self._snapshot.restore()

    def slow_down(self, harm: str, epoch: int, can_repeat: bool) -> None:
        """Take a tenth of the rate; or, if the epoch cannot be tried again, raise."""
        trainer = self._trainer
        rate = trainer._rate.found
        assert rate is not None
        self._returns += 1
        if not can_repeat or self._returns > _MOST_RETURNS:
            advice = "no lower one helps" if can_repeat else "an iterator cannot be read again, so give a lower one"
            raise DivergenceError(
                f"in epoch {epoch + 1} {harm} at a learning rate of {rate:g}; {advice}. The weights are as they were "
                f"at step {trainer.step}",
                trainer.step,
                rate_can_help=not can_repeat,
            )
        trainer._rate.use(trainer._session, rounded(rate / 10))
        self._say(f"Learning rate {trainer._rate.found:g}, and epoch {epoch + 1} again: at {rate:g}, {harm}")

    def close(self) -> None:
        self._snapshot.close()

    def _search(self, guessing: float | None, is_good: bool, looks_fresh: bool) -> tuple[float, str]:
        usual, yardstick, start = usual_rate(self._trainer._session), self._yardstick, self._baseline.loss
        self.mark()
        learning = functools.cache(functools.partial(self._trial, self._most_steps, False, None))
        if not is_good and looks_fresh and learning(usual) < start:
            return usual, "the usual one, which did well in a trial"
        if not is_good and guessing is not None:
            return quickest_rate(usual, start, guessing, learning), "the one that learned most in short trials"
        # A good model must stay good on samples that it is not trained on.
        steps, before = min(self._most_steps, _TRIAL_STEPS), yardstick.verdicts(held_out=True)
        keeping = functools.partial(self._trial, steps, True, before)
        rate = harmless_rate(usual, yardstick.loss(held_out=True), guessing, keeping)
        return rate, "the highest that did no harm in short trials"

    def _trial(self, steps: int, holds_out: bool, before: Verdicts | None, rate: float) -> float:
        """The loss after a few steps; infinite if they diverge, or a classifier forgets what it knew `before`."""
        trainer = self._trainer
        # The lock is held throughout, so that no other thread sees a trial's weights.
        with summing_into(trainer, np.zeros_like(trainer._steps.sums)):
            optimizer = trainer.optimizer
            try:
                set_rate(trainer._session, rate)
                self._yardstick.train(steps, holds_out)
                after = before and self._yardstick.verdicts(holds_out)
                loss = (
                    math.inf if before and after and after.have_forgotten(before) else self._yardstick.loss(holds_out)
                )
            except DivergenceError as problem:
                if not problem.rate_can_help:
                    raise
                loss = math.inf
            finally:
                self._snapshot.restore()
                trainer._session.optimizer = optimizer
        return loss if math.isfinite(loss) else math.inf


def _freshness(trainer: Trainer) -> tuple[bool, bool]:
    """Whether the weights that train look freshly drawn; and whether they surely are, since no bias has left 0."""
    views = trainer._session.weight_views
    looks_fresh = are_fresh(views[name] for name in trainer.trainable)
    biases = [views[name] for name in trainer.trainable if name.endswith("bias")]
    return looks_fresh, looks_fresh and bool(biases) and not any(bias.any() for bias in biases)
