"""onert's losses."""

from ontrain.errors import OptionError
from ontrain.onert import _info
from ontrain.onert._info import LossInfo as lossinfo

__all__ = ["CategoricalCrossentropy", "MeanSquaredError", "lossinfo"]


class BaseLoss:
    kind: _info.LossKind

    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in ("mean", "sum"):
            raise OptionError(f'reduction is "mean" or "sum", not {reduction!r}')
        self.reduction = _info.Reduction.SUM if reduction == "sum" else _info.Reduction.SUM_OVER_BATCH_SIZE


class MeanSquaredError(BaseLoss):
    """The mean over each sample's values, then the mean or the sum over the batch."""

    kind = _info.LossKind.MEAN_SQUARED_ERROR


class CategoricalCrossentropy(BaseLoss):
    """Cross-entropy of a final softmax; any other output is taken as logits."""

    kind = _info.LossKind.CATEGORICAL_CROSSENTROPY
