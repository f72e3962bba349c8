"""Where gradients flow in a graph: only from a loss back to a weight that trains."""

from collections.abc import Collection

from ontrain.graph import Graph, Operator, computed_from
from ontrain.ops import OPS, Node


class Flow:
    def __init__(
        self, graph: Graph, trainable: Collection[str] = (), seeds: Collection[int] = (), inputs: Collection[int] = ()
    ) -> None:
        """`seeds` are the tensors that losses give a gradient. These `inputs` want one, as the weights do."""
        self.graph = graph
        self.varying = computed_from(graph, graph.inputs)
        self._roots: dict[int, int] = {}
        self.reached = {n for n, tensor in enumerate(graph.tensors) if tensor.weight in trainable}  # by such a weight
        self.reached.update(inputs)
        slots: dict[Operator, set[int]] = {}
        for operator in graph.operators:
            op = OPS[operator.kind]
            if op.is_view:
                self._roots[operator.outputs[0]] = self.root(operator.inputs[0])
            if not self.reached.isdisjoint(operator.inputs):
                candidates = (0,) if op.is_view else op.differentiable(Node(operator, graph.tensors))
                slots[operator] = {slot for slot in candidates if operator.inputs[slot] in self.reached}
                if slots[operator]:
                    self.reached.update(n for n in operator.outputs if graph.tensors[n].dtype.startswith("float"))

        self.carrying = self.reached.intersection(seeds)  # the tensors that get a gradient
        self.wanted: dict[Operator, set[int]] = {}  # the operators that run backward, and for which inputs
        self.last_writer: dict[int, Operator] = {}  # of each root's gradient
        for operator in reversed(graph.operators):
            if not self.carrying.isdisjoint(operator.outputs):
                self.carrying.update(operator.inputs[slot] for slot in slots[operator])
                if not OPS[operator.kind].is_view:
                    self.wanted[operator] = slots[operator]
                    self.last_writer.update({self.root(operator.inputs[slot]): operator for slot in slots[operator]})

    def root(self, tensor: int) -> int:
        """The tensor that this one is a view of, or itself."""
        return self._roots.get(tensor, tensor)
