"""Losses and metrics as kernel calls."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.backend.caller_arrays import Ports
from ontrain.backend.executor import Executor
from ontrain.backend.schedule import Schedule
from ontrain.backend.store import Store
from ontrain.data import values
from ontrain.errors import DataError, OptionError
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.loops import compute, copy
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.losses import Criterion, Ranking, Summary, cell_loss, class_loss, ranking, summarize
from ontrain.training import losses as spec
from ontrain.training.metrics import Metric
from ontrain.training.step import voids
from ontrain.training.step.trained_outputs import Head

Weights = Sequence[np.ndarray | None] | None
BINARY_ACCURACY = Metric("binary_accuracy", "accuracy")
_CELL_METRICS = {"mean_absolute_error": "absolute_error", "mean_squared_error": "squared_error"}


def _settings(head: Head) -> dict[str, Any]:
    """The fields of `Criterion` that say which loss it is."""
    loss = head.loss
    if not isinstance(loss, spec.Crossentropy):
        name = {spec.MeanSquaredError: "squared_error", spec.MeanAbsoluteError: "absolute_error"}
        formula = next((formula for kind, formula in name.items() if isinstance(loss, kind)), "huber")
        return {"formula": formula, "gamma": getattr(loss, "delta", 0.0)}
    focal = isinstance(loss, spec.BinaryFocalCrossentropy | spec.CategoricalFocalCrossentropy)
    takes_logits = bool(head.squash) or head.gives_logits
    smoothing, alpha = loss.label_smoothing, getattr(loss, "alpha", 0.0)
    settings: dict[str, Any] = {"keep": 1 - smoothing, "gamma": getattr(loss, "gamma", 0.0)}
    if isinstance(loss, spec.BINARY):
        formula = "binary" + "_focal" * focal + "_from_logits" * takes_logits
        balanced = getattr(loss, "apply_class_balancing", False)
        return {**settings, "formula": formula, "spread": smoothing / 2, "alpha": alpha if balanced else -1.0}
    return {
        **settings,
        "formula": "focal" if focal else "plain",
        "spread": smoothing / head.classes,
        "alpha": alpha,
        "from_logits": takes_logits,
        "beta": head.squash.options.get("beta", 1.0) if head.squash else 1.0,
    }


class Objective:
    """Each head's loss, then each head's metrics, are the scores. Every thread keeps its own total of each.

    The target of a head with a function for its loss is that function's gradient. If there are metrics, the true
    targets of such heads follow those of all the heads.
    """

    def __init__(self, store: Store, heads: list[Head], metrics: Sequence[Metric], threads: int) -> None:
        self.heads, self._threads = heads, threads
        self.metrics = list(metrics)
        own = [position for position, head in enumerate(heads) if head.loss is None and metrics]
        if own and BINARY_ACCURACY not in metrics and any(metric.kind == "accuracy" for metric in metrics):
            self.metrics.append(BINARY_ACCURACY)  # which of the two a function calls for shows only when it runs
        self._settings = list(map(_settings, heads))
        for head, settings in zip(heads, self._settings, strict=True):
            if np.shape(settings.get("alpha", 0)) not in ((), (head.classes,)):
                raise OptionError(f"alpha has {len(settings['alpha'])} values, but there are {head.classes} classes")
        sizes = [int(np.prod(head.port.shape)) for head in heads]
        fed = [*range(len(heads)), *own]
        self._true_target = {position: slot for slot, position in enumerate(fed) if heads[position].loss or own}
        self.targets = Ports(store, "targets", [sizes[n] for n in fed], [heads[n].classes for n in fed])
        self._weights = Ports(store, "sample weights", sizes * 2)  # of the losses, then of the metrics
        self.expects_voids = bool(own) or any(voids.labels_of(head.loss) for head in heads)
        self._left_out: dict[int, float] = {}
        several = len(heads) > 1
        self.names = [f"{head.port.name}_loss" if several else "" for head in heads]
        self.names += [f"{head.port.name}_" * several + metric.name for head in heads for metric in self.metrics]
        rules = [(head.weight, head.loss is None or head.loss.reduction != "sum") for head in heads]
        rules += [(0.0, True)] * (len(heads) * len(self.metrics))
        self._step = -(-len(rules) // 16) * 16
        self._rules = store.words("rules", np.array(rules, np.float64).ravel())
        self._totals = store.words("totals", np.zeros(threads * self._step), per_team=True)
        # After the kernel's own come, for each head, the samples' worth of targets that its metrics left out.
        self._sums = store.words("sums", np.zeros(2 + len(rules) + len(heads) * bool(metrics)))
        self._thresholds = store.words("thresholds", np.zeros(len(heads), np.float32) + 0.5) if own else None

    def connect(self, executor: Executor) -> None:
        self.targets.connect(executor)
        self._weights.connect(executor)
        self.sums = executor.copies(self._sums)[0]
        self.thresholds = executor.copies(self._thresholds)[0] if self._thresholds else np.empty(0)

    def weigh(self, targets: Sequence[np.ndarray], weights: Weights, count: int) -> Sequence[np.ndarray]:
        """Point the kernels at these weights until `release`. Returns the targets, with zeros for void ones."""
        for position, head in enumerate(self.heads):
            given = weights[position] if weights else None
            self._point(position, given, count)
            may_be_void = self.expects_voids or (given is not None and np.count_nonzero(given) < given.size)
            if may_be_void and (slot := self._true_target.get(position)) is not None:
                void = voids.find(head, targets[slot], given, self.metrics)
                if void is not None:
                    known = np.where(values.widened(void, targets[slot].ndim), 0, targets[slot])
                    targets = [*targets[:slot], known, *targets[slot + 1 :]]
                    self._point(len(self.heads) + position, ~void, count)
                    self._left_out[position] = count * np.count_nonzero(void) / void.size
        return targets

    def release(self, was_counted: bool) -> None:
        self._weights.clear()
        while self._left_out:
            position, samples = self._left_out.popitem()
            if was_counted and self.metrics:
                self.sums[position - len(self.heads)] += samples

    def _point(self, port: int, given: np.ndarray | None, count: int) -> None:
        if given is not None:
            head = self.heads[port % len(self.heads)]
            group, rest = divmod(count * self._weights.sizes[port], given.size or -1)
            if rest or group < 1 or (isinstance(head.loss, spec.OVER_CLASSES) and group % head.classes):
                raise DataError(f"weights shaped {given.shape} do not fit the loss of {head.port.name!r}")
            self._weights.words[2 * port], self._weights.words[2 * port + 1] = self._weights.hold(given), group

    def score(self, schedule: Schedule, training: bool, unit: int) -> None:
        emitter = schedule.recorder
        for position, head in enumerate(self.heads):
            x = _for_each_sample(emitter, schedule.value(head.seed))
            target = emitter.scratch(x.shape, per_sample=True)
            self.targets.feed(emitter, position, target)
            truth = target
            if (slot := self._true_target.get(position, position)) != position:
                truth = emitter.scratch(x.shape, per_sample=True)
                self.targets.feed(emitter, slot, truth)
            for number, metric in enumerate(self.metrics):
                score = len(self.heads) + position * len(self.metrics) + number
                self._metric(schedule, position, metric, truth, self._place(score, x, head, unit, True))
            wanted = training and head.seed in schedule.flow.carrying
            gradient = schedule.contribution(head.seed) if wanted else None
            if head.loss is None:
                if gradient:
                    copy(emitter, target, gradient)
                continue
            direct = gradient and not (gradient.addend or gradient.gate) and gradient.view.sample_stride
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
            "total_stride": self._step,
            "scale": unit / rows if averaged else 1.0,
        }

    def _loss(self, emitter: Emitter, position: int, x: View, target: View, dx: View | None, unit: int) -> None:
        head, settings = self.heads[position], self._settings[position]
        averaged = head.loss is not None and head.loss.reduction != "sum"
        place, over_classes = self._place(position, x, head, unit, averaged), isinstance(head.loss, spec.OVER_CLASSES)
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
            weights=self._weights[position],
            control=emitter.control,
            gradient_scale=head.weight,
            averaged=averaged,
            **place,
            **settings,
        )
        emitter.call(class_loss if over_classes else cell_loss, arguments, emitter.parts(x.size * emitter.samples))

    def _metric(self, schedule: Schedule, position: int, metric: Metric, target: View, place: dict[str, Any]) -> None:
        head, emitter, counted = self.heads[position], schedule.recorder, self._weights[len(self.heads) + position]
        binary = head.counts_each_cell(metric)
        ranks = not binary and metric.kind not in _CELL_METRICS
        # A softmax keeps the order of its logits, so a ranking need not wait for it.
        skips = ranks and head.squash and head.squash.options.get("beta", 1.0) > 0
        x = _for_each_sample(emitter, schedule.value(head.squash.inputs[0] if head.squash and skips else head.tensor))
        parts = emitter.parts(2 * x.size * emitter.samples)
        if ranks:
            k = min(metric.k if metric.kind == "top_k" else 0, head.classes)
            return emitter.call(ranking, Ranking(prediction=x, target=target, weights=counted, k=k, **place), parts)
        threshold = head.threshold
        if binary and head.loss is None and self._thresholds:
            output, x, threshold = x, emitter.scratch(x.shape, per_sample=True), 0.0
            compute(emitter, "SUB", [output, View.of(self._thresholds.buffer, ()).shifted(position)], x)
        arguments = Criterion(
            prediction=x,
            target=target,
            gradient=None,
            weights=counted,
            control=emitter.control,
            alpha=threshold,
            formula="binary_accuracy" if binary else _CELL_METRICS[metric.kind],
            **{**place, "scale": place["scale"] / head.classes},
        )
        emitter.call(cell_loss, arguments, parts)

    def summarize(self, emitter: Emitter, teams: int) -> None:
        arguments = Summary(
            totals=self._totals,
            threads=teams * self._threads,
            total_stride=self._step,
            scores=len(self.names),
            rules=self._rules,
            sums=self._sums,
            control=emitter.control,
        )
        emitter.call(summarize, arguments)

    def take_means(self) -> dict[str, float]:
        count, *totals = self.sums.tolist()
        self.sums[:] = 0
        heads = len(self.heads)
        counts = [count] * (1 + heads) + [count - left_out for left_out in totals[-heads:] for _ in self.metrics]
        figures = zip(["loss", *self.names], totals, counts, strict=False)
        return {name: total / count if count > 1e-9 else math.nan for name, total, count in figures if name}


def _for_each_sample(emitter: Emitter, x: View) -> View:
    """An output that no input affects is repeated."""
    if x.sample_stride:
        return x
    repeated = emitter.scratch(x.shape, per_sample=True)
    copy(emitter, x, repeated)
    return repeated
