"""An optimizer's step as kernel calls: reduce to one gradient, judge it, clip it, update."""

import math
from typing import Any

from ontrain.backend.memory_planner import aligned
from ontrain.backend.recorder import Recorder
from ontrain.kernels import optimizers as kernels
from ontrain.kernels.calls.views import View
from ontrain.training.optimizers import AVERAGE, SGD, Adadelta, Adam, Optimizer, RMSprop


def slots_of(optimizer: Optimizer) -> tuple[str, ...]:
    return _rule_of(optimizer)[0] + (AVERAGE,) * optimizer.use_ema


def loses_epsilon(optimizer: Optimizer) -> bool:
    return getattr(optimizer, "epsilon", 1.0) < 1.2e-38


def safe_rate(optimizer: Optimizer) -> float:
    """Up to this rate no update can overflow, since a gradient whose square is finite stays below 2e19."""
    if loses_epsilon(optimizer):
        return -1.0
    return min(1e3, 1e18 * getattr(optimizer, "epsilon", 1.0), 1 / (optimizer.weight_decay or 1e-3))


def _rule_of(optimizer: Optimizer) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of its slots of state, and its fields of `Update`."""
    slots: tuple[str, ...]
    if isinstance(optimizer, Adam):
        rates = {"first": 1 - optimizer.beta_1, "second": 1 - optimizer.beta_2}
        slots, formula = (("m", "v", "v_hat"), "amsgrad") if optimizer.amsgrad else (("m", "v"), "adam")
        return slots, {"formula": formula, **rates, "epsilon": optimizer.epsilon}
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
    arguments = kernels.Reduction(
        gradients=gradients, size=gradients.size, copy_stride=gradients.size * (teams > 1), squares=squares
    )
    recorder.call(kernels.reduce_gradients, arguments, _parts(recorder))


def apply(recorder: Recorder, squares: View, optimizer: Optimizer, anchor: View | None) -> None:
    """It changes nothing unless the loss and the gradient that `reduce` saw are finite."""
    store, parts = recorder.store, _parts(recorder)
    weights, gradients = store.all_weights, store.all_gradients
    common: dict[str, Any] = {
        "weights": weights,
        "size": weights.size,
        "pruned": store.pruned_bytes // 4,
        "control": store.control,
    }
    if anchor or store.pruned_bytes or optimizer.clipvalue:
        largest = optimizer.clipvalue or math.inf
        adjustment = kernels.Adjustment(gradients=gradients, anchor=anchor, largest=largest, squares=squares, **common)
        recorder.call(kernels.adjust_gradients, adjustment, parts)
    largest_norm = optimizer.global_clipnorm or math.inf
    verdict = kernels.Verdict(squares=squares, parts=parts, largest_norm=largest_norm, control=store.control)
    recorder.call(kernels.judge, verdict)
    if optimizer.clipnorm:
        for gradient in store.gradients.values():
            size = aligned(gradient.buffer.bytes) // 4
            clipping = kernels.Clipping(gradient=gradient, size=size, largest_norm=optimizer.clipnorm)
            recorder.call(kernels.clip_norm, clipping)
    slots, rule = _rule_of(optimizer)
    update = kernels.Update(gradients=gradients, state=store.state, slots=len(slots), **common, **rule)
    recorder.call(kernels.update, update, parts)
    if optimizer.use_ema:
        average = store.state.shifted(len(slots) * weights.size)
        recorder.call(kernels.follow_weights, kernels.Averaging(average=average, **common), parts)
