"""The kernels' metrics, beside a loss that the user wrote in Python."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ontrain.data import values
from ontrain.data.arrays import Arrays, NamedArrays, each
from ontrain.data.ports import position_of
from ontrain.errors import DataError
from ontrain.graph import Port, Shape
from ontrain.training.metrics import BINARY_ACCURACY, Metric
from ontrain.training.step import voids
from ontrain.training.step.scores import Scores

Valuation = Callable[[Arrays, Arrays], float]  # the loss of these outputs and targets


class FunctionMetrics:
    """`own` are the trained outputs whose loss is a function."""

    def __init__(self, scores: Scores, metrics: Sequence[Metric], own: Sequence[int]) -> None:
        self._scores, self._metrics, self._own = scores, metrics, own
        trained = scores.outputs
        self._figures = [(slot, metric) for slot in range(len(trained)) for metric in metrics]
        self.names = [
            f"{trained[slot].port.name}_" * (len(trained) > 1) + metric.name for slot, metric in self._figures
        ]
        has_accuracy = any(metric.measure.binary_formula for metric in metrics)
        self._unknown = [slot for slot in own if has_accuracy and not trained[slot].squashed_by]

    def true_targets(self, targets: Arrays, count: int) -> Arrays:
        """Copies of the functions' targets, as the metrics take them."""
        trained, truths = self._scores.outputs, []
        places = self._places(targets, count) if self._metrics else []
        for slot in self._own if self._metrics else ():
            name, target, port = self._metrics[0].name, targets[places[slot]], trained[slot].port
            if (shape := _fitted_shape(target, port, count)) is None:
                raise DataError(f"{name} cannot compare outputs {(count, *port.shape)} with targets {target.shape}")
            truths.append(truth := target.reshape(shape).copy())
            bounds = voids.beside_a_function(trained[slot], truth, self._metrics).bounds(truth)
            if bounds.whole and (wrong := truth[values.outside(truth, bounds) & ~np.isin(truth, bounds.ignored)]).size:
                raise DataError(
                    f"{name} cannot take a target of {wrong[0]:g}: {bounds.expected}, or 255 or -1 for none"
                )
        return truths

    def _places(self, targets: Arrays, count: int) -> list[int]:
        """Where among the targets each output's is. The keys of a dict count if they name the outputs."""
        ports = [output.port for output in self._scores.outputs]
        if len(targets) != len(ports):
            raise DataError(f"metrics need one target array for each of the {len(ports)} outputs")
        slots = list(range(len(ports)))
        if not isinstance(targets, NamedArrays):
            return slots
        named = [position_of(name, ports) if isinstance(name, str) else None for name in targets.names]
        if set(named) == set(slots):
            return list(map(named.index, slots))
        for a, b in itertools.combinations(slots, 2):
            if _fitted_shape(targets[a], ports[b], count) and _fitted_shape(targets[b], ports[a], count):
                raise DataError(
                    f"metrics cannot tell which output the target {targets.names[a]!r} is for: "
                    f"call the targets {[port.name for port in ports]}, or give them as a list"
                )
        return slots

    def learn(self, loss_of: Valuation, outputs: Arrays, targets: Arrays) -> None:
        """Where the graph does not tell what an output is, ask the function, once.

        With targets of 0, a loss on values or on probabilities falls with the output as far as 0, and one on logits
        goes on falling. One over the classes does not move, since it heeds only how they differ.
        """
        while self._unknown:
            slot = self._unknown.pop()
            place = self._places(targets, len(outputs[0]))[slot]
            losses = [_loss_at(level, slot, place, loss_of, outputs, targets) for level in (-0.5, -0.25, 0.25, 0.5)]
            below, above = (high - low > 1e-4 * abs(high) for low, high in (losses[:2], losses[2:]))
            self._scores.thresholds[slot] = 0.5 if above and not below else 0.0
            if above and below and targets[place].size == outputs[slot].size:
                self._figures = [
                    (at, BINARY_ACCURACY if at == slot and metric.may_be_binary else metric)
                    for at, metric in self._figures
                ]

    def figures(self, sums: np.ndarray) -> tuple[list[float], list[float]]:
        """From a session's sums: each metric times its samples, and the samples that it left out."""
        pairs = [self._scores.total_of(sums, slot, metric) for slot, metric in self._figures]
        return [total for total, _ in pairs], [left_out for _, left_out in pairs]


def _fitted_shape(target: np.ndarray, port: Port, count: int) -> Shape | None:
    """That of the output, or that of class numbers for it."""
    shapes = [(count, *port.shape), (count, *port.shape[:-1])] if target.dtype.kind in "biuf" else []
    return next((shape for shape in shapes if math.prod(shape) == target.size), None)


def _loss_at(level: float, slot: int, place: int, loss_of: Valuation, outputs: Arrays, targets: Arrays) -> float:
    made, aims = each(outputs, np.array), each(targets, np.array)
    made[slot][...], aims[place][...] = level, 0
    try:
        with np.errstate(all="ignore"):
            return loss_of(made, aims)
    except Exception:  # the function may refuse what is no probability
        return math.nan
