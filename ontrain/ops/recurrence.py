"""RECURRENCE: the part of an LSTM that runs through time, from z[sequences, time steps, gates * units].

Its weights are those of all the gates, joined. Only the LSTM makes this operator, and has checked everything.
"""

import math
from typing import Any

from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import compute, copy, fill
from ontrain.kernels.calls.views import View
from ontrain.kernels.recurrence import Cell, Recur, RecurGradient, recur, recur_gradient
from ontrain.ops.common.products import bias_gradient, flipped, matmul
from ontrain.ops.facts.activations import CLAMPS
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register

Z, RECURRENT, PEEPHOLES, SCALES, OFFSETS, PROJECTION, PROJECTION_BIAS = range(7)


def _optional(layer: Layer, slot: int) -> Any:
    return layer.input(slot) if layer.node.has(slot) else None


def _transposed(layer: Layer, slot: int) -> View | None:
    if not layer.node.has(slot):
        return None
    source = flipped(layer.input(slot))
    copy(layer, source, result := layer.scratch(source.shape))
    return result


def _for_each_sequence(layer: Layer, *shape: int, wanted: bool = True) -> Any:
    y = layer.output()
    return layer.scratch((y.shape[0], *shape), per_sample=bool(y.sample_stride)) if wanted else None


def _cell(layer: Layer, recurrent: View | None, projection: View | None) -> Cell:
    node = layer.node
    (sequences, time_steps, wide), activation = node.shape(Z), node.option("activation", None)
    low, high = CLAMPS.get(activation, (-math.inf, math.inf))
    return Cell(
        sequences=sequences,
        time_steps=time_steps,
        gates=wide // node.option("units"),
        units=node.option("units"),
        outputs=node.shape(RECURRENT)[1],
        uses_tanh=activation == "TANH",
        low=low,
        high=high,
        cell_limit=node.option("cell_limit"),
        output_limit=node.option("output_limit"),
        recurrent=recurrent,
        projection=projection,
        peepholes=_optional(layer, PEEPHOLES),
        scales=_optional(layer, SCALES),
    )


def _run(layer: Layer, kernel: Any, arguments: Recur | RecurGradient) -> None:
    c = arguments.cell
    cost = c.sequences * c.time_steps * c.units * c.outputs * (c.gates + layer.node.has(PROJECTION))
    parts = min(layer.parts((cost / 8 + 4 * layer.input(Z).size) * layer.samples), c.sequences * layer.samples)
    layer.call(kernel, arguments, parts, flops=2 * cost)


@register("RECURRENCE")
class Recurrence(Op):
    operands = (2, 7)
    internal = True

    def shapes(self, node: Node) -> list[Shape]:
        if not node.option("cell_limit"):  # no table of a file has this option
            raise node.unsupported("it is a custom operator")
        return [(*node.shape(Z)[:2], node.shape(RECURRENT)[1])]

    def keeps_samples_apart(self, node: Node) -> bool:
        return True

    def forward(self, layer: Layer) -> None:
        c = _cell(layer, _transposed(layer, RECURRENT), _transposed(layer, PROJECTION))
        normalizes = layer.node.has(SCALES)
        layer.saved["forward"] = arguments = Recur(
            z=layer.input(Z),
            offsets=_optional(layer, OFFSETS),
            projection_bias=_optional(layer, PROJECTION_BIAS),
            y=layer.output(),
            gates=_for_each_sequence(layer, c.time_steps, c.gates * c.units),
            states=_for_each_sequence(layer, c.time_steps + 1, c.units),
            hidden=_for_each_sequence(layer, c.time_steps, c.units, wanted=layer.node.has(PROJECTION)),
            normalized=_for_each_sequence(layer, c.time_steps, c.gates * c.units, wanted=normalizes),
            inverses=_for_each_sequence(layer, c.time_steps, c.gates, wanted=normalizes),
            cell=c,
        )
        _run(layer, recur, arguments)

    def backward(self, layer: Layer) -> None:
        kept, projects = layer.saved["forward"], layer.node.has(PROJECTION)
        c = _cell(layer, layer.input(RECURRENT), _optional(layer, PROJECTION))
        found = RecurGradient(
            dy=layer.output_gradient(),
            y=layer.output() if projects else None,
            gates=kept.gates,
            states=kept.states,
            normalized=kept.normalized,
            inverses=kept.inverses,
            dz=_for_each_sequence(layer, c.time_steps, c.gates * c.units),
            d_offsets=_for_each_sequence(layer, c.time_steps, c.gates * c.units, wanted=layer.node.has(SCALES)),
            d_outputs=_for_each_sequence(layer, c.time_steps, c.outputs),
            d_hidden=_for_each_sequence(layer, c.units, wanted=projects),
            d_state=_for_each_sequence(layer, c.units),
            cell=c,
        )
        _run(layer, recur_gradient, found)
        self._weight_gradients(layer, kept, found)
        if layer.wants(Z):
            copy(layer, found.dz, layer.gradient(Z))

    def _weight_gradients(self, layer: Layer, kept: Recur, found: RecurGradient) -> None:
        c, wanted = kept.cell, set(filter(layer.wants, layer.node.slots))
        if RECURRENT in wanted and c.time_steps == 1:
            fill(layer, layer.gradient(RECURRENT))
        elif RECURRENT in wanted:
            matmul(layer, flipped(found.dz[:, 1:]), layer.output()[:, :-1], layer.gradient(RECURRENT))
        if PEEPHOLES in wanted:
            target, dz = layer.gradient(PEEPHOLES), found.dz.reshape(c.sequences, c.time_steps, c.gates, c.units)
            rows = target.view.reshape(c.gates, c.units)
            compute(layer, "MUL", [dz[:, :, :-1], kept.states[:, :-1, None]], target.at(rows[:-1]))
            compute(layer, "MUL", [dz[:, :, -1], kept.states[:, 1:]], target.at(rows[-1]))
        if SCALES in wanted:
            compute(layer, "MUL", [found.d_offsets, kept.normalized], layer.gradient(SCALES))
        if PROJECTION in wanted:
            matmul(layer, flipped(found.d_outputs), kept.hidden, layer.gradient(PROJECTION))
        for slot, gradient in ((OFFSETS, found.d_offsets), (PROJECTION_BIAS, found.d_outputs)):
            if slot in wanted:
                bias_gradient(layer, slot, gradient)
