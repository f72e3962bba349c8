"""The loss of an output that was given none: first by the model's last operators, then by the first targets."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ontrain.data.targets import BinaryTargets, ClassTargets, classes_of
from ontrain.errors import DataError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.passes.outputs import squashed_by
from ontrain.training.losses import Loss, get_loss

CLASSES, BINARY, VALUES = "categorical_crossentropy", "binary_crossentropy", "mean_squared_error"
FAMILIES = (CLASSES, BINARY, VALUES)  # a family is the losses that take like targets, named for its usual one
_BY_TARGETS = {ClassTargets: CLASSES, BinaryTargets: BINARY}
_SQUASHES = {"SOFTMAX": CLASSES, "LOGISTIC": BINARY}
_MOSTLY = 0.8
_LEAST_CORRELATION = 0.3  # of scores with targets of 0 and 1, for the scores to be a trained classifier's


def usual_loss(model: Model, position: int) -> Loss:
    """What suits this output before any target has been seen."""
    if model.network.new_head and not squash_of(model, position):
        return get_loss(BINARY if model.outputs[position].shape[-1:] == (1,) else CLASSES)
    return get_loss(_recorded(model, position) or squash_of(model, position) or VALUES)


def family_of(loss: object) -> str:
    return _BY_TARGETS.get(loss.target_type, VALUES) if isinstance(loss, Loss) else VALUES


def family_for(model: Model, position: int, targets: np.ndarray, answers: Callable[[], list[np.ndarray]]) -> str:
    """The kind of loss that suits these targets; `answers` gives the model's outputs for the same samples."""
    port, usual = model.outputs[position], family_of(usual_loss(model, position))
    are_class_numbers = targets.shape[1:] != port.shape
    if squash_of(model, position) or _recorded(model, position):
        if usual == CLASSES and not are_class_numbers:
            _check_distributions(port, targets)
        return usual
    if are_class_numbers:
        return CLASSES
    rows = targets.reshape(-1, classes_of(port)).astype(np.float64)
    if not (rows.min() >= 0 and rows.max() <= 1):
        return VALUES
    are_distributions = classes_of(port) > 1 and np.allclose(rows.sum(1), 1, atol=1e-3)
    are_flags = bool(np.isin(rows, (0, 1)).all())
    if model.network.new_head:
        return CLASSES if are_distributions else BINARY if are_flags else VALUES
    if not (are_flags or are_distributions):
        return VALUES
    scores = answers()[position].reshape(rows.shape).astype(np.float64)
    if np.mean(np.square(scores - rows)) < rows.var():  # it has been trained to give these very values
        return VALUES
    if are_distributions:
        centred = scores - scores.mean(1, keepdims=True)
        return CLASSES if are_flags or _correlation(centred, rows) > _LEAST_CORRELATION else VALUES
    # Where ones are rare or absent, the scores' side of 0 tells more than a correlation.
    are_sure = classes_of(port) == 1 and np.mean(scores * (2 * rows - 1) > 1) > _MOSTLY
    can_be_logits = scores.min() < 0  # a distance cannot
    return BINARY if can_be_logits and (are_sure or _correlation(scores, rows) > _LEAST_CORRELATION) else VALUES


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    spread = math.sqrt(first.var() * second.var())
    return float(np.mean((first - first.mean()) * (second - second.mean()))) / spread if spread else 0.0


def _check_distributions(port: Port, targets: np.ndarray) -> None:
    """A row of zeros leaves its sample out."""
    sums = targets.reshape(-1, classes_of(port)).sum(1, dtype=np.float64)
    worst = sums[np.argmax(np.minimum(abs(sums), abs(sums - 1)))]
    if targets.min() < 0 or min(abs(worst), abs(worst - 1)) > 0.05:
        raise DataError(
            f"{port.name!r} picks one class, and its targets are neither class numbers nor probabilities: they run "
            f"from {targets.min():g} to {targets.max():g}, and a row sums to {worst:g}. For other values, name a loss="
        )


def to_record(model: Model, chosen: Mapping[int, object], are_default: bool) -> tuple[str | None, ...] | None:
    """What the written file must say of its outputs, so that it is trained and measured in the same way again."""
    if _is_cut(model) or not (are_default or model.network.new_head):
        return None
    families = [
        family_of(chosen[position]) if isinstance(chosen.get(position), Loss) else None
        for position in range(len(model.outputs))
    ]
    unsaid = [None if each == (squash_of(model, at) or VALUES) else each for at, each in enumerate(families)]
    return tuple(unsaid) if any(unsaid) or model.conventions.losses else None


def squash_of(model: Model, position: int) -> str | None:
    return _SQUASHES.get(squashed_by(model.network.graph, model.network.graph.outputs[position]) or "")


def _recorded(model: Model, position: int) -> str | None:
    recorded = model.conventions.losses or ()
    if model.network.new_head or _is_cut(model) or len(recorded) != len(model.outputs):
        return None
    return recorded[position] if recorded[position] in FAMILIES else None


def _is_cut(model: Model) -> bool:
    return model.network.stored.outputs != model.source.graph.outputs
