"""Telling a language model, and running one: over a sequence, or a token at a time as its runtime does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ontrain.errors import ModelError, OptionError
from ontrain.graph import computed_from
from ontrain.model.adapting.sequences import CACHE, DECODE, decode_ports
from ontrain.model.model import Model
from ontrain.training.trainer import Trainer

_CHECKED_TOKENS = 8
_TOLERANCE = 1e-3  # of the largest logit: both run in float32, and only sum in other orders


class Extent(NamedTuple):
    vocabulary: int
    longest: int
    is_fixed: bool  # it takes sequences of that length, and no other


def extent_of(model: Model) -> Extent | None:
    """None for what is no language model."""
    if _decodes(model) and not model.network.has_other_inputs:
        ports = decode_ports(network := as_spoken(model).network)
        return Extent(network.graph.tensors[ports.logits].shape[-1], ports.capacity, False)
    if len(model.inputs) == len(model.outputs) == 1:
        (tokens,), (logits,) = model.inputs, model.outputs
        if len(tokens.shape) == 1 and logits.shape[:-1] == tokens.shape and logits.shape[-1] in table_rows(model):
            return Extent(logits.shape[-1], tokens.shape[0], True)
    return None


def table_rows(model: Model) -> set[int]:
    """Of the embeddings in which the model looks its input up."""
    graph = model.network.graph
    given = computed_from(graph, graph.inputs)
    lookups = (each.inputs for each in graph.operators if each.kind in ("EMBEDDING_LOOKUP", "GATHER"))
    tables = (graph.tensors[n] for inputs in lookups if not given.isdisjoint(inputs) for n in inputs if n not in given)
    return {table.shape[0] for table in tables if len(table.shape) == 2}


def _decodes(model: Model) -> bool:
    """An autoencoder may have a signature of that name too, but no cache."""
    names = (name for aliases in model.source.aliases.values() for name in aliases)
    return DECODE in model.signatures and any(map(CACHE.fullmatch, names))


def as_spoken(model: Model) -> Model:
    """The signature that has all of a language model's layers. Any other model is left as it is."""
    return model if model.source.signature == DECODE or not _decodes(model) else model.with_signature(DECODE)


def of_length(model: Model, extent: Extent, length: int) -> Model:
    if extent.is_fixed and length != extent.longest:
        raise OptionError(f"the file takes sequences of {extent.longest} tokens, and of no other length")
    return model if extent.is_fixed else model.for_sequences(length)


class Speaker:
    """Gives the logits that follow up to `length` tokens."""

    def __init__(self, model: Model, extent: Extent, length: int, threads: int | None) -> None:
        self._model, self._extent, self._threads = model, extent, threads
        self._length = extent.longest if extent.is_fixed else min(length, extent.longest)
        self._trainer = _running(of_length(model, extent, self._length), threads)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        return self._trainer.predict(np.array([[*ids, *[0] * (self._length - len(ids))]]))[0, : len(ids)]

    def greedy(self, prompt: Sequence[int], most: int, stops: Sequence[int]) -> list[int]:
        """The likeliest token each time, up to a stop token."""
        ids = list(prompt)
        while len(ids) < min(len(prompt) + most, self._length + 1):
            if (token := int(self.logits(ids)[-1].argmax())) in stops:
                break
            ids.append(token)
        return ids[len(prompt) :]

    def check(self, ids: Sequence[int]) -> str:
        """Refuse a model whose logits over a sequence are not those that it gives a token at a time."""
        ids = ids[: min(_CHECKED_TOKENS, self._length)]
        if self._extent.is_fixed:
            judge, stepwise = "shorter sequences", np.array([self.logits(ids[: n + 1])[-1] for n in range(len(ids))])
        else:
            judge, stepwise = DECODE, decoded(self._model, ids, self._threads)
        gap = float(np.abs(self.logits(ids) - stepwise).max() / max(np.abs(stepwise).max(), 1e-30))
        if not gap <= _TOLERANCE:
            raise ModelError(
                f"the logits of a whole sequence are {gap:.1%} off those of {judge}, so training would not teach "
                "what is deployed. Only a model that looks at earlier tokens alone can be taught to continue text"
            )
        return f"over {len(ids)} tokens, the whole sequence agrees with {judge} to {gap:.0e} of the largest logit"


def _running(model: Model, threads: int | None) -> Trainer:
    return Trainer(model, loss=["mse"] * len(model.outputs), trainable="none", batch_size=1, threads=threads)


def decoded(model: Model, ids: Sequence[int], threads: int | None) -> np.ndarray:
    """The logits after each of these tokens, from the signature that takes one at a time and carries a cache."""
    model = as_spoken(model)
    graph, ports, trainer = model.network.graph, decode_ports(model.network), _running(model, threads)
    values = {number: np.zeros(graph.tensors[number].shape, np.float32) for number in ports.caches}
    rows = []
    for position, token in enumerate(ids):
        values |= {ports.tokens: np.array(token), **ports.by_position(graph, np.array([position]))}
        inputs = [values[n].reshape(1, *port.shape) for n, port in zip(graph.inputs, model.inputs, strict=True)]
        results = dict(zip(graph.outputs, trainer.predict(inputs), strict=True))
        values = {number: results[following] for number, following in ports.caches.items()}
        rows.append(results[ports.logits].ravel())
    return np.array(rows)
