"""Steering a run that was given no learning rate: trials before it, and going back when an epoch does harm."""

import dataclasses
import functools
import math
from collections.abc import Callable

from ontrain.errors import DivergenceError
from ontrain.training.fit.rate.class_predictions import ClassPredictions
from ontrain.training.fit.rate.search import beats_chance, harmless_rate, quickest_rate, rounded, wrecked_above
from ontrain.training.fit.rate.snapshot import Snapshot
from ontrain.training.fit.rate.trial_samples import TrialSamples
from ontrain.training.fit.rate.untrained_weights import look_untrained
from ontrain.training.fit.run_state import Baseline
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.rate_source import RateSource

_TRIAL_STEPS = 8
_LEARNING_STEPS = 16  # harm shows at once, and learning takes longer
_MOST_RETURNS = 6
_MOST_ACCURACY_LOST = 0.05


class AutoRate:
    """Call `begin`, then `mark` before each epoch and `harm` after it, and `close` at the end."""

    def __init__(self, engine: Engine, rate: RateSource, samples: TrialSamples, say: Callable[[str], object]) -> None:
        self._engine, self._rate, self._samples, self._say = engine, rate, samples, say
        self._snapshot, self._returns = Snapshot(engine.session), 0

    def begin(self, steps: int | None, prefetch: bool, earlier: Baseline | None) -> Baseline:
        """Measure the model, unless the run, of `steps` in all, did so `earlier`; find its rate if it has none."""
        samples = self._samples
        self._most_steps = min(steps or _LEARNING_STEPS, _LEARNING_STEPS)
        samples.choose(self._most_steps, prefetch)
        if earlier is not None and self._rate.found is not None:
            self._baseline = earlier
            return earlier
        start, chance = samples.loss(), samples.chance_loss()
        is_good = chance is not None and beats_chance(start, chance)
        looks_new, is_new = _are_untrained(self._engine)
        predictions = None if is_new and not is_good else samples.predictions()
        is_good |= predictions is not None and predictions.show_skill()
        least = 0.0
        if predictions and is_good:
            least = predictions.accuracy - _MOST_ACCURACY_LOST - 1 / predictions.samples
        self._baseline = Baseline(start, wrecked_above(start, chance), least)
        if self._rate.found is None:
            if not math.isfinite(start) or (is_new and not is_good):
                rate, reason = self._rate.usual, "the usual one for new weights"
            else:
                rate, reason = self._search(chance, is_good, looks_new)
            self._rate.use_found(rate)
            self._say(f"Learning rate {rate:g}: {reason}")
        return self._baseline

    def mark(self) -> None:
        with self._engine.guard.soon():
            self._snapshot.take()

    def harm(self) -> str | None:
        """What is now wrong with the model, if anything is."""
        start, limit, least = self._baseline
        if math.isfinite(limit) and not (loss := self._samples.loss()) <= limit:
            return f"the loss rose from {start:.3g} to {loss:.3g}"
        if least > 0 and (predictions := self._samples.predictions()) and predictions.accuracy < least:
            return f"the accuracy fell to {predictions.accuracy:.0%}"
        return None

    def go_back(self) -> None:
        with self._engine.guard.soon():
            self._snapshot.restore()

    def slow_down(self, harm: str, epoch: int, can_repeat: bool) -> None:
        """Take a tenth of the rate; or, if the epoch cannot be tried again, raise."""
        rate, step = self._rate.found, self._engine.session.step
        assert rate is not None
        self._returns += 1
        if not can_repeat or self._returns > _MOST_RETURNS:
            advice = "no lower one helps" if can_repeat else "an iterator cannot be read again, so give a lower one"
            raise DivergenceError(
                f"in epoch {epoch + 1} {harm} at a learning rate of {rate:g}; {advice}. The weights are as they were "
                f"at step {step}",
                step,
                rate_can_help=not can_repeat,
            )
        self._rate.use_found(rounded(rate / 10))
        self._say(f"Learning rate {self._rate.found:g}, and epoch {epoch + 1} again: at {rate:g}, {harm}")

    def close(self) -> None:
        self._snapshot.close()

    def _search(self, chance: float | None, is_good: bool, looks_new: bool) -> tuple[float, str]:
        usual, samples, start = self._rate.usual, self._samples, self._baseline.loss
        self.mark()
        learning = functools.cache(functools.partial(self._trial, self._most_steps, False, None))
        if not is_good and looks_new and learning(usual) < start:
            return usual, "the usual one, which did well in a trial"
        if not is_good and chance is not None:
            return quickest_rate(usual, start, chance, learning), "the one that learned most in short trials"
        # A good model must stay good on samples that it is not trained on.
        steps, before = min(self._most_steps, _TRIAL_STEPS), samples.predictions(held_out=True)
        keeping = functools.partial(self._trial, steps, True, before)
        rate = harmless_rate(usual, samples.loss(held_out=True), chance, keeping)
        return rate, "the highest that did no harm in short trials"

    def _trial(self, steps: int, holds_out: bool, before: ClassPredictions | None, rate: float) -> float:
        """The loss after a few steps; infinite if they diverge, or a classifier forgets what it knew `before`."""
        session = self._engine.session
        # The lock is held throughout, so that no other thread sees a trial's weights.
        with self._engine.separate_sums():
            optimizer = session.optimizer
            try:
                session.optimizer = dataclasses.replace(optimizer, learning_rate=rate)
                self._samples.train(steps, holds_out)
                after = before and self._samples.predictions(holds_out)
                loss = math.inf if before and after and after.have_forgotten(before) else self._samples.loss(holds_out)
            except DivergenceError as problem:
                if not problem.rate_can_help:
                    raise
                loss = math.inf
            finally:
                self._snapshot.restore()
                session.optimizer = optimizer
        return loss if math.isfinite(loss) else math.inf


def _are_untrained(engine: Engine) -> tuple[bool, bool]:
    """Whether the weights that train look freshly drawn; and whether they surely are, since no bias has left 0."""
    views, trainable = engine.session.weight_views, engine.settings.trainable
    looks_new = look_untrained(views[name] for name in trainable)
    biases = [views[name] for name in trainable if name.endswith("bias")]
    return looks_new, looks_new and bool(biases) and not any(bias.any() for bias in biases)
