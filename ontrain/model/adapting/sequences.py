"""Models that take a whole sequence, from those that take a token or a chunk at a time, and carry state.

A converter's prefill has no logits and lacks most of its last layer, so only decode holds the whole network.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.graph import Graph, computed_from
from ontrain.model.network import Network
from ontrain.model.probe import Probe
from ontrain.model.rewrite import Rewrite
from ontrain.passes.attention import MASKED
from ontrain.passes.loops import MOST_ITERATIONS
from ontrain.passes.prepare import check_supported, cut
from ontrain.passes.streams import streamed
from ontrain.passes.widening import widened

DECODE = "decode"
_HIDDEN = -0.7 * float(np.finfo(np.float32).max)  # what LiteRT-LM's masks add
CACHE = re.compile(r"kv_cache_[kv]_\d+|[kv]_cache_\d+")
_NAMES = {"tokens": ("tokens", "token_ids"), "positions": ("input_pos", "positions"), "mask": ("mask", "attn_mask")}


class DecodePorts(NamedTuple):
    """Tensors, by number."""

    tokens: int
    positions: int
    mask: int | None
    caches: dict[int, int]  # each input, and the output that is its next value
    logits: int
    capacity: int  # the cells of a cache

    def by_position(self, graph: Graph, positions: np.ndarray) -> dict[int, np.ndarray]:
        """The inputs that say where each of these tokens stands."""
        inputs = {self.positions: positions.reshape(-1, *graph.tensors[self.positions].shape)}
        if self.mask is not None:
            mask, seen = graph.tensors[self.mask], np.arange(self.capacity) <= positions[:, None]
            values = seen if mask.dtype == "bool" else np.where(seen, np.float32(0), np.float32(_HIDDEN))
            inputs[self.mask] = values.reshape(-1, *mask.shape)
        return inputs


def decode_ports(network: Network) -> DecodePorts:
    graph, aliases = network.graph, network.source.aliases
    inputs, outputs = ({name: n for n in side for name in aliases.get(n, ())} for side in (graph.inputs, graph.outputs))
    tokens, positions, mask = (next(filter(inputs.__contains__, names), None) for names in _NAMES.values())
    caches = {number: outputs[name] for name, number in inputs.items() if CACHE.fullmatch(name) and name in outputs}
    if unknown := [name for name, n in inputs.items() if name not in (tokens, positions, mask) and n not in caches]:
        raise UnsupportedModelError(
            f"decode takes {unknown[0]!r}, and only tokens, positions, a mask and caches are known"
        )
    writers = [each for number in caches for each in graph.consumers[number] if each.kind == "DYNAMIC_UPDATE_SLICE"]
    if (
        tokens is None
        or positions is None
        or "logits" not in outputs
        or not writers
        or graph.tensors[inputs[tokens]].size != 1
    ):
        raise UnsupportedModelError("decode must take one token, its position and caches, and give logits")
    sizes = zip(*(graph.tensors[number].shape for number in writers[0].inputs[:2]), strict=False)
    capacity = max((whole for whole, part in sizes if whole != part), default=1)
    if mask is not None and graph.tensors[inputs[mask]].size != capacity:
        raise UnsupportedModelError(f"decode's mask does not have a value for each of the cache's {capacity} cells")
    return DecodePorts(inputs[tokens], inputs[positions], inputs.get(mask or ""), caches, outputs["logits"], capacity)


@frozen
class ForSequences(Rewrite):
    """The weights are decode's own, so nothing folds back."""

    length: int

    def apply(self, network: Network) -> Network:
        _check_whole(network)
        if network.is_quantized:
            raise UnsupportedModelError("a language model that computes in integer codes cannot take whole sequences")
        ports = decode_ports(network)
        if self.length > ports.capacity:
            raise OptionError(
                f"the file's cache holds {ports.capacity:,} tokens, so a sequence cannot have {self.length:,}"
            )
        network = _with_masks_fixed(network)
        check_supported(graph := cut(network.graph, [ports.logits]))
        known = _by_position(graph, ports, self.length)
        rest = cut(graph, graph.outputs, [*graph.inputs, *known])
        stored = replace(network.stored, inputs=(ports.tokens,), outputs=(ports.logits,))
        return replace(network, graph=widened(rest, ports.tokens, ports.caches, known, self.length), stored=stored)


@frozen
class ForClips(Rewrite):
    """A streaming model over so many invocations. Its weights are the file's own, too."""

    length: int

    def apply(self, network: Network) -> Network:
        _check_whole(network)
        if network.is_quantized and network.new_head:
            raise UnsupportedModelError("a quantized stream's ranges cannot move, so it must keep its own head")
        if self.length > MOST_ITERATIONS:
            raise OptionError(f"a clip has at most {MOST_ITERATIONS:,} invocations, not {self.length:,}")
        return replace(network, graph=streamed(network.graph, network.stored, self.length))


def _check_whole(network: Network) -> None:
    if network.cut_at is not None or network.has_other_inputs:
        raise OptionError("a model for sequences cannot be cut, or be made from another such")


def _with_masks_fixed(network: Network) -> Network:
    """A table of masks, from which the position picks a row, has so far passed for an embedding."""
    floats = (each for each in network.weights if network.stored_form(each).dtype == "float32" and each.shape)
    tables = {each.name: network.initial_values(each) for each in floats}
    masks = {name: each for name, each in tables.items() if each.flat[: each.shape[-1]].min() < MASKED}
    tensors = (replace(t, weight=None, data=masks[t.weight]) if t.weight in masks else t for t in network.graph.tensors)
    weights = tuple(each for each in network.weights if each.name not in masks)
    return replace(network, graph=replace(network.graph, tensors=tuple(tensors)), weights=weights)


def _by_position(graph: Graph, ports: DecodePorts, length: int) -> dict[int, np.ndarray]:
    """For each position, what the rest of the graph takes from it alone: masks, rotations, places in the cache."""
    inputs = ports.by_position(graph, np.arange(length))
    weights = [number for number, tensor in enumerate(graph.tensors) if tensor.weight]
    others = computed_from(graph, [ports.tokens, *ports.caches, *weights])
    own = computed_from(graph, inputs) - others
    read = [n for each in graph.operators if each.outputs[0] in others for n in each.inputs if n in own]
    values = Probe(replace(graph, inputs=tuple(inputs)), read, {})(list(inputs.values()))
    return {number: each.astype(graph.tensors[number].dtype, copy=False) for number, each in values.items()}
