"""Losses: their settings, their targets, and which formula of `kernels/step/losses.py` computes them.

Names, defaults and formulas are Keras'.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import numpy as np

from ontrain._options import flag, integer, look_up, number, settle
from ontrain._startup import frozen
from ontrain.data.targets import BinaryTargets, ClassTargets, Targets, classes_of
from ontrain.errors import OptionError
from ontrain.graph import Port

_MOST_SAMPLED_CELLS = 4096  # of each target, to estimate their spread


class Formula(NamedTuple):
    """The name of a formula in `kernels/step/losses.py`, and the two coefficients that it gets."""

    name: str
    alpha: float = 0.0
    gamma: float = 0.0
    keep: float = 1.0  # label smoothing: the target becomes keep * target + spread
    spread: float = 0.0
    class_weights: Sequence[float] = ()  # one for each class, which multiplies the smoothed target


@frozen
class Loss:
    """What all losses share: `reduction` is "sum_over_batch_size" (the mean) or "sum"."""

    target_type: ClassVar[type[Targets]] = Targets
    absorbs: ClassVar[str | None] = None  # the final operator from under which it takes logits
    circle_name: ClassVar[str | None] = None  # what circle+ metadata calls this very class
    circle_fields: ClassVar[tuple[str, ...]] = ("reduction",)  # those that it takes from that metadata

    _: KW_ONLY
    reduction: str = "sum_over_batch_size"

    def __post_init__(self) -> None:
        if self.reduction not in ("sum_over_batch_size", "sum"):
            raise OptionError(f'reduction must be "sum_over_batch_size" or "sum", not {self.reduction!r}')

    @property
    def is_mean(self) -> bool:
        return self.reduction != "sum"

    def targets(self, output: Port) -> Targets:
        """What it takes as the right answers for this output."""
        return self.target_type(output)

    def takes_as_logits(self, gives_probabilities: bool) -> bool:
        """Whether it takes an output as logits, where there is no operator to absorb."""
        return False

    def formula(self, classes: int, from_logits: bool) -> Formula:
        raise NotImplementedError

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        """About the mean loss of a model that ignores its inputs."""
        raise NotImplementedError


def _errors_of_guessing(output: Port, targets: np.ndarray) -> np.ndarray:
    """How far targets lie from their mean."""
    if targets.shape[1:] != output.shape:
        classes = classes_of(output)
        return np.append(np.full(classes - 1, 1 / classes), 1 - 1 / classes)
    cells = targets.reshape(len(targets), -1)
    cells = cells[:, :: max(cells.shape[1] // _MOST_SAMPLED_CELLS, 1)].astype(np.float64)
    return np.abs(cells - cells.mean(0 if len(cells) > 1 else None))


@frozen
class MeanSquaredError(Loss):
    """The mean of the squared differences."""

    circle_name = "mean_squared_error"

    def formula(self, classes: int, from_logits: bool) -> Formula:
        return Formula("squared_error")

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        return float(np.mean(_errors_of_guessing(output, targets) ** 2))


@frozen
class MeanAbsoluteError(Loss):
    """The mean of the absolute differences."""

    def formula(self, classes: int, from_logits: bool) -> Formula:
        return Formula("absolute_error")

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        return float(np.mean(_errors_of_guessing(output, targets)))


@frozen
class Huber(Loss):
    """Quadratic for differences up to `delta`, linear beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, delta=number("delta", self.delta, above=0))

    def formula(self, classes: int, from_logits: bool) -> Formula:
        return Formula("huber", gamma=self.delta)

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        errors = _errors_of_guessing(output, targets)
        slopes = np.minimum(errors, self.delta)
        return float(np.mean(slopes * (errors - slopes / 2)))


@frozen
class Crossentropy(Loss):
    """What the cross-entropies share.

    With `from_logits=None`, the loss works from the logits under a final softmax or logistic, takes what is
    made from one (a mean, say) as probabilities, and any other output as logits. False on such another output means
    probabilities, which are clipped as Keras does.
    Targets that equal `ignore_class` count in neither the loss nor the metrics; a mean is over the others.
    """

    _: KW_ONLY
    from_logits: bool | None = None
    label_smoothing: float = 0.0
    ignore_class: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.from_logits is not None:
            settle(self, from_logits=flag("from_logits", self.from_logits))
        settle(self, label_smoothing=number("label_smoothing", self.label_smoothing, at_least=0, at_most=1))
        if self.ignore_class is not None:
            settle(self, ignore_class=integer("ignore_class", self.ignore_class, at_least=-(2**24)))

    def targets(self, output: Port) -> Targets:
        return self.target_type(output, void=() if self.ignore_class is None else (self.ignore_class,))

    def takes_as_logits(self, gives_probabilities: bool) -> bool:
        return not gives_probabilities if self.from_logits is None else self.from_logits

    def _smoothed(self, formula: Formula, outcomes: int) -> Formula:
        return formula._replace(keep=1 - self.label_smoothing, spread=self.label_smoothing / outcomes)


@frozen
class CategoricalCrossentropy(Crossentropy):
    """Cross-entropy over the last axis; targets are distributions or class numbers."""

    circle_name = "categorical_crossentropy"
    circle_fields = ("reduction", "from_logits")
    target_type = ClassTargets
    absorbs = "SOFTMAX"

    from_logits: bool | None = None
    label_smoothing: float = 0.0

    def formula(self, classes: int, from_logits: bool) -> Formula:
        return self._smoothed(Formula("plain"), classes)

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        return math.log(classes_of(output))


@frozen
class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    """Keras' name for cross-entropy with class numbers as targets."""

    circle_name = "categorical_crossentropy"  # onert refuses the sparse one

    ignore_class: int | None = None
    _: KW_ONLY
    label_smoothing: float = 0.0


@frozen
class KLDivergence(Crossentropy):
    """Cross-entropy over the last axis less the targets' own entropy, so that a perfect match has a loss of 0."""

    target_type = ClassTargets
    absorbs = "SOFTMAX"

    def formula(self, classes: int, from_logits: bool) -> Formula:
        return self._smoothed(Formula("kl"), classes)

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        return math.log(classes_of(output))


@frozen
class BinaryCrossentropy(Crossentropy):
    """Cross-entropy of each element on its own."""

    target_type = BinaryTargets
    absorbs = "LOGISTIC"

    from_logits: bool | None = None
    label_smoothing: float = 0.0

    def formula(self, classes: int, from_logits: bool) -> Formula:
        return self._smoothed(Formula("binary_from_logits" if from_logits else "binary"), 2)

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        return math.log(2)


@frozen
class CategoricalFocalCrossentropy(Crossentropy):
    """Cross-entropy scaled by `alpha * (1 - p) ** gamma`; `alpha` is a number, or one for each class."""

    target_type = ClassTargets
    absorbs = "SOFTMAX"

    alpha: float | Sequence[float] = 0.25
    gamma: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.alpha, Sequence | np.ndarray) and not isinstance(self.alpha, str):
            settle(self, alpha=tuple(number("alpha", each, at_least=0) for each in np.ravel(self.alpha)))
        else:
            settle(self, alpha=number("alpha", self.alpha, at_least=0))
        settle(self, gamma=number("gamma", self.gamma, at_least=0))

    def formula(self, classes: int, from_logits: bool) -> Formula:
        if not isinstance(self.alpha, Sequence):
            return self._smoothed(Formula("focal", self.alpha, self.gamma), classes)
        if len(self.alpha) != classes:
            raise OptionError(f"alpha has {len(self.alpha)} values, but there are {classes} classes")
        return self._smoothed(Formula("focal", 1.0, self.gamma, class_weights=self.alpha), classes)

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        classes = classes_of(output)
        return math.log(classes) * float(np.mean(self.alpha)) * (1 - 1 / classes) ** self.gamma


@frozen
class BinaryFocalCrossentropy(Crossentropy):
    """Binary cross-entropy scaled by `(1 - p) ** gamma`; class balancing weights ones by `alpha`, zeros by the rest."""

    target_type = BinaryTargets
    absorbs = "LOGISTIC"

    apply_class_balancing: bool = False
    alpha: float = 0.25
    gamma: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            apply_class_balancing=flag("apply_class_balancing", self.apply_class_balancing),
            alpha=number("alpha", self.alpha, at_least=0, at_most=1),
            gamma=number("gamma", self.gamma, at_least=0),
        )

    def formula(self, classes: int, from_logits: bool) -> Formula:
        name = "binary_focal_from_logits" if from_logits else "binary_focal"
        return self._smoothed(Formula(name, self.alpha if self.apply_class_balancing else -1.0, self.gamma), 2)

    def of_guessing(self, output: Port, targets: np.ndarray) -> float:
        return math.log(2) * 0.5**self.gamma * (0.5 if self.apply_class_balancing else 1)


LOSSES: dict[str, type[Loss]] = {
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
    "mean_absolute_error": MeanAbsoluteError,
    "mae": MeanAbsoluteError,
    "huber": Huber,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
    "kl_divergence": KLDivergence,
    "kld": KLDivergence,
    "binary_crossentropy": BinaryCrossentropy,
    "bce": BinaryCrossentropy,
    "categorical_focal_crossentropy": CategoricalFocalCrossentropy,
    "binary_focal_crossentropy": BinaryFocalCrossentropy,
}


def get_loss(loss: str | Loss) -> Loss:
    """The loss itself, or the one of that name with its defaults."""
    if isinstance(loss, str):
        return look_up("loss", loss, LOSSES)()
    if isinstance(loss, tuple(LOSSES.values())):
        return loss
    raise OptionError(f"loss must be a name, an object such as ontrain.Huber(), or a function, not {loss!r}")
