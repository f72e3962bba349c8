"""Choosing a learning rate from the losses that short trials end with."""

import math
from collections.abc import Callable

Trial = Callable[[float], float]  # from a rate to the loss after a few steps at it

_DECADES = 7  # tried at most, from the optimizer's usual rate down
_DECADES_OF_DOUBT = 2  # below which a model is unlikely to be stuck at chance because it has been wrecked
_LEAST_GAIN = 0.7  # the share of the best trial's gain that a higher rate must reach
_NOISE = 0.05  # on samples that are held out, changes by less than this share of the loss say nothing
_TIE = 0.01  # the same, on samples that are trained on


def harmless_rate(usual: float, start: float, chance: float | None, trial: Trial) -> float:
    """For a model that is good already: the highest rate that does no harm, and gains nearly as much as any lower.

    A short trial flatters low rates, so the highest that is good enough is taken, and not the best.
    """
    noise = _NOISE * abs(start) + _NOISE**3 * (chance or 0)
    losses: list[float] = []
    for decade in range(_DECADES):
        losses.append(trial(rounded(usual / 10**decade)))
        if decade and (abs(losses[-1] - start) <= noise or losses[-2] <= min(losses[-1], start)):
            break
    best = min(start, *losses)
    limit = best + (1 - _LEAST_GAIN) * (start - best) + noise
    decade = next((decade for decade, loss in enumerate(losses) if loss <= limit), len(losses) - 1)
    between = rounded(3 * usual / 10**decade)
    return between if decade and trial(between) <= limit else rounded(usual / 10**decade)


def quickest_rate(usual: float, start: float, chance: float, trial: Trial) -> float:
    """For trained weights on a new task: the rate that learns most, and the higher of two that tie.

    Too high a rate wrecks their features, and the loss then settles at that of chance, which can look like a gain.
    """
    losses: dict[float, float] = {}
    for notch in range(2 * _DECADES):
        rate = rounded(usual * (0.3 if notch % 2 else 1) / 10 ** (notch // 2))
        losses[rate] = latest = trial(rate)
        best = min(losses.values())
        has_learned = best < 0.9 * min(start, chance)
        is_too_slow = best < start and latest > best * (1 + _TIE if has_learned else 1.2)
        if is_too_slow or (notch >= 2 * _DECADES_OF_DOUBT and best <= start * (1 + _TIE) and latest >= best):
            break
    return next(rate for rate, loss in losses.items() if loss <= best * (1 + _TIE))


def beats_chance(loss: float, chance: float) -> bool:
    return loss < 0.7 * chance


def wrecked_above(start: float, chance: float | None) -> float:
    """The loss that only damage explains, on samples that are trained on and began at `start`."""
    if chance is None:
        return start + 2 * abs(start) + 1e-6
    if beats_chance(start, chance):
        return min(2 * start + 0.1 * chance, (start + chance) / 2)
    return 3 * max(start, chance) or math.inf


def rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
