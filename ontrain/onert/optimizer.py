"""onert's optimizers. Set `nums_trainable_ops` on one, before `compile`, to train only the last operators."""

from ontrain.onert import _info
from ontrain.onert._info import TrainableOps as trainable_ops

__all__ = ["SGD", "Adam", "trainable_ops"]


class BaseOptimizer:
    kind: _info.OptimizerKind

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = learning_rate
        self.nums_trainable_ops: int = trainable_ops.ALL

    def other_settings(self) -> dict[str, float]:
        """What `traininfo` has no place for, by the names of ontrain's own optimizer."""
        return {}


class SGD(BaseOptimizer):
    """Plain gradient descent."""

    kind = _info.OptimizerKind.SGD

    def __init__(self, learning_rate: float = 0.001, momentum: float = 0.0) -> None:
        if momentum:
            raise NotImplementedError("onert's formats have no place for momentum; use ontrain.SGD with a Trainer")
        super().__init__(learning_rate)
        self.momentum = momentum


class Adam(BaseOptimizer):
    """Adam; `epsilon` is added to the root before bias correction."""

    kind = _info.OptimizerKind.ADAM

    def __init__(
        self, learning_rate: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-7
    ) -> None:
        super().__init__(learning_rate)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def other_settings(self) -> dict[str, float]:
        return {"beta_1": self.beta1, "beta_2": self.beta2, "epsilon": self.epsilon}
