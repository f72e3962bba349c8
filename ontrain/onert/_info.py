"""onert's records of training settings and tensors. The enums are numbered as its command's flags are."""

from dataclasses import dataclass, field
from enum import IntEnum


class LossKind(IntEnum):
    UNDEFINED = 0
    MEAN_SQUARED_ERROR = 1
    CATEGORICAL_CROSSENTROPY = 2


class Reduction(IntEnum):
    UNDEFINED = 0
    SUM_OVER_BATCH_SIZE = 1
    SUM = 2


class OptimizerKind(IntEnum):
    UNDEFINED = 0
    SGD = 1
    ADAM = 2


class TrainableOps(IntEnum):
    INCORRECT_STATE = -2  # the file lists operators that are not one run to its end
    ALL = -1
    NONE = 0


@dataclass
class LossInfo:
    loss: LossKind = LossKind.UNDEFINED
    reduction_type: Reduction = Reduction.UNDEFINED


@dataclass
class TrainInfo:
    learning_rate: float = 0.001
    batch_size: int = 1
    loss_info: LossInfo = field(
        default_factory=lambda: LossInfo(LossKind.MEAN_SQUARED_ERROR, Reduction.SUM_OVER_BATCH_SIZE)
    )
    opt: OptimizerKind = OptimizerKind.SGD
    num_of_trainable_ops: int = 0


@dataclass
class TensorInfo:
    dtype: str
    rank: int
    dims: list[int]


def spelled(choice: IntEnum) -> str:
    """A choice as onert prints it."""
    return choice.name.lower().replace("_", " ")
