"""Losses and metrics as kernel calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.backend.schedule import Schedule
from ontrain.backend.store import Store
from ontrain.errors import DataError, OptionError
from ontrain.graph import Graph, Operator, Port
from ontrain.kernels.losses import Criterion, Ranking, Summary, cell_loss, class_loss, ranking, summarize
from ontrain.ops import OPS
from ontrain.ops.layer import Emitter
from ontrain.ops.loops import compute, copy
from ontrain.ops.views import Destination, View
from ontrain.training import losses as spec
from ontrain.training.losses import Loss
from ontrain.training.metrics import Metric
from ontrain.training.ports import Ports

_OVER_CLASSES = (spec.CategoricalCrossentropy, spec.CategoricalFocalCrossentropy)
_CELL_METRICS = {"mean_absolute_error": "absolute_error", "mean_squared_error": "squared_error"}


@dataclass(frozen=True)
class Head:
    """An output that is trained."""

    port: Port
    tensor: int
    loss: Loss | None  # None: the target is the gradient itself
    weight: float
    squash: Operator | None  # the final softmax or logistic, from under which the loss takes its logits

    @property
    def classes(self) -> int:
        return self.port.shape[-1] if self.port.shape else 1

    @property
    def seed(self) -> int:
        return self.squash.inputs[0] if self.squash else self.tensor

    @property
    def takes_logits(self) -> bool:
        return isinstance(self.loss, spec.Crossentropy) and (bool(self.squash) or self.loss.from_logits is not False)


def find_heads(
    graph: Graph, ports: Mapping[int, Port], losses: Mapping[int, Any], weights: Mapping[int, float]
) -> list[Head]:
    heads = []
    for tensor, (position, loss) in zip(graph.outputs, losses.items(), strict=False):
        last, squashes = _last_computation(graph, tensor), False
        if last and last.kind == "LOGISTIC":
            squashes = isinstance(loss, spec.BINARY) and not last.options.get("clamp")
        elif last and last.kind == "SOFTMAX":
            same_classes = graph.tensors[last.outputs[0]].shape[-1:] == ports[position].shape[-1:]
            squashes = isinstance(loss, _OVER_CLASSES) and same_classes
        heads.append(Head(ports[position], tensor, loss, weights[position], last if squashes else None))
    return heads


def _settings(head: Head, graph_ends_in_softmax: bool) -> dict[str, Any]:
    """The fields of `Criterion` that say which loss it is."""
    loss = head.loss
    if not isinstance(loss, spec.Crossentropy):
        name = {spec.MeanSquaredError: "squared_error", spec.MeanAbsoluteError: "absolute_error"}
        formula = next((formula for kind, formula in name.items() if isinstance(loss, kind)), "huber")
        return {"formula": formula, "gamma": getattr(loss, "delta", 0.0)}
    focal = isinstance(loss, spec.BinaryFocalCrossentropy | spec.CategoricalFocalCrossentropy)
    smoothing, alpha = loss.label_smoothing, getattr(loss, "alpha", 0.0)
    settings: dict[str, Any] = {"keep": 1 - smoothing, "gamma": getattr(loss, "gamma", 0.0)}
    if isinstance(loss, spec.BINARY):
        # A softmax's outputs are probabilities, although binary cross-entropy cannot use its logits.
        logits = head.takes_logits and not (graph_ends_in_softmax and loss.from_logits is None)
        formula = "binary" + "_focal" * focal + "_from_logits" * logits
        balanced = getattr(loss, "apply_class_balancing", False)
        return {**settings, "formula": formula, "spread": smoothing / 2, "alpha": alpha if balanced else -1.0}
    return {
        **settings,
        "formula": "focal" if focal else "plain",
        "spread": smoothing / head.classes,
        "alpha": alpha,
        "from_logits": head.takes_logits,
        "beta": head.squash.options.get("beta", 1.0) if head.squash else 1.0,
    }


class Objective:
    """Each head's loss, then each head's metrics, are the scores. Every thread keeps its own total of each."""

    def __init__(self, graph: Graph, store: Store, heads: list[Head], metrics: Sequence[Metric], threads: int) -> None:
        self.heads, self.metrics, self._threads = heads, metrics, threads
        self._settings = [_settings(head, _ends_in_softmax(graph, head.tensor)) for head in heads]
        for head, settings in zip(heads, self._settings, strict=True):
            if np.shape(settings.get("alpha", 0)) not in ((), (head.classes,)):
                raise OptionError(f"alpha has {len(settings['alpha'])} values, but there are {head.classes} classes")
        sizes = [int(np.prod(head.port.shape)) for head in heads]
        self.targets = Ports(store, "targets", sizes, [head.classes for head in heads])
        self.weights = Ports(store, "sample weights", sizes)
        several = len(heads) > 1
        self.names = [f"{head.port.name}_loss" if several else "" for head in heads]
        self.names += [f"{head.port.name}_" * several + metric.name for head in heads for metric in metrics]
        rules = [(head.weight, head.loss is None or head.loss.reduction != "sum") for head in heads]
        rules += [(0.0, True)] * (len(heads) * len(metrics))
        self._step = -(-len(rules) // 16) * 16
        self._rules = store.words("rules", np.array(rules, np.float64).ravel())
        self._totals = store.words("totals", np.zeros(threads * self._step), per_team=True)
        self._sums = store.words("sums", np.zeros(2 + len(rules)))

    def connect(self, executor: Executor) -> None:
        self.targets.connect(executor)
        self.weights.connect(executor)
        self.sums = executor.copies(self._sums)[0]

    def weigh(self, weights: Sequence[np.ndarray | None] | None, count: int) -> None:
        """Point the kernels at these weights, or at none."""
        for position, head in enumerate(self.heads):
            given, address, group = weights[position] if weights else None, 0, 0
            if given is not None:
                group, rest = divmod(count * self.weights.sizes[position], given.size or -1)
                if rest or group < 1 or (isinstance(head.loss, _OVER_CLASSES) and group % head.classes):
                    raise DataError(f"weights shaped {given.shape} do not fit the loss of {head.port.name!r}")
                address = self.weights.hold(given)
            self.weights.words[2 * position], self.weights.words[2 * position + 1] = address, group

    def score(self, schedule: Schedule, training: bool, unit: int) -> None:
        emitter = schedule.recorder
        for position, head in enumerate(self.heads):
            x = _for_each_sample(emitter, schedule.value(head.seed))
            target = emitter.scratch(x.shape, per_sample=True)
            self.targets.feed(emitter, position, target)
            for number, metric in enumerate(self.metrics):
                score = len(self.heads) + position * len(self.metrics) + number
                self._metric(schedule, position, metric, target, self._place(score, x, head, unit, True))
            wanted = training and head.seed in schedule.flow.carrying
            gradient = schedule.contribution(head.seed) if wanted else None
            if head.loss is None:
                if gradient:
                    copy(emitter, target, gradient)
                continue
            direct = gradient and not (gradient.addend or gradient.gate) and gradient.view.sample_step
            dx = None if gradient is None else gradient.view if direct else emitter.scratch(x.shape, per_sample=True)
            self._loss(emitter, position, x, target, dx, unit)
            if gradient and dx and not direct:
                copy(emitter, dx, gradient)

    def _place(self, score: int, x: View, head: Head, unit: int, averaged: bool) -> dict[str, Any]:
        rows = x.size // head.classes
        return {
            "rows": rows,
            "columns": head.classes,
            "total": self._totals.shifted(2 * score),
            "total_step": self._step,
            "scale": unit / rows if averaged else 1.0,
        }

    def _loss(self, emitter: Emitter, position: int, x: View, target: View, dx: View | None, unit: int) -> None:
        head, settings = self.heads[position], self._settings[position]
        averaged = head.loss is not None and head.loss.reduction != "sum"
        place, over_classes = self._place(position, x, head, unit, averaged), isinstance(head.loss, _OVER_CLASSES)
        if np.ndim(settings.get("alpha", 0)):  # one for each class, which weighs the target
            alpha, weighed = (
                np.array(settings["alpha"]),
                emitter.scratch((place["rows"], head.classes), per_sample=True),
            )
            compute(
                emitter, "MUL", [target.reshape(-1, head.classes), emitter.constant(alpha * settings["keep"])], weighed
            )
            copy(emitter, emitter.constant(alpha * settings["spread"]), Destination(weighed, addend=weighed.buffer))
            target, settings = weighed, {**settings, "alpha": 1.0, "keep": 1.0, "spread": 0.0}
        place["scale"] /= 1 if over_classes else head.classes
        arguments = Criterion(
            prediction=x,
            target=target,
            gradient=dx,
            weights=self.weights[position],
            control=emitter.control,
            gradient_scale=head.weight,
            averaged=averaged,
            **place,
            **settings,
        )
        emitter.call(class_loss if over_classes else cell_loss, arguments, emitter.parts(x.size * emitter.samples))

    def _metric(self, schedule: Schedule, position: int, metric: Metric, target: View, place: dict[str, Any]) -> None:
        head, emitter = self.heads[position], schedule.recorder
        binary = metric.kind == "accuracy" and metric.name not in (
            "categorical_accuracy",
            "sparse_categorical_accuracy",
        )
        binary &= isinstance(head.loss, spec.BINARY) or head.classes == 1 or metric.name == "binary_accuracy"
        ranks = not binary and metric.kind not in _CELL_METRICS
        # A softmax keeps the order of its logits, so a ranking need not wait for it.
        skips = ranks and head.squash and head.squash.options.get("beta", 1.0) > 0
        x = _for_each_sample(emitter, schedule.value(head.seed if skips else head.tensor))
        parts = emitter.parts(2 * x.size * emitter.samples)
        if ranks:
            k = metric.k if metric.kind == "top_k" else 0
            return emitter.call(ranking, Ranking(prediction=x, target=target, k=min(k, head.classes), **place), parts)
        shows_logits = self._settings[position]["formula"].endswith("from_logits") and not head.squash
        arguments = Criterion(
            prediction=x,
            target=target,
            gradient=None,
            weights=None,
            control=emitter.control,
            alpha=0.0 if shows_logits else 0.5,
            formula="binary_accuracy" if binary else _CELL_METRICS[metric.kind],
            **{**place, "scale": place["scale"] / head.classes},
        )
        emitter.call(cell_loss, arguments, parts)

    def summarize(self, emitter: Emitter, teams: int) -> None:
        arguments = Summary(
            totals=self._totals,
            threads=teams * self._threads,
            total_step=self._step,
            scores=len(self.names),
            rules=self._rules,
            sums=self._sums,
            control=emitter.control,
        )
        emitter.call(summarize, arguments)

    def take_means(self) -> dict[str, float]:
        count, *totals = self.sums.tolist()
        self.sums[:] = 0
        pairs = zip(["loss", *self.names], totals, strict=True)
        return {name: total / count if count else float("nan") for name, total in pairs if name}


def _ends_in_softmax(graph: Graph, tensor: int) -> bool:
    last = _last_computation(graph, tensor)
    return last is not None and last.kind == "SOFTMAX"


def _last_computation(graph: Graph, tensor: int) -> Operator | None:
    last = graph.producers.get(tensor)
    while last and OPS[last.kind].is_view:
        last = graph.producers.get(last.inputs[0])
    return last


def _for_each_sample(emitter: Emitter, x: View) -> View:
    """An output that no input affects is repeated."""
    if x.sample_step:
        return x
    repeated = emitter.scratch(x.shape, per_sample=True)
    copy(emitter, x, repeated)
    return repeated
