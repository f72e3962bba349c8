"""LoRA (Hu and others, 2021): beside a frozen layer, two thin ones whose product is its update."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import OptionError
from ontrain.graph import Operator, Tensor
from ontrain.graph.quantization import is_quantized
from ontrain.model.adapting.side_products import Factors, write_side_products
from ontrain.model.layers import weighted_layers
from ontrain.model.network import Network
from ontrain.model.rewrite import Draft, Rewrite, Values
from ontrain.ops import Node
from ontrain.ops.common.products import W, X
from ontrain.ops.facts.activations import NOT_CLAMPS
from ontrain.passes.attention import ROLES, is_side_product, projections
from ontrain.passes.dependence import ahead_of_layers
from ontrain.passes.expand import Rewriter

_FUSED = "fused_activation_function"
_KEYWORDS = (*ROLES, "attention", "mlp", "all")


class Adapter(NamedTuple):
    layer: int
    role: str = ""  # where it has only those `rows` of a layer that makes queries, keys and values at once
    rows: np.ndarray | None = None

    @property
    def names(self) -> tuple[str, str]:
        """Of its weights, [rank, inputs] and [results, rank]."""
        suffix = f"_{self.role}" * bool(self.role)
        return f"{self.layer}/lora_a{suffix}", f"{self.layer}/lora_b{suffix}"


@frozen
class WithLora(Rewrite):
    rank: int
    alpha: float
    targets: tuple[str, ...] | None

    def apply(self, network: Network) -> Network:
        if network.adapters:
            raise OptionError("the model has adapters already")
        layers, rewriter, values = _adaptable(network), Rewriter(network.graph), dict[str, np.ndarray]()
        adapters = _chosen(network, layers, self.targets)

        def term(layer: Operator, adapter: Adapter) -> int:
            results, *taps, inputs = network.graph.tensors[layer.inputs[W]].shape
            bound, random = 1 / math.sqrt(inputs), np.random.default_rng(list(adapter.names[0].encode()))
            starts = random.uniform(-bound, bound, (self.rank, inputs)), np.zeros((results, self.rank))
            values.update(zip(adapter.names, starts, strict=True))
            a, b = (rewriter.new_tensor(Tensor(name, values[name].shape, weight=name)) for name in adapter.names)
            b = rewriter.add("MUL", b, self._gain(adapter))
            if taps:
                a, b = (
                    rewriter.add("RESHAPE", w, np.array([n, 1, 1, -1], np.int32))
                    for w, n in ((a, self.rank), (b, results))
                )
            options: dict[str, Any] = {**layer.options, _FUSED: 0}
            thin = rewriter.add(layer.kind, layer.inputs[X], a, **options)
            return rewriter.add(layer.kind, thin, b, **options | dict[str, Any](stride_h=1, stride_w=1))

        for layer in network.graph.operators:
            rewriter.origin = layer
            if layers.get(layer.index) is layer and (own := [each for each in adapters if each.layer == layer.index]):
                total = rewriter.add(layer.kind, *layer.inputs, **{**layer.options, _FUSED: 0})
                *others, last = (term(layer, adapter) for adapter in own)
                for other in others:
                    total = rewriter.add("ADD", total, other)
                layer = Operator(
                    layer.index, "ADD", (total, last), layer.outputs, {_FUSED: layer.options.get(_FUSED, 0)}
                )
            rewriter.operators.append(layer)
        adapted = network.with_graph(rewriter.finish(), values)
        return replace(adapted, default_trainable=(*network.new_head, *values), meaning=f"alpha {self.alpha:g}")

    def _gain(self, adapter: Adapter) -> np.ndarray:
        return np.array(self.alpha / self.rank * (1 if adapter.rows is None else adapter.rows[:, None]), np.float32)

    def factors(self, plain: Network, weights: Values) -> Iterator[tuple[Adapter, Factors]]:
        """Each adapter's update, with its gain, for the network that this rewrite was applied to."""
        for adapter in _chosen(plain, _adaptable(plain), self.targets):
            a, b = (weights[name] for name in adapter.names)
            yield adapter, Factors(a, b * self._gain(adapter))

    def fold(self, draft: Draft, added: Values, plain: Network) -> Draft:
        """Rounding would wipe a merged update out of coded weights, unless the export measures and corrects for it."""
        updates: dict[int, Factors] = {}
        for adapter, new in self.factors(plain, added):
            old = updates.get(adapter.layer)
            if new.b.any():
                updates[adapter.layer] = Factors(np.vstack([old.a, new.a]), np.hstack([old.b, new.b])) if old else new
        apart = {}
        for layer, factors in updates.items():
            kernel = draft.weight(name := f"{layer}/kernel")
            if is_quantized(plain.stored_form(kernel)) and not is_quantized(
                plain.stored.tensors[_result(plain, layer)]
            ):
                apart[kernel.uses[0][0]] = factors
            else:
                draft = draft.with_values({name: draft.values_of(name) + (factors.b @ factors.a).reshape(kernel.shape)})
        return draft.with_operators(partial(write_side_products, apart)) if apart else draft


def _result(network: Network, layer: int) -> int:
    return next(operator.outputs[0] for operator in network.stored.operators if operator.index == layer)


def _adaptable(network: Network) -> dict[int, Operator]:
    """The dense layers and 1 x 1 convolutions with kernels of their own, by index."""
    fixed = {layer.index for layer in weighted_layers(network) if layer.fixed}
    kernels = {each.name for each in network.weights if len(each.uses) == 1 and each.name not in network.new_head}
    found = {}
    for operator in network.graph.operators:
        if operator.kind in ("FULLY_CONNECTED", "CONV_2D") and operator.index not in fixed:
            node = Node(operator, network.graph.tensors)
            is_own = node.input(W).weight == f"{operator.index}/kernel" and node.input(W).weight in kernels
            is_plain = operator.kind == "FULLY_CONNECTED" or node.shape(W)[1:] == (1, 1, node.shape(X)[-1])
            if (
                is_own
                and is_plain
                and not is_side_product(network.graph, operator)
                and node.option(_FUSED) not in NOT_CLAMPS
            ):
                found[operator.index] = operator
    return found


def _chosen(network: Network, layers: dict[int, Operator], targets: tuple[str, ...] | None) -> list[Adapter]:
    found = [each for each in projections(network.graph) if each.layer in layers]
    names = {layer.index: layer.name for layer in weighted_layers(network)}
    weights = {weight.name: weight for weight in network.weights}
    hidden = ahead_of_layers(network.source.graph)
    inner = [each.index for each in network.stored.operators if each.index in layers and each.outputs[0] in hidden]

    def matching(target: str) -> list[Adapter]:
        if (role := target.removesuffix("_proj")) in ROLES:
            return [
                Adapter(p.layer) if p.rows is None else Adapter(p.layer, role, p.rows) for p in found if p.role == role
            ]
        if target == "attention":
            return [Adapter(each.layer) for each in found]
        if target in ("mlp", "all"):
            return [Adapter(n) for n in (layers if target == "all" else set(inner) - {each.layer for each in found})]
        labels = {n: (f"{n}/kernel", names[n], network.stored_form(weights[f"{n}/kernel"]).name) for n in layers}
        return [Adapter(n) for n in layers if any(label == target or fnmatchcase(label, target) for label in labels[n])]

    chosen: dict[tuple[int, str], Adapter] = {}
    for target in targets or (("q", "v") if found else ("all",)):
        if not (adapters := matching(target)):
            raise OptionError(
                f"the target {target!r} matches no dense layer or 1 x 1 convolution with a kernel of its own; give "
                f"one of {', '.join(_KEYWORDS)}, or a pattern of names"
            )
        chosen |= {(adapter.layer, adapter.role): adapter for adapter in adapters}
    return [chosen[key] for key in sorted(chosen) if not key[1] or (key[0], "") not in chosen]
