"""Questions that a trainer's own plan cannot answer. Each is put to a second engine, with a copy of the weights."""

import dataclasses
from typing import Any

import numpy as np

from ontrain.data.arrays import Arrays
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.samples import Samples
from ontrain.errors import OptionError
from ontrain.model.model import load
from ontrain.training.losses import MeanSquaredError
from ontrain.training.parts import evaluation
from ontrain.training.parts.engine import Engine
from ontrain.training.settings import Settings


class Aside:
    """It keeps the last such engine, since these questions tend to come in loops. Call it with the lock held."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kept: tuple[Any, Engine] | None = None

    def input_gradients(self, batch: Batch) -> list[np.ndarray | None]:
        settings, graph = self._engine.settings, self._engine.settings.model.network.graph
        are_real = [graph.tensors[number].dtype.startswith("float") for number in graph.inputs]
        if not any(are_real):
            raise OptionError("the model's inputs are integers, such as token ids, which have no gradient")
        other = self._engine_for(("input gradients", settings.losses), settings, of_inputs=True)
        with other.session.receiving_input_gradients(batch.size) as gradients:
            other.gradients(batch)
        return [gradient if is_real else None for gradient, is_real in zip(gradients, are_real, strict=True)]

    def inner_values(self, samples: Samples, outputs: Any) -> Arrays:
        cut = load(self._engine.settings.model, outputs=outputs)
        positions = range(len(cut.outputs))
        settings = dataclasses.replace(
            self._engine.settings,
            model=cut,
            losses=dict.fromkeys(positions, MeanSquaredError()),
            is_joint=False,
            loss_weights=dict.fromkeys(positions, 1.0),
        )
        return evaluation.predict(self._engine_for(cut.network.cut_at, settings), samples)

    def _engine_for(self, question: Any, settings: Settings, of_inputs: bool = False) -> Engine:
        own = self._engine.session
        known = {weight.name for weight in settings.model.network.weights}
        weights = {name: own.weight_views[name] for name in known if name in own.live_weights}
        still = dataclasses.replace(settings, trainable=(), layer_rates={}, metrics=(), python_metrics=())
        still = still.with_weights(weights)
        if self._kept is None or self._kept[0] != (question, still.edited):
            self._kept = None  # so that two are never held at once
            self._kept = (question, still.edited), Engine(still, of_inputs=of_inputs)
        other = self._kept[1].session
        for name in other.live_weights.keys() & own.weight_views.keys():
            other.live_weights[name][...] = own.weight_views[name]
        for name in other.extra_state.keys() & own.extra_state.keys():
            other.extra_state[name][...] = own.extra_state[name]
        return self._kept[1]
