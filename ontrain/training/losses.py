"""Losses, as plain settings. Names, defaults and formulas are Keras'."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ontrain.errors import OptionError
from ontrain.training.options import flag, integer, look_up, number, settle


@dataclass(frozen=True)
class Loss:
    """What all losses share: `reduction` is "sum_over_batch_size" (the mean) or "sum"."""

    _: KW_ONLY
    reduction: str = "sum_over_batch_size"

    def __post_init__(self) -> None:
        if self.reduction not in ("sum_over_batch_size", "sum"):
            raise OptionError(f'reduction must be "sum_over_batch_size" or "sum", not {self.reduction!r}')


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    """The mean of the squared differences."""


@dataclass(frozen=True)
class MeanAbsoluteError(Loss):
    """The mean of the absolute differences."""


@dataclass(frozen=True)
class Huber(Loss):
    """Quadratic for differences up to `delta`, linear beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, delta=number("delta", self.delta, above=0))


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class CategoricalCrossentropy(Crossentropy):
    """Cross-entropy over the last axis; targets are distributions or class numbers."""

    from_logits: bool | None = None
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class SparseCategoricalCrossentropy(CategoricalCrossentropy):
    """Keras' name for cross-entropy with class numbers as targets."""

    ignore_class: int | None = None
    _: KW_ONLY
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class BinaryCrossentropy(Crossentropy):
    """Cross-entropy of each element on its own."""

    from_logits: bool | None = None
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class CategoricalFocalCrossentropy(Crossentropy):
    """Cross-entropy scaled by `alpha * (1 - p) ** gamma`; `alpha` is a number, or one for each class."""

    alpha: float | Sequence[float] = 0.25
    gamma: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.alpha, Sequence | np.ndarray) and not isinstance(self.alpha, str):
            settle(self, alpha=tuple(number("alpha", each, at_least=0) for each in np.ravel(self.alpha)))
        else:
            settle(self, alpha=number("alpha", self.alpha, at_least=0))
        settle(self, gamma=number("gamma", self.gamma, at_least=0))


@dataclass(frozen=True)
class BinaryFocalCrossentropy(Crossentropy):
    """Binary cross-entropy scaled by `(1 - p) ** gamma`; class balancing weights ones by `alpha`, zeros by the rest."""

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


OVER_CLASSES = (CategoricalCrossentropy, CategoricalFocalCrossentropy)
BINARY = (BinaryCrossentropy, BinaryFocalCrossentropy)
LOSSES: dict[str, type[Loss]] = {
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
    "mean_absolute_error": MeanAbsoluteError,
    "mae": MeanAbsoluteError,
    "huber": Huber,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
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
