"""UNIDIRECTIONAL_SEQUENCE_LSTM: its checks, and its spelling as a dense layer over all time steps and a RECURRENCE."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ontrain.graph import ABSENT, Shape
from ontrain.ops.common.products import ProductLayer
from ontrain.ops.facts import Fused, RangeRule, Scales, Types, Weights
from ontrain.ops.facts.activations import FUSED_ACTIVATIONS
from ontrain.ops.node import Node
from ontrain.ops.op import Add, reshaped
from ontrain.ops.registry import register

# Each group has the input, forget, cell and output gates in this order; the cell gate has no peephole.
KERNELS, RECURRENT_KERNELS, PEEPHOLES, BIASES, NORMS = (
    range(1, 5),
    range(5, 9),
    range(9, 12),
    range(12, 16),
    range(20, 24),
)
PROJECTION, PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = range(16, 20)
_GATES = ("input", "forget", "cell", "output")
_ROLES = {
    **{slot: f"{gate}_kernel" for slot, gate in zip(KERNELS, _GATES, strict=True)},
    **{slot: f"{gate}_recurrent_kernel" for slot, gate in zip(RECURRENT_KERNELS, _GATES, strict=True)},
    **{slot: f"{gate}_peephole" for slot, gate in zip(PEEPHOLES, ("input", "forget", "output"), strict=True)},
    **{slot: f"{gate}_bias" for slot, gate in zip(BIASES, _GATES, strict=True)},
    PROJECTION: "projection_kernel",
    PROJECTION_BIAS: "projection_bias",
    **{slot: f"{gate}_norm" for slot, gate in zip(NORMS, _GATES, strict=True)},
}
_LONGEST_DIAGONAL = 2048  # it is multiplied out to a square matrix


def _in_use(node: Node, group: range) -> range:
    """With no input kernel, the input gate is coupled to the forget gate (CIFG) and has no weights at all."""
    return group if node.has(KERNELS[0]) else group[1:]


def _expected_shapes(node: Node, features: int, units: int, outputs: int) -> dict[int, Shape]:
    recurrent = (units,) if node.option("diagonal_recurrent_tensors") else (units, outputs)
    groups = [(KERNELS, (units, features)), (RECURRENT_KERNELS, recurrent), (BIASES, (units,))]
    groups += [(group, (units,)) for group in (PEEPHOLES, NORMS) if node.has(group[-1])]
    shapes: dict[int, Shape] = {slot: shape for group, shape in groups for slot in _in_use(node, group)}
    if node.has(PROJECTION):
        shapes[PROJECTION] = (outputs, units)
        if node.has(PROJECTION_BIAS):
            shapes[PROJECTION_BIAS] = (outputs,)
    return shapes


@register("UNIDIRECTIONAL_SEQUENCE_LSTM")
class SequenceLstm(ProductLayer):
    operands = (1, 24)
    types = Types(kernel_types={"float32": {"float32", "int8"}, "int8": {"int8"}, "int16": {"int8"}})
    weights = Weights(_ROLES, kernel=KERNELS[1])  # the input gate may have none
    scales = Scales(RangeRule.ALL_FIXED, signed_hybrid=True)
    activation = Fused.INNER
    takes_state = True
    limits = (
        "Batch- or time-major, CIFG, peepholes, projection, layer normalization, clips and diagonal recurrent "
        "weights. Each sample starts from a zero state"
    )

    def shapes(self, node: Node) -> list[Shape]:
        if len(node.operator.inputs) not in (20, 24):
            raise node.malformed(f"it has {len(node.operator.inputs)} inputs, but takes 20 or 24")
        node.floats(0, *_ROLES)
        (*leading, features), units = node.shape(0, rank=3), node.shape(KERNELS[-1], rank=2)[0]
        outputs = node.shape(PROJECTION, rank=2)[0] if node.has(PROJECTION) else units
        expected = _expected_shapes(node, features, units, outputs)
        for slot, shape in expected.items():
            if node.shape(slot) != shape:
                raise node.malformed(
                    f"its input {slot} has shape {list(node.shape(slot))}, but must have {list(shape)}"
                )
        if stray := [slot for slot in _ROLES if node.has(slot) and slot not in expected]:
            raise node.malformed(f"it has input {stray[0]}, but not the others that go with it")
        self._check_options(node, units, outputs)
        for slot in (0, *expected):
            if node.input(slot).variable:
                raise node.unsupported(f"its tensor {node.input(slot).name!r} is a variable")
        for slot in (OUTPUT_STATE, CELL_STATE):
            if not node.input(slot).variable:
                raise node.malformed(f"its input {slot} is its state, and must be a variable")
        return [(*leading, outputs)]

    def _check_options(self, node: Node, units: int, outputs: int) -> None:
        for name in ("cell_clip", "proj_clip"):
            if not node.option(name) >= 0:
                raise node.malformed(f"its {name} is {node.option(name)}, but must not be negative")
        if FUSED_ACTIVATIONS[node.option("fused_activation_function")] == "SIGN_BIT":
            raise node.unsupported("its activation is SIGN_BIT")
        if node.option("diagonal_recurrent_tensors") and outputs != units:
            raise node.malformed(f"its recurrent weights are diagonal, but it has {units} units and {outputs} outputs")
        if node.option("diagonal_recurrent_tensors") and units > _LONGEST_DIAGONAL:
            raise node.unsupported(f"its diagonal recurrent weights are longer than {_LONGEST_DIAGONAL}")

    def shared_slots(self, node: Node) -> Collection[int]:
        return _ROLES

    def keeps_samples_apart(self, node: Node) -> bool:
        return not node.option("time_major")

    def expand(self, node: Node, add: Add) -> list[int] | None:
        inputs, units = node.operator.inputs, node.shape(KERNELS[-1])[0]

        def by_gate(group: range) -> list[int | np.ndarray]:
            return [inputs[slot] for slot in _in_use(node, group)]

        def joined(tensors: Sequence[int | np.ndarray]) -> int:
            return add("CONCATENATION", *tensors, axis=0)

        def swapped_if_time_major(tensor: int) -> int:
            return add("TRANSPOSE", tensor, np.array([1, 0, 2], np.int32)) if node.option("time_major") else tensor

        recurrent, biases, peepholes = joined(by_gate(RECURRENT_KERNELS)), joined(by_gate(BIASES)), ABSENT
        if node.option("diagonal_recurrent_tensors"):
            squares = add("MUL", reshaped(add, recurrent, (-1, units, 1)), np.eye(units, dtype=np.float32))
            recurrent = reshaped(add, squares, (-1, units))
        if node.has(PEEPHOLES[-1]):
            *early, last = by_gate(PEEPHOLES)
            peepholes = joined([*early, np.zeros(units, np.float32), last])
        # Layer normalization comes before the biases.
        scales, offsets, biases = (
            (joined(by_gate(NORMS)), biases, ABSENT) if node.has(NORMS[-1]) else (ABSENT, ABSENT, biases)
        )
        x = swapped_if_time_major(inputs[0])
        y = add(
            "RECURRENCE",
            add("FULLY_CONNECTED", x, joined(by_gate(KERNELS)), biases, keep_num_dims=True),
            *(recurrent, peepholes, scales, offsets, inputs[PROJECTION], inputs[PROJECTION_BIAS]),
            units=units,
            activation=FUSED_ACTIVATIONS[node.option("fused_activation_function")],
            cell_limit=node.option("cell_clip") or math.inf,
            output_limit=node.option("proj_clip") or math.inf,
        )
        return [swapped_if_time_major(y)]
