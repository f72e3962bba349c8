"""Choosing a learning rate from the losses that short trials end with."""

import math
from collections.abc import Callable

_DECADES = 7  # tried at most, from the optimizer's usual rate down
_DECADES_OF_DOUBT = 3  # a model that does not beat guessing may stay there because it has been wrecked
_LEAST_GAIN = 0.7  # the share of the best trial's gain that a higher rate must reach
_NOISE = 0.05  # changes by less than this share of the loss say nothing


def best_rate(usual: float, start: float, guessing: float | None, trial: Callable[[float], float]) -> float:
    """The highest rate up to `usual` that does no harm, and gains nearly as much as any lower one.

    `trial(rate)` is the loss after a few steps from a loss of `start`. A short trial flatters low rates, so the
    highest that is good enough is taken, and not the best.
    """
    noise = _NOISE * abs(start) + _NOISE**3 * (guessing or 0)
    has_doubt = guessing is not None and not beats_guessing(start, guessing)
    losses: list[float] = []
    for decade in range(_DECADES):
        losses.append(trial(rounded(usual / 10**decade)))
        is_past_the_best = decade > 0 and losses[-2] <= losses[-1] and losses[-2] < start - noise
        changes_nothing = abs(losses[-1] - start) <= noise and decade + 1 >= (_DECADES_OF_DOUBT if has_doubt else 2)
        if is_past_the_best or changes_nothing:
            break
    best = min(start, *losses)
    limit = best + (1 - _LEAST_GAIN) * (start - best) + noise
    decade = next((decade for decade, loss in enumerate(losses) if loss <= limit), len(losses) - 1)
    between = rounded(3 * usual / 10**decade)
    return between if decade and trial(between) <= limit else rounded(usual / 10**decade)


def beats_guessing(loss: float, guessing: float) -> bool:
    return loss < 0.7 * guessing


def wrecked_above(start: float, guessing: float | None) -> float:
    """The loss that only damage explains, on samples that are trained on and began at `start`."""
    if guessing is None:
        return start + 2 * abs(start) + 1e-6
    if beats_guessing(start, guessing):
        return min(2 * start + 0.1 * guessing, (start + guessing) / 2)
    return 3 * max(start, guessing) or math.inf


def rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
