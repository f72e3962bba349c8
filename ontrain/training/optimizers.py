"""Optimizers: their settings, their state, and which rule of `kernels/step/optimizers.py` makes their update.

Names, defaults and formulas are Keras'.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

from ontrain._options import flag, integer, look_up, number, settle
from ontrain._startup import frozen
from ontrain.errors import OptionError

LearningRate = float | Callable[[int], float]
AVERAGE = "average"  # the slot of the weights' moving average
_SMALLEST_FLOAT32 = 1.2e-38
_MOST_SAFE_RATE = 1e3
_HEADROOM = 1e18  # float32 holds this many times any gradient whose square is finite


class Rule(NamedTuple):
    """The name of an update rule in `kernels/step/optimizers.py`, its slots of state, and the coefficients that it
    gets.
    """

    name: str
    slots: tuple[str, ...] = ()
    first: float = 0.0
    second: float = 0.0
    epsilon: float | None = None  # None for a rule that does not divide
    betas: tuple[float, float] = (0.0, 0.0)  # of two moments that start at 0, and whose bias the rate corrects


class UsualRate(float):
    """A default rate, which nobody chose, and `fit` may replace."""


_USUAL_RATE, _USUAL_SGD_RATE = UsualRate(0.001), UsualRate(0.01)


@frozen
class Optimizer:
    """What all optimizers share.

    `learning_rate` is a number, or a function of the step, which counts from 0. `clipnorm` bounds the norm of each
    weight's gradient, `global_clipnorm` that of all together, and `clipvalue` each cell. `weight_decay` shrinks each
    weight by `weight_decay * learning_rate` of itself before the update. `use_ema` keeps a moving average of the
    weights, which replaces them at the end of `fit`, and every `ema_overwrite_frequency` steps.
    """

    circle_name: ClassVar[str | None] = None  # what circle+ metadata calls this very class
    circle_fields: ClassVar[tuple[str, ...]] = ("learning_rate",)  # those that it takes from that metadata

    learning_rate: LearningRate = _USUAL_RATE
    _: KW_ONLY
    weight_decay: float | None = None
    clipnorm: float | None = None
    global_clipnorm: float | None = None
    clipvalue: float | None = None
    use_ema: bool = False
    ema_momentum: float = 0.99
    ema_overwrite_frequency: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.learning_rate) and not isinstance(self.learning_rate, UsualRate):
            settle(self, learning_rate=number("learning_rate", self.learning_rate, at_least=0))
        if self.weight_decay is not None:
            settle(self, weight_decay=number("weight_decay", self.weight_decay, at_least=0))
        clips = [name for name in ("clipnorm", "global_clipnorm", "clipvalue") if getattr(self, name) is not None]
        settle(self, **{name: number(name, getattr(self, name), above=0) for name in clips})
        if len(clips) > 1:
            raise OptionError(f"give {clips[0]} or {clips[1]}, not both")
        settle(
            self,
            use_ema=flag("use_ema", self.use_ema),
            ema_momentum=number("ema_momentum", self.ema_momentum, at_least=0, at_most=1),
        )
        if self.ema_overwrite_frequency is not None:
            settle(self, ema_overwrite_frequency=integer("ema_overwrite_frequency", self.ema_overwrite_frequency))
        for name in ("ema_momentum", "ema_overwrite_frequency"):
            if not self.use_ema and getattr(self, name) != getattr(Optimizer, name):
                raise OptionError(f"{name} has no effect without use_ema")

    def learning_rate_at(self, step: int) -> float:
        """The rate of the update that follows `step` earlier ones."""
        rate = self.learning_rate
        if callable(rate):
            return number(f"the learning rate at step {step}", rate(step), at_least=0)
        return rate

    @property
    def rule(self) -> Rule:
        raise NotImplementedError

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its arrays of state, each as large as the weights that train."""
        return self.rule.slots + (AVERAGE,) * self.use_ema

    @property
    def loses_epsilon(self) -> bool:
        """Whether its epsilon is too small for float32."""
        return (self.rule.epsilon or 1.0) < _SMALLEST_FLOAT32

    @property
    def safe_rate(self) -> float:
        """Up to this rate, no update from a gradient with a finite norm can overflow."""
        if self.loses_epsilon:
            return -1.0
        decays_to_zero = 1 / self.weight_decay if self.weight_decay else _MOST_SAFE_RATE
        return min(_MOST_SAFE_RATE, _HEADROOM * (self.rule.epsilon or 1.0), decays_to_zero)


@frozen
class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    circle_name = "sgd"

    learning_rate: LearningRate = _USUAL_SGD_RATE
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            momentum=number("momentum", self.momentum, at_least=0, at_most=1),
            nesterov=flag("nesterov", self.nesterov),
        )

    @property
    def rule(self) -> Rule:
        if not self.momentum:
            return Rule("sgd")
        return Rule("nesterov" if self.nesterov else "momentum", ("momentum",), self.momentum)


@frozen
class Adam(Optimizer):
    """Adam; `epsilon` is added to the root before bias correction. `amsgrad` divides by the largest root so far."""

    circle_name = "adam"
    circle_fields = ("learning_rate", "beta_1", "beta_2", "epsilon")

    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    amsgrad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            amsgrad=flag("amsgrad", self.amsgrad),
            beta_1=number("beta_1", self.beta_1, at_least=0, below=1),
            beta_2=number("beta_2", self.beta_2, at_least=0, below=1),
            epsilon=number("epsilon", self.epsilon, above=0),
        )

    @property
    def rule(self) -> Rule:
        name, slots = ("amsgrad", ("m", "v", "v_hat")) if self.amsgrad else ("adam", ("m", "v"))
        return Rule(name, slots, 1 - self.beta_1, 1 - self.beta_2, self.epsilon, betas=(self.beta_1, self.beta_2))


@frozen
class AdamW(Adam):
    """Adam with decoupled weight decay, which is its second argument."""

    weight_decay: float | None = 0.004


@frozen
class RMSprop(Optimizer):
    """RMSprop; `centered` divides by the gradient's deviation instead of its root mean square."""

    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            rho=number("rho", self.rho, at_least=0, below=1),
            momentum=number("momentum", self.momentum, at_least=0, at_most=1),
            epsilon=number("epsilon", self.epsilon, above=0),
            centered=flag("centered", self.centered),
        )

    @property
    def rule(self) -> Rule:
        with_momentum = self.momentum > 0
        name = "rmsprop" + "_centered" * self.centered + "_momentum" * with_momentum
        slots = ("velocity",) + ("average_gradient",) * self.centered + ("momentum",) * with_momentum
        return Rule(name, slots, 1 - self.rho, self.momentum, self.epsilon)


@frozen
class Adadelta(Optimizer):
    """Adadelta; the paper's form has a learning rate of 1."""

    rho: float = 0.95
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(
            self,
            rho=number("rho", self.rho, at_least=0, below=1),
            epsilon=number("epsilon", self.epsilon, above=0),
        )

    @property
    def rule(self) -> Rule:
        return Rule("adadelta", ("accumulated_grad", "accumulated_delta_var"), 1 - self.rho, epsilon=self.epsilon)


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": SGD,
    "adam": Adam,
    "adamw": AdamW,
    "rmsprop": RMSprop,
    "adadelta": Adadelta,
}


def get_optimizer(optimizer: str | Optimizer) -> Optimizer:
    """The optimizer itself, or the one of that name with its defaults."""
    if isinstance(optimizer, str):
        return look_up("optimizer", optimizer, OPTIMIZERS)()
    if isinstance(optimizer, tuple(OPTIMIZERS.values())):
        return optimizer
    raise OptionError(f"optimizer must be a name or an object such as ontrain.Adam(), not {optimizer!r}")
