"""Batch norm and dropout, which rewrites put back into a model, and which act otherwise in training than outside it."""

from collections.abc import Collection

import numpy as np

from ontrain._arithmetic import ceil_div, round_up
from ontrain.graph import Shape
from ontrain.kernels import batch_norm as kernels
from ontrain.kernels.calls.elementwise import compute, copy
from ontrain.kernels.calls.views import View
from ontrain.kernels.dropout import DRAWS, Mask, draw_mask
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register

X, GAMMA, BETA, MEAN, VARIANCE = range(5)


@register("BATCH_NORM")
class BatchNorm(Op):
    """Along the last axis. As in Keras, it goes by the moving statistics unless its gamma or its beta trains.

    Nothing else may read its input, and that must have no clamp.
    """

    operands = (5, 5)
    internal = fuses_clamp = True
    statistics = (MEAN, VARIANCE)

    def shapes(self, node: Node) -> list[Shape]:
        return [node.shape(X)]

    def differentiable(self, node: Node) -> Collection[int]:
        return X, GAMMA, BETA

    def keeps_samples_apart(self, node: Node) -> bool:
        """Those of a group meet only in training, which takes care of that by `layer.group`."""
        return len(node.shape(X)) > 1

    def measures(self, wanted: Collection[int]) -> bool:
        return GAMMA in wanted or BETA in wanted

    def forward(self, layer: Layer) -> None:
        x, result = layer.input(X), layer.result()
        if layer.wants(GAMMA) or layer.wants(BETA):
            groups, tables = _groups(layer, layer.group), _new_tables(layer, layer.group)
            sums, parts = _sums(layer, groups, x=x, is_backward=False)
            weights = {"gamma": layer.input(GAMMA), "beta": layer.input(BETA), "epsilon": layer.node.option("epsilon")}
            arguments = kernels.Normalizing(x=x, sums=sums, parts=parts, tables=tables, groups=groups, **weights)
            layer.call(kernels.tabulate_forward, arguments)
        else:
            groups, tables = _groups(layer, layer.samples), _moving_table(layer)
        layer.saved["tables"], (low, high) = tables, result.clamp or (0, 0)
        mapping = kernels.ChannelMap(
            x=x,
            tables=tables,
            y=result.view,
            low=low,
            high=high,
            groups=groups,
            is_backward=False,
            clamps=result.clamp is not None,
        )
        layer.call(kernels.channel_map, mapping, _parts(layer), flops=4 * x.size, overwrites=[x.buffer])

    def backward(self, layer: Layer) -> None:
        dy, forward, channels = layer.output_gradient(), layer.saved["tables"], layer.node.shape(X)[-1]
        if not (layer.wants(GAMMA) or layer.wants(BETA)):
            return compute(layer, "MUL", [dy, forward[0, kernels.SCALE, :channels]], layer.gradient(X))
        x, groups, tables = layer.input(X), _groups(layer, layer.group), _new_tables(layer, layer.group)
        sums, parts = _sums(layer, groups, x=x, dy=dy, tables=forward, is_backward=True)
        results = layer.scratch((6, groups.width))
        arguments = kernels.Differentiating(
            sums=sums, parts=parts, forward=forward, tables=tables, results=results, groups=groups
        )
        layer.call(kernels.tabulate_backward, arguments)
        for row, slot in enumerate((GAMMA, BETA)):
            if layer.wants(slot):
                target = layer.gradient(slot)
                copy(layer, results[row, :channels], target.at(target.view.reshape(channels)))
        copy(layer, results[2:4, :channels], layer.tally(MEAN))
        copy(layer, results[4:6, :channels], layer.tally(VARIANCE))
        if layer.wants(X):
            dx = layer.gradient(X)
            assert dx.addend is None and dx.gate is None
            mapping = kernels.ChannelMap(x=x, dy=dy, tables=tables, y=dx.view, groups=groups, is_backward=True)
            layer.call(kernels.channel_map, mapping, parts, flops=6 * x.size, overwrites=[dy.buffer, x.buffer])


def _groups(layer: Layer, size: int) -> kernels.Groups:
    x = layer.node.input(X)
    channels = x.shape[-1]
    width = round_up(channels, layer.target.lanes)
    return kernels.Groups(rows=x.size // channels, channels=channels, width=width, size=size)


def _parts(layer: Layer) -> int:
    return layer.parts(layer.node.input(X).size * layer.samples / 4)


def _new_tables(layer: Layer, size: int) -> View:
    return layer.scratch((ceil_div(layer.samples, size), kernels.TABLE_ROWS, _groups(layer, size).width))


def _sums(layer: Layer, groups: kernels.Groups, **operands: object) -> tuple[View, int]:
    parts = _parts(layer)
    sums = layer.scratch((ceil_div(layer.samples, groups.size), parts, 2, groups.width))
    layer.call(kernels.channel_sums, kernels.ChannelSums(sums=sums, groups=groups, **operands), parts)
    return sums, parts


def _moving_table(layer: Layer) -> View:
    """One for the whole micro-batch."""
    tables, channels = _new_tables(layer, layer.samples), layer.node.shape(X)[-1]
    mean, scale, shift = (tables[0, row, :channels] for row in (kernels.MEAN, kernels.SCALE, kernels.SHIFT))
    copy(layer, layer.input(MEAN), mean)
    copy(layer, layer.input(BETA).reshape(channels), shift)
    compute(layer, "ADD", [layer.input(VARIANCE), layer.constant(np.array([layer.node.option("epsilon")]))], scale)
    compute(layer, "RSQRT", [scale], scale)
    compute(layer, "MUL", [scale, layer.input(GAMMA)], scale)
    return tables


@register("DROPOUT")
class Dropout(Op):
    internal = is_random = True

    def shapes(self, node: Node) -> list[Shape]:
        return [node.shape(X)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return True

    def forward(self, layer: Layer) -> None:
        x = layer.input(X)
        if not layer.is_training:
            return copy(layer, x, layer.output())
        dropped = min(round(layer.node.option("rate") * DRAWS), DRAWS - 1)
        mask = layer.saved["mask"] = layer.scratch(x.shape, per_sample=True)
        arguments = Mask(
            y=mask,
            size=x.size,
            layer=layer.node.operator.index,
            dropped=dropped,
            kept=DRAWS / (DRAWS - dropped),
            clock=layer.clock,
        )
        layer.call(draw_mask, arguments, layer.parts(2 * x.size * layer.samples))
        compute(layer, "MUL", [x, mask], layer.output())

    def backward(self, layer: Layer) -> None:
        if not layer.is_training:
            return layer.pass_gradient(X)
        compute(layer, "MUL", [layer.output_gradient(), layer.saved["mask"]], layer.gradient(X))
