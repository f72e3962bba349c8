"""An optimizer's step as kernel calls: reduce to one gradient, judge it, clip it, update."""

import math
from typing import Any

from ontrain.backend.planners import aligned
from ontrain.backend.recorder import Recorder
from ontrain.kernels.optimizers import Clipping, Reduction, Update, Verdict, clip_norm, judge, reduce_gradients, update
from ontrain.ops.views import View
from ontrain.training.optimizers import SGD, Adadelta, Adam, Optimizer, RMSprop


def rule_of(optimizer: Optimizer) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of its slots of state, and its fields of `Update`."""
    if isinstance(optimizer, Adam):
        rates = {"first": 1 - optimizer.beta_1, "second": 1 - optimizer.beta_2}
        return ("m", "v"), {"formula": "adam", **rates, "epsilon": optimizer.epsilon}
    if isinstance(optimizer, RMSprop):
        centered, with_momentum = optimizer.centered, optimizer.momentum > 0
        slots = ("velocity", *["average_gradient"] * centered, *["momentum"] * with_momentum)
        rates = {"first": 1 - optimizer.rho, "second": optimizer.momentum}
        formula = "rmsprop" + "_centered" * centered + "_momentum" * with_momentum
        return slots, {"formula": formula, **rates, "epsilon": optimizer.epsilon}
    if isinstance(optimizer, Adadelta):
        slots = ("accumulated_grad", "accumulated_delta_var")
        return slots, {"formula": "adadelta", "first": 1 - optimizer.rho, "epsilon": optimizer.epsilon}
    assert isinstance(optimizer, SGD)
    if not optimizer.momentum:
        return (), {"formula": "sgd"}
    return ("momentum",), {"formula": "nesterov" if optimizer.nesterov else "momentum", "first": optimizer.momentum}


def _parts(recorder: Recorder) -> int:
    return recorder.parts(recorder.store.all_weights.size / 16)  # enough work to be worth waking the threads


def reduce(recorder: Recorder, squares: View, teams: int) -> None:
    gradients = recorder.store.all_gradients
    arguments = Reduction(
        gradients=gradients, size=gradients.size, copy_step=gradients.size * (teams > 1), squares=squares
    )
    recorder.call(reduce_gradients, arguments, _parts(recorder))


def apply(recorder: Recorder, squares: View, optimizer: Optimizer) -> None:
    """It changes nothing unless the loss and the gradient that `reduce` saw are finite."""
    store, parts = recorder.store, _parts(recorder)
    largest_norm = optimizer.global_clipnorm or math.inf
    recorder.call(judge, Verdict(squares=squares, parts=parts, largest_norm=largest_norm, control=store.control))
    if optimizer.clipnorm:
        for gradient in store.gradients.values():
            size = aligned(gradient.buffer.bytes) // 4
            recorder.call(clip_norm, Clipping(gradient=gradient, size=size, largest_norm=optimizer.clipnorm))
    slots, rule = rule_of(optimizer)
    arguments = Update(
        weights=store.all_weights,
        gradients=store.all_gradients,
        state=store.state,
        size=store.all_weights.size,
        control=store.control,
        slots=len(slots),
        **rule,
    )
    recorder.call(update, arguments, parts)
