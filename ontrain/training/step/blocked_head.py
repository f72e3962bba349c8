"""A frozen last layer over many rows and classes, as a language model has. Its logits are made a few rows at a time."""

from collections.abc import Collection, Iterator

from ontrain._startup import frozen
from ontrain.backend.schedule import Schedule
from ontrain.graph import Graph, Operator, computed_from
from ontrain.kernels.calls import dense, stored_products
from ontrain.kernels.calls.factors import even_block
from ontrain.kernels.calls.views import Destination, View
from ontrain.ops import Node
from ontrain.ops.common.products import BIAS, W, X
from ontrain.ops.stored_layers import as_stored
from ontrain.passes.outputs import last_computation
from ontrain.training.step.trained_outputs import TrainedOutput

MOST_CELLS = 2**21  # of one invocation's logits at once
_FEWEST_ROWS = 16  # for which it is worth going through the kernel


@frozen
class BlockedHead:
    node: Node

    @staticmethod
    def of(graph: Graph, output: TrainedOutput, trainable: Collection[str]) -> "BlockedHead | None":
        last: Operator | None = last_computation(graph, output.tensor)
        if last is None or last.kind not in ("FULLY_CONNECTED", "STORED_DENSE") or last.options.get("clamp"):
            return None
        head = BlockedHead(node := Node(last, graph.tensors))
        is_frozen = all(not node.is_computed(n) and node.input(n).weight not in trainable for n in node.slots[1:])
        is_wanted = output.targets.pick_one_class and output.classes == node.shape(W)[0] and head.block < head.rows
        return head if is_frozen and is_wanted and head.input in computed_from(graph, graph.inputs) else None

    @property
    def input(self) -> int:
        return self.node.operator.inputs[X]

    @property
    def rows(self) -> int:
        return self.node.input(X).size // self.node.shape(W)[1]

    @property
    def block(self) -> int:
        return even_block(self.rows, max(MOST_CELLS // self.node.shape(W)[0], _FEWEST_ROWS))

    def logits(self, schedule: Schedule) -> Iterator[tuple[int, View]]:
        """Each block's, with its first row."""
        context, node, inputs = schedule.context, self.node, self.node.operator.inputs
        x, bias = schedule.value(self.input).reshape(self.rows, -1), node.has(BIAS) and schedule.value(inputs[BIAS])
        for first in range(0, self.rows, self.block):
            rows = x[first : first + self.block]
            with context.in_phase(context.phase, node.operator):
                result = Destination(context.scratch((rows.shape[0], node.shape(W)[0]), per_sample=True), bias or None)
                if node.kind == "STORED_DENSE":
                    stored_products.forward(context, rows, as_stored(node.input(W)), result)
                else:
                    dense.forward(context, rows, schedule.value(inputs[W]), result)
            yield first, result.view

    def pass_back(self, schedule: Schedule, first: int, dy: View, dx: Destination) -> None:
        """From the gradient of a block's logits to that of its rows of the input."""
        context, node = schedule.context, self.node
        rows = dx.at(dx.view.reshape(self.rows, -1)[first : first + self.block])
        with context.in_phase(context.phase, node.operator):
            if node.kind == "STORED_DENSE":
                stored_products.input_gradient(context, dy, as_stored(node.input(W)), rows)
            else:
                dense.input_gradient(context, dy, schedule.value(node.operator.inputs[W]), rows)
